package settings

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
)

// Impact is what a change of config takes on a running node.
type Impact struct {
	Cost api.Cost
	// Why names the first field that has that cost.
	Why string
	// RecreatesPods is true if even the pods that a drain leaves must start anew.
	RecreatesPods bool
}

var costs = []api.Cost{api.CostNothing, api.CostRestart, api.CostDrain}

// Greatest adds impacts up.
func Greatest(impacts ...Impact) Impact {
	greatest := Impact{Cost: api.CostNothing}
	for _, impact := range impacts {
		if slices.Index(costs, impact.Cost) > slices.Index(costs, greatest.Cost) {
			greatest.Cost, greatest.Why = impact.Cost, impact.Why
		}
		greatest.RecreatesPods = greatest.RecreatesPods || impact.RecreatesPods
	}
	return greatest
}

// Estimate judges a change of a pool's config for a node with those kubelet settings of its own. Either config may be nil.
// The node's agent has the last word, since only it knows its whole config.
func Estimate(own api.KubeletSettings, from, to *api.PoolConfig) Impact {
	from, to = cmp.Or(from, &api.PoolConfig{}), cmp.Or(to, &api.PoolConfig{})
	return Greatest(
		OfKubelet(OverlayKubelet(own, from.Kubelet), OverlayKubelet(own, to.Kubelet)),
		ofRuntimeKeys(runtimeKeys(from.Containerd), runtimeKeys(to.Containerd)),
		OfHost(from.Sysctls, to.Sysctls, from.TrustedCAs, to.TrustedCAs),
	)
}

// HugePages lists the sysctls that set memory aside. The kubelet counts it only when it starts, and then admits its pods anew.
func HugePages(sysctls api.Sysctls) string {
	return string(sysctls["vm.nr_hugepages"] + sysctls["vm.nr_hugepages_mempolicy"])
}

// OfHost judges a change of sysctls and CAs. containerd reads the CAs once.
func OfHost(fromSysctls, toSysctls api.Sysctls, fromCAs, toCAs []string) Impact {
	switch {
	case HugePages(fromSysctls) != HugePages(toSysctls):
		return Impact{Cost: api.CostDrain, Why: "sysctls.vm.nr_hugepages"}
	case !slices.Equal(fromCAs, toCAs):
		return Impact{Cost: api.CostRestart, Why: "trustedCAs"}
	}
	return Impact{Cost: api.CostNothing}
}

// OfContainerd judges a change from one rendered config to another.
func OfContainerd(from, to string) Impact { return ofRuntimeKeys(tomlKeys(from), tomlKeys(to)) }

var (
	// movesPods matches the keys that say where containerd keeps its pods, which it would not find again.
	movesPods = regexp.MustCompile(`^(root|state)$|\.(snapshotter|netns_mounts_under_state_dir)$`)
	// handlerKey captures the name of a runtime handler.
	handlerKey = regexp.MustCompile(`\.containerd\.runtimes\.([^.]+)\.`)
)

func ofRuntimeKeys(from, to map[string]string) Impact {
	impacts := []Impact{}
	for _, d := range differences(from, to) {
		impact := Impact{Cost: api.CostRestart, Why: "containerd's " + d.Key}
		// A pod whose handler is gone can start no container again.
		if handler := handlerKey.FindString(d.Key); movesPods.MatchString(d.Key) || handler != "" && !hasKeyWith(to, handler) {
			impact.Cost, impact.RecreatesPods = api.CostDrain, true
		}
		impacts = append(impacts, impact)
	}
	return Greatest(impacts...)
}

func hasKeyWith(keys map[string]string, part string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(keys)), func(key string) bool { return strings.Contains(key, part) })
}

// runtimeKeys lists each handler as if it stood in the TOML, and runc, which is always there.
func runtimeKeys(s api.ContainerdSettings) map[string]string {
	keys := tomlKeys(s.Config)
	keys["cri.containerd.runtimes.runc.runtime_type"] = ""
	for name, handler := range s.Runtimes {
		keys["cri.containerd.runtimes."+name+".runtime_type"] = handler.Type + " " + handler.Binary
	}
	return keys
}
