// Package versions knows which releases of the components work together, and what a change of them takes.
package versions

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodekiln/nodekiln/api"
)

// tested is containerd's own table: for each minor release of Kubernetes, the first tested patch of each line, newest first.
var tested = map[uint][]string{
	27: {"1.7.0", "1.6.15"},
	28: {"1.7.0", "1.6.15"},
	29: {"1.7.11", "1.6.27"},
	30: {"2.1.0", "2.0.0", "1.7.13", "1.6.28"},
	31: {"2.1.0", "2.0.0", "1.7.20", "1.6.34"},
	32: {"2.1.0", "2.0.1", "1.7.24", "1.6.36"},
	33: {"2.1.0", "2.0.4", "1.7.24", "1.6.36"},
	34: {"2.1.3", "2.0.6", "1.7.28", "1.6.39"},
	35: {"2.2.0", "2.1.5", "1.7.28"},
	36: {"2.3.0", "2.2.0"},
}

const newestTested = 36

// parse returns nil for what is no version.
func parse(text string) *version.Version {
	v, _ := version.ParseGeneric(text)
	return v
}

// Conflict is a component that cannot work in a set.
type Conflict struct {
	Component     api.ComponentName
	Cause, Remedy string
}

// Conflicts judges a set. It passes over what is no version.
func Conflicts(versionOf func(api.ComponentName) string) (found []Conflict) {
	kubelet, containerd, runc := parse(versionOf(api.Kubelet)), parse(versionOf(api.Containerd)), parse(versionOf(api.Runc))
	if kubelet == nil || containerd == nil || runc == nil {
		return nil
	}
	if runc.Major() < 1 {
		found = append(found, Conflict{
			api.Runc, fmt.Sprintf("runc %s cannot run containers on cgroup v2, which every image boots with", runc), "use 1.0.0 or later",
		})
	}
	if kubelet.LessThan(version.MajorMinor(1, 27)) {
		found = append(found, Conflict{
			api.Kubelet, fmt.Sprintf("kubelet %s cannot be pointed at containerd by its config file", kubelet), "use 1.27.0 or later",
		})
	} else if kubelet.AtLeast(version.MajorMinor(1, 38)) && containerd.Major() < 2 {
		found = append(found, Conflict{
			api.Containerd, fmt.Sprintf("kubelet %s asks the runtime for its cgroup driver, and containerd %s cannot answer", kubelet,
				containerd), "use containerd 2.2.0 or later",
		})
	}
	return append(found, kubeadmConflicts(parse(versionOf(api.Kubeadm)), kubelet)...)
}

func kubeadmConflicts(kubeadm, kubelet *version.Version) []Conflict {
	switch {
	case kubeadm == nil:
	case kubelet.LessThan(version.MajorMinor(1, 30)):
		return []Conflict{{api.Kubelet, fmt.Sprintf("kubelet %s reads no settings beside kubeadm's", kubelet), "use 1.30.0 or later"}}
	case kubeadm.LessThan(version.MajorMinor(kubelet.Major(), kubelet.Minor())):
		return []Conflict{{
			api.Kubeadm, fmt.Sprintf("kubeadm %s is older than kubelet %s", kubeadm, kubelet), "pin kubeadm to the kubelet's version",
		}}
	}
	return nil
}

// Tested reports whether containerd's own table lists the pair. If not, it returns the first tested patch of each line.
// It passes over what is no version.
func Tested(kubelet, containerd string) (listed bool, firsts []string) {
	k, c := parse(kubelet), parse(containerd)
	if k == nil || c == nil || k.Major() != 1 {
		return true, nil
	}
	firsts = tested[min(k.Minor(), newestTested)]
	return isListed(c, firsts), firsts
}

// isListed also takes a line that is newer than the table.
func isListed(v *version.Version, firsts []string) bool {
	for i, text := range firsts {
		if first := parse(text); v.AtLeast(first) && (i == 0 || sameLine(v, first)) {
			return true
		}
	}
	return false
}

func sameLine(a, b *version.Version) bool { return a.Major() == b.Major() && a.Minor() == b.Minor() }

// RefusesCgroupV1 reports whether that kubelet, with those settings, exits on a machine without cgroup v2.
func RefusesCgroupV1(kubelet string, settings api.KubeletSettings) bool {
	if chosen, ok := settings["failCgroupV1"]; ok {
		return string(chosen) == "true"
	}
	v, err := version.ParseGeneric(kubelet)
	return err == nil && v.AtLeast(parse("1.35"))
}

// Step is what it takes to bring a change to a running node.
type Step string

// The steps, from least to most.
const (
	// Switch disturbs nothing.
	Switch Step = "switch"
	// Restart restarts a daemon, while pods keep running.
	Restart Step = "restart"
	// Drain needs the node empty.
	Drain Step = "drain"
	// Replace needs a new machine, so the old one is drained.
	Replace Step = "replace"
)

// StepFor returns the step for a change of one component.
func StepFor(name api.ComponentName, from, to string) Step {
	if name != api.Containerd && name != api.Kubelet {
		return Switch
	}
	if SameMinor(from, to) {
		return Restart
	}
	return Drain
}

// Greater returns the step that takes more.
func Greater(a, b Step) Step {
	order := []Step{Switch, Restart, Drain, Replace}
	return order[max(slices.Index(order, a), slices.Index(order, b), 0)]
}
