// Package kubelet writes the kubelet's files, where kubeadm expects them, and runs it.
package kubelet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/clientcmd"
	kubeconfig "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/cloud"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/settings"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// Unit is the kubelet's service.
const Unit = "kubelet.service"

// Node is all that the kubelet's files depend on.
type Node struct {
	Name   string
	Config *api.NodeConfig
	// Set holds the kubelet and its config.
	Set       store.Set
	Providers []store.Provider
	// Signs is true if the kubelet gets tokens from the agent, in place of a certificate.
	Signs bool

	// instance is nil off cloud.
	instance *journal.Instance
}

// Start restarts a running kubelet only for a change that it would act on.
// Labels and taints are none: it reads them only to register.
func Start(ctx context.Context, services service.Runner, n Node) error {
	m := services.Machine
	n.instance = services.Journal.Instance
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
	acted := render.KubeletOf(n.Set)
	delete(acted, "registerWithTaints")
	effective, errEffective := encodeSettings(acted)
	user := &kubeconfig.AuthInfo{ClientCertificate: kube.CredentialFile, ClientKey: kube.CredentialFile}
	if n.Signs {
		user = &kubeconfig.AuthInfo{Exec: kube.Signer()}
	}
	access, errAccess := clientcmd.Write(kubeconfig.Config{
		Clusters:       map[string]*kubeconfig.Cluster{"cluster": {Server: n.Config.Cluster.Server, CertificateAuthority: kube.CAFile}},
		AuthInfos:      map[string]*kubeconfig.AuthInfo{"node": user},
		Contexts:       map[string]*kubeconfig.Context{"node": {Cluster: "cluster", AuthInfo: "node"}},
		CurrentContext: "node",
	})
	ca, errCA := m.ReadFile(kube.CAFile)
	if err := errors.Join(errEffective, errAccess, errCA); err != nil {
		return err
	}
	inputs := []string{n.Set.Components[api.Kubelet].SHA256, n.Name, string(effective), string(access), string(ca)}
	if flags != "" {
		inputs = append(inputs, flags, providers)
	}
	if pages := settings.HugePages(n.Config.Sysctls); pages != "" {
		inputs = append(inputs, pages)
	}
	if err := dropStaleManagerState(ctx, m, acted, n.Config.Sysctls); err != nil {
		return err
	}
	// Names and labels are validated, and hold nothing that needs quoting.
	flags = "--hostname-override=" + n.Name + flags
	if own := cloud.Labels(n.instance, n.Config.Labels); (n.Config.Pool == "" || services.Journal.Member.Enrols()) && len(own) > 0 {
		flags += " --node-labels=" + labels.Set(own).String()
	}
	err = errors.Join(
		m.DoQuietly(func() error { return os.MkdirAll(m.Path(render.StaticPods), 0o755) }),
		m.WriteFile(kube.KubeconfigFile, access, 0o600),
		m.WriteFile(ConfigFile, []byte(n.Set.Config[render.KubeletFile]), 0o600),
		m.WriteFile("/var/lib/kubelet/instance-config.yaml", []byte("containerRuntimeEndpoint: "+render.Endpoint+"\n"), 0o600),
		m.WriteFile(flagsFile, fmt.Appendf(nil, "KUBELET_KUBEADM_ARGS=%q\n", flags), 0o600),
	)
	if err != nil {
		return err
	}
	return services.Ensure(ctx, Unit, inputs...)
}

func encodeSettings(settings api.KubeletSettings) ([]byte, error) {
	text, err := json.Marshal(settings)
	if err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(spec.ForYAML(text))
}
