package kubelet

import (
	"encoding/json"
	"fmt"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// defaults are those of a kubeadm node. The upstream type would also write
// fields that older kubelets do not know.
const defaults = `{
	"apiVersion": "kubelet.config.k8s.io/v1beta1",
	"kind": "KubeletConfiguration",
	"authentication": {"anonymous": {"enabled": false}, "webhook": {"enabled": true}, "x509": {"clientCAFile": "` + kube.CAFile + `"}},
	"authorization": {"mode": "Webhook"},
	"cgroupDriver": "systemd",
	"clusterDomain": "cluster.local",
	"containerRuntimeEndpoint": "` + render.Endpoint + `",
	"rotateCertificates": true,
	"staticPodPath": "` + staticPods + `"
}`

// derived is what the agent found out about this node.
type derived struct {
	onCloud

	ClusterDNS         []string    `json:"clusterDNS,omitempty"`
	ClusterDomain      string      `json:"clusterDomain,omitempty"`
	ResolvConf         string      `json:"resolvConf"`
	RegisterWithTaints []api.Taint `json:"registerWithTaints,omitempty"`
}

// render merges the user's settings as written, so that 0 and false survive.
func (n Node) render(taints []api.Taint) ([]byte, error) {
	found := derived{n.onCloud, n.Config.Cluster.DNS, n.DNS.Domain, n.Resolver, taints}
	if len(found.ClusterDNS) == 0 {
		found.ClusterDNS = n.DNS.Servers
	}
	config, err := merge([]byte(defaults), n.inherited())
	if err == nil {
		config, err = merge(config, found)
	}
	if err == nil && n.Config.Kubelet != nil {
		config, err = merge(config, n.Config.Kubelet)
	}
	if err != nil {
		return nil, fmt.Errorf("rendering the kubelet's config: %w", err)
	}
	return yaml.JSONToYAML(spec.ForYAML(config))
}

func merge[T derived | api.KubeletSettings](config []byte, over T) ([]byte, error) {
	patch, err := json.Marshal(over)
	if err != nil {
		return nil, err
	}
	return jsonpatch.MergePatch(config, patch)
}

func (n Node) taints(member *journal.Member) []api.Taint {
	// With no controller, no one would lift the startup taint.
	if n.Config.Pool == "" || member != nil && member.Left {
		return n.Config.Taints
	}
	return append(slices.Clone(n.Config.Taints), api.Taint{Key: api.StartingTaint, Effect: "NoSchedule"})
}
