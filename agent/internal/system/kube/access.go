package kube

import (
	"cmp"
	"os"
	"path/filepath"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	kubeconfig "k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodekiln/nodekiln/internal/node/store"
)

// The files by which a joined node is known. They are where kubeadm has them.
const (
	CAFile         = "/etc/kubernetes/pki/ca.crt"
	CredentialFile = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	KubeconfigFile = "/etc/kubernetes/kubelet.conf"
)

// SignerFile stands in place of CredentialFile on a node that signs its own tokens. It holds the node's name.
const SignerFile = "/var/lib/kubelet/pki/nodekiln-signer"

// CredentialCommand is the agent's subcommand that prints such a token.
const CredentialCommand = "credential"

// Signer returns the plugin through which the kubelet and the agent get those tokens. Both ask again when one runs out.
func Signer() *kubeconfig.ExecConfig {
	return &kubeconfig.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: kubeconfig.NeverExecInteractiveMode,
		Command: store.Current + "/nodekiln-agent", Args: []string{CredentialCommand},
	}
}

// NodeAccess uses the kubelet's credential, of the file system at root. With no server, it takes the kubelet's too.
func NodeAccess(root, server string) rest.Config {
	credential, ca := filepath.Join(root, CredentialFile), filepath.Join(root, CAFile)
	// By its content, since client-go would keep a connection that trusts what the file held before. Connect reports a missing file.
	bundle, _ := os.ReadFile(ca)
	access := rest.Config{Host: server, TLSClientConfig: rest.TLSClientConfig{CAData: bundle}}
	if bundle == nil {
		access.CAFile = ca
	}
	if server == "" {
		access.Host = kubeletServer(root)
	}
	if _, err := os.Stat(filepath.Join(root, SignerFile)); err == nil {
		access.ExecProvider = Signer()
	} else {
		access.CertFile, access.KeyFile = credential, credential
	}
	return access
}

// kubeletServer is read anew each time, since `kubeadm upgrade` may change it. It is empty before kubeadm has run.
func kubeletServer(root string) string {
	config, err := clientcmd.LoadFromFile(filepath.Join(root, KubeconfigFile))
	if err != nil {
		return ""
	}
	context := cmp.Or(config.Contexts[config.CurrentContext], &kubeconfig.Context{})
	return cmp.Or(config.Clusters[context.Cluster], &kubeconfig.Cluster{}).Server
}
