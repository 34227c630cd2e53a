package render

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/settings"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// StaticPods is where the kubelet finds their manifests, unless the user names another folder.
const StaticPods = "/etc/kubernetes/manifests"

// Facts are what the agent has found out about the machine and its cluster.
type Facts struct {
	// Resolver is the resolv.conf of pods.
	Resolver string
	DNS      journal.DNS
	// Inherited is what the node took of the cluster's config when it joined.
	Inherited api.KubeletSettings
	// Cloud is nil off cloud.
	Cloud *CloudMachine
	// HasLeft is true once no controller looks after the node.
	HasLeft bool
}

// defaults are those of a kubeadm node, with the ciphers that the CIS benchmark asks for. The upstream type would also write
// fields that older kubelets do not know.
const defaults = `{
	"apiVersion": "kubelet.config.k8s.io/v1beta1",
	"kind": "KubeletConfiguration",
	"authentication": {"anonymous": {"enabled": false}, "webhook": {"enabled": true}, "x509": {"clientCAFile": "` + kube.CAFile + `"}},
	"authorization": {"mode": "Webhook"},
	"cgroupDriver": "systemd",
	"clusterDomain": "cluster.local",
	"containerRuntimeEndpoint": "` + Endpoint + `",
	"rotateCertificates": true,
	"staticPodPath": "` + StaticPods + `",
	"tlsCipherSuites": [
		"TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
		"TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
		"TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305", "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305"
	]
}`

// derived is what the agent found out about this node.
type derived struct {
	onCloud

	ClusterDNS         []string    `json:"clusterDNS,omitempty"`
	ClusterDomain      string      `json:"clusterDomain,omitempty"`
	ResolvConf         string      `json:"resolvConf"`
	RegisterWithTaints []api.Taint `json:"registerWithTaints,omitempty"`
}

// kubeletConfig merges the user's settings as written, so that 0 and false survive.
func kubeletConfig(node *api.NodeConfig, facts Facts) ([]byte, error) {
	inherited := withoutRivals(facts.Inherited, node.Kubelet)
	found := derived{
		facts.Cloud.defaults(settings.OverlayKubelet(inherited, node.Kubelet)),
		node.Cluster.DNS, facts.DNS.Domain, facts.Resolver, taints(node, facts.HasLeft),
	}
	if len(found.ClusterDNS) == 0 {
		found.ClusterDNS = facts.DNS.Servers
	}
	config, err := merge([]byte(defaults), inherited)
	if err == nil {
		config, err = merge(config, found)
	}
	if err == nil && node.Kubelet != nil {
		config, err = merge(config, node.Kubelet)
	}
	if err != nil {
		return nil, fmt.Errorf("rendering the kubelet's config: %w", err)
	}
	return yaml.JSONToYAML(spec.ForYAML(config))
}

// withoutRivals leaves out the cluster's shutdown periods if the user sets one: the kubelet refuses most mixtures.
func withoutRivals(inherited, user api.KubeletSettings) api.KubeletSettings {
	isPeriod := func(name string) bool { return strings.HasPrefix(name, "shutdownGracePeriod") }
	ownPeriods := slices.ContainsFunc(slices.Collect(maps.Keys(user)), isPeriod)
	kept := api.KubeletSettings{}
	for name, value := range inherited {
		if !ownPeriods || !isPeriod(name) {
			kept[name] = value
		}
	}
	return kept
}

func merge[T derived | api.KubeletSettings](config []byte, over T) ([]byte, error) {
	patch, err := json.Marshal(over)
	if err != nil {
		return nil, err
	}
	return jsonpatch.MergePatch(config, patch)
}

func kubeletDropIn(user api.KubeletSettings) ([]byte, error) {
	head := api.KubeletSettings{"apiVersion": []byte(`"kubelet.config.k8s.io/v1beta1"`), "kind": []byte(`"KubeletConfiguration"`)}
	text, err := json.Marshal(settings.OverlayKubelet(head, user))
	if err != nil {
		return nil, fmt.Errorf("rendering the kubelet's config: %w", err)
	}
	return yaml.JSONToYAML(spec.ForYAML(text))
}

// OwnTaints returns a config's taints without the startup taint.
func OwnTaints(node *api.NodeConfig) []api.Taint {
	return slices.DeleteFunc(slices.Clone(node.Taints), func(t api.Taint) bool { return api.IsStartingTaint(t.Key) })
}

func taints(node *api.NodeConfig, hasLeft bool) []api.Taint {
	own := OwnTaints(node)
	switch {
	case hasLeft:
		return own // no one would lift the startup taint
	case node.Pool == "" || len(own) < len(node.Taints):
		return node.Taints
	}
	return append(own, api.Taint{Key: api.StartingTaint, Effect: "NoSchedule"})
}
