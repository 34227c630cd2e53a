package kubelet

import (
	"encoding/json"
	"slices"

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
