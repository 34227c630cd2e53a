// Package kubelet writes the kubelet's files, where kubeadm expects them, and runs it.
package kubelet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/clientcmd"
	kubeconfig "k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodekiln/nodekiln/agent/internal/cloud"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// Unit is the kubelet's service.
const Unit = "kubelet.service"

const staticPods = "/etc/kubernetes/manifests"

// Node is all that the kubelet's files depend on.
type Node struct {
	Name     string
	Config   *api.NodeConfig
	Resolver string
	DNS      journal.DNS
	// Inherited is what the node took of the cluster's config when it joined.
	Inherited api.KubeletSettings
	// Binary is the digest of the kubelet component.
	Binary    string
	Providers []store.Provider

	// instance is nil off cloud.
	instance *journal.Instance
	onCloud  onCloud
}

// Start restarts a running kubelet only for a change that it would act on.
// Labels and taints are none: it reads them only to register.
func Start(ctx context.Context, services service.Runner, n Node) error {
	m := services.Machine
	if err := n.setCloudDefaults(m, services.Journal); err != nil {
		return err
	}
	flags, providers, err := n.writeProviders(m)
	if err != nil {
		return err
	}
	if n.Config.ExternalCloudProvider {
		flags += " --cloud-provider=external"
	}
	if addresses, err := host.Addresses(m, n.Config.NodeIPs); err != nil {
		return err
	} else if len(addresses) > 0 {
		flags += " --node-ip=" + strings.Join(addresses, ",")
	}
	config, errConfig := n.render(n.taints(services.Journal.Member))
	effective, errEffective := n.render(nil)
	access, errAccess := clientcmd.Write(kubeconfig.Config{
		Clusters:       map[string]*kubeconfig.Cluster{"cluster": {Server: n.Config.Cluster.Server, CertificateAuthority: kube.CAFile}},
		AuthInfos:      map[string]*kubeconfig.AuthInfo{"node": {ClientCertificate: kube.CredentialFile, ClientKey: kube.CredentialFile}},
		Contexts:       map[string]*kubeconfig.Context{"node": {Cluster: "cluster", AuthInfo: "node"}},
		CurrentContext: "node",
	})
	ca, errCA := m.ReadFile(kube.CAFile)
	if err := errors.Join(errConfig, errEffective, errAccess, errCA); err != nil {
		return err
	}
	inputs := []string{n.Binary, n.Name, string(effective), string(access), string(ca)}
	if flags != "" {
		inputs = append(inputs, flags, providers)
	}
	// Names and labels are validated, and hold nothing that needs quoting.
	flags = "--hostname-override=" + n.Name + flags
	if own := cloud.Labels(n.instance, n.Config.Labels); n.Config.Pool == "" && len(own) > 0 {
		flags += " --node-labels=" + labels.Set(own).String()
	}
	err = errors.Join(
		m.DoQuietly(func() error { return os.MkdirAll(m.Path(staticPods), 0o755) }),
		m.WriteFile("/etc/kubernetes/kubelet.conf", access, 0o600),
		m.WriteFile(configFile, config, 0o600),
		m.WriteFile("/var/lib/kubelet/instance-config.yaml", []byte("containerRuntimeEndpoint: "+render.Endpoint+"\n"), 0o600),
		m.WriteFile("/var/lib/kubelet/kubeadm-flags.env", fmt.Appendf(nil, "KUBELET_KUBEADM_ARGS=%q\n", flags), 0o600),
	)
	if err != nil {
		return err
	}
	return services.Ensure(ctx, Unit, inputs...)
}
