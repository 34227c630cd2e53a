package kubelet

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
)

// notInherited lists the fields of the cluster's config that describe the machine which published it, or that the agent relies on.
var notInherited = []string{
	"apiVersion", "kind", "cgroupDriver", "containerRuntimeEndpoint", "imageServiceEndpoint", "registerWithTaints", "registerNode",
	"providerID", "resolvConf", "healthzBindAddress", "healthzPort", "authentication.x509",
}

// zeros are what kubeadm writes for a field that nobody has set. A false is there only if somebody has.
var zeros = []string{`null`, `0`, `""`, `"0"`, `"0s"`, `[]`, `{}`}

// Inherit returns what a node takes of a cluster's KubeletConfiguration, which is in compact JSON.
func Inherit(published []byte) (api.KubeletSettings, error) { return inherit(published, "") }

func inherit(object []byte, prefix string) (api.KubeletSettings, error) {
	var fields api.KubeletSettings
	if err := json.Unmarshal(object, &fields); err != nil {
		return nil, err
	}
	kept := api.KubeletSettings{}
	for name, value := range fields {
		if value[0] == '{' {
			inner, err := inherit(value, prefix+name+".")
			if err != nil {
				return nil, err
			}
			if value, err = json.Marshal(inner); err != nil {
				return nil, err
			}
		}
		if !slices.Contains(zeros, string(value)) && !slices.Contains(notInherited, prefix+name) {
			kept[name] = value
		}
	}
	return kept, nil
}

// inherited leaves out the cluster's shutdown periods if the user sets one: the kubelet refuses most mixtures.
func (n Node) inherited() api.KubeletSettings {
	isPeriod := func(name string) bool { return strings.HasPrefix(name, "shutdownGracePeriod") }
	ownPeriods := slices.ContainsFunc(slices.Collect(maps.Keys(n.Config.Kubelet)), isPeriod)
	settings := api.KubeletSettings{}
	for name, value := range n.Inherited {
		if !ownPeriods || !isPeriod(name) {
			settings[name] = value
		}
	}
	return settings
}

// ExplicitSettings returns each field that the user or, failing that, the cluster has set.
func (n Node) ExplicitSettings() api.KubeletSettings {
	settings := n.inherited()
	maps.Copy(settings, n.Config.Kubelet)
	return settings
}
