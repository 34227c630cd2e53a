package nodeadm

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/settings"
)

// These map flags of the kubelet to the fields of its config that say the same, by the type of the value.
var (
	numberFlags = map[string]string{
		"max-pods": "maxPods", "pods-per-core": "podsPerCore", "pod-max-pids": "podPidsLimit", "registry-qps": "registryPullQPS",
		"image-gc-high-threshold": "imageGCHighThresholdPercent", "image-gc-low-threshold": "imageGCLowThresholdPercent",
		"container-log-max-files": "containerLogMaxFiles", "eviction-max-pod-grace-period": "evictionMaxPodGracePeriod",
	}
	textFlags = map[string]string{
		"cluster-domain": "clusterDomain", "container-log-max-size": "containerLogMaxSize", "cpu-manager-policy": "cpuManagerPolicy",
		"topology-manager-policy": "topologyManagerPolicy", "reserved-cpus": "reservedSystemCPUs",
	}
	listFlags = map[string]string{"cluster-dns": "clusterDNS", "allowed-unsafe-sysctls": "allowedUnsafeSysctls"}
)

// unquote does what systemd does for nodeadm. No value of a flag that the agent knows holds a space.
var unquote = strings.NewReplacer(`"`, "", `'`, "")

// kubeletFlags comes after kubeletConfig, since a flag wins over the config.
func (t *translation) kubeletFlags() {
	words := strings.Fields(unquote.Replace(strings.Join(t.from.Kubelet.Flags, " ")))
	for i := 0; i < len(words); i++ {
		flag, value, isJoined := strings.Cut(words[i], "=")
		if !isJoined && i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
			i++
			value = words[i]
		}
		if remedy := t.kubeletFlag(strings.TrimLeft(flag, "-"), value); remedy != "" {
			t.refuse("kubelet.flags", "the agent cannot take "+flag+" as it is written", remedy)
		}
	}
}

// kubeletFlag returns a remedy for one that it cannot take.
func (t *translation) kubeletFlag(name, value string) (remedy string) {
	items := strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
	number, errNumber := strconv.Atoi(value)
	switch {
	case name == "node-labels":
		for _, item := range items {
			key, labelValue, _ := strings.Cut(item, "=")
			t.to.Labels[key] = labelValue
		}
	case name == "register-with-taints":
		if json.Unmarshal(encode(items), &t.to.Taints) != nil {
			return "write each taint as key=value:Effect"
		}
	case name == "node-ip":
		t.to.NodeIPs = items
	case name == "cloud-provider" && value == "external":
	case (name == "v" || numberFlags[name] != "") && errNumber != nil:
		return "give it a number"
	case name == "v":
		t.to.Kubelet = settings.OverlayKubelet(t.to.Kubelet, api.KubeletSettings{"logging": fmt.Appendf(nil, `{"verbosity": %d}`, number)})
	case numberFlags[name] != "":
		t.to.Kubelet[numberFlags[name]] = encode(number)
	case textFlags[name] != "":
		t.to.Kubelet[textFlags[name]] = encode(value)
	case listFlags[name] != "":
		t.to.Kubelet[listFlags[name]] = encode(items)
	default:
		return "remove it, or write its field under spec.kubelet.config"
	}
	return ""
}

func encode[T int | string | []string](value T) json.RawMessage {
	text, _ := json.Marshal(value) // these always encode
	return text
}
