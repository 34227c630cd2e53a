package rollout

import (
	"cmp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

// absentFor is how long a machine with no Node still counts, since it may register again.
const absentFor = time.Hour

// CountsUntil returns when a KilnNode with no Node stops counting.
func CountsUntil(record *api.KilnNode, now time.Time) time.Time {
	switch {
	case record.Status.Set == "":
		return record.Spec.Identity.Admitted.Add(absentFor)
	case record.Spec.AbsentSince != nil:
		return record.Spec.AbsentSince.Add(absentFor)
	}
	return now.Add(absentFor)
}

// Contradiction says how the kubelet's word differs from the agent's report, which is then too old to go by.
func (n Node) Contradiction() string {
	report := &n.Record.Status
	if n.Node == nil || report.Set == "" {
		return ""
	}
	const remedy = "; if that lasts, run `nodekiln-agent doctor` there"
	info := &n.Node.Status.NodeInfo
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	switch runtime := strings.TrimPrefix(info.ContainerRuntimeVersion, "containerd://"); {
	case differ(report.BootID, info.BootID), report.BootID == "" && differ(report.Kernel, info.KernelVersion):
		return "its agent and its kubelet report different boots" + remedy
	case !versions.Same(info.KubeletVersion, report.Installed[api.Kubelet].Version):
		return "its Node shows kubelet " + info.KubeletVersion + ", not " + report.Installed[api.Kubelet].Version + remedy
	case runtime != "" && !versions.Same(runtime, report.Installed[api.Containerd].Version):
		return "its Node shows containerd " + runtime + ", not " + report.Installed[api.Containerd].Version + remedy
	}
	return ""
}

// UnverifiedPlugins says why the CNI plugins that pods use may not be those of the node's set.
func UnverifiedPlugins(report *api.KilnNodeStatus) string {
	switch {
	case !slices.Contains(report.Capabilities, api.CanCheckPlugins):
		return "its agent cannot tell whether someone has replaced a CNI plugin; pin a later agent"
	case len(report.ForeignPlugins) > 0:
		return "someone else has replaced the CNI plugins " + firstFew(report.ForeignPlugins, ", ") +
			"; update what installs them, or remove them"
	}
	return ""
}

// unverifiedReason says why a node that has nothing to change is still not known to run the pins.
func (p *planner) unverifiedReason(n Node, kept []Change) string {
	if why := n.Contradiction(); why != "" {
		return why
	}
	if _, pinned := p.target.Pins[api.CNI]; pinned {
		if why := UnverifiedPlugins(&n.Record.Status); why != "" {
			return why
		}
	}
	if why := unverifiedPackages(&n.Record.Status, p.target); why != "" {
		return why
	}
	// A fix comes to each minor release in a patch of its own, so a later one may lack it.
	if slices.ContainsFunc(kept, func(c Change) bool { return !versions.SameMinor(c.From, c.To) }) {
		return DescribeKept(kept)
	}
	return ""
}

// isBehind reports whether a node's own report falls short of its pins.
func isBehind(report *api.KilnNodeStatus, pins Pins, changed []Change) bool {
	// Only a containerd that answers can say which pods it has.
	return changed != nil || lacksAgent(report, pins) || inSwitch(report) || report.Broken != "" ||
		report.Running[api.Containerd].SHA256 == ""
}

// unreachableNodes returns the nodes that no order reaches, and that keep Patched false.
func (p *planner) unreachableNodes() (found []Standing) {
	if p.Pool == nil {
		return nil
	}
	for _, node := range p.Unmanaged {
		message := "it has the pool's label and no KilnNode; run `nodekiln adopt`, or remove the label"
		found = append(found, Standing{Name: node.Name, State: Unmanaged, Message: message})
	}
	for _, n := range p.absent {
		until, report := CountsUntil(n.Record, p.Now), &n.Record.Status
		if !p.Now.Before(until) {
			continue
		}
		kept := p.keptVersions(report)
		pins := withoutKept(p.target.Pins, kept)
		if isBehind(report, pins, changes(report, p.target.withPins(pins))) || p.unverifiedReason(n, kept) != "" {
			p.recheckAt(until)
			message := "it may register again, and counts until " + until.UTC().Format(time.RFC3339) +
				"; if it is gone for good, delete its KilnNode"
			found = append(found, Standing{Name: n.Record.Name, State: Absent, Message: message})
		}
	}
	slices.SortFunc(found, func(a, b Standing) int { return cmp.Compare(a.Name, b.Name) })
	return found
}

func (p *planner) patched(outsiders []Standing) metav1.Condition {
	var unknown, old []string
	for _, m := range p.members {
		report := &m.Record.Status
		if isBehind(report, m.target.Pins, m.Changes) || m.unverified != "" {
			unknown = append(unknown, m.Name)
		} else if report.OldShims != nil {
			old = append(old, m.Name)
		}
	}
	for _, s := range outsiders {
		unknown = append(unknown, s.Name)
	}
	switch {
	case p.invalid != "":
		return condition(api.ConditionPatched, false, "NodesBehind", p.invalid)
	case unknown != nil:
		return condition(api.ConditionPatched, false, "NodesBehind", "not known to run the "+p.targetInWords()+": "+firstFew(unknown, ", "))
	case old != nil:
		message := "pods still run on an old shim on " + firstFew(old, ", ") + "; `nodekiln rollout recycle` evicts them"
		return condition(api.ConditionPatched, false, "OldShims", message)
	case len(p.members) == 0:
		return condition(api.ConditionPatched, true, ReasonEmpty, "the pool has no nodes")
	}
	return condition(api.ConditionPatched, true, "AllCurrent", "every node and pod runs the "+p.targetInWords())
}

// ReasonEmpty is the reason of Patched in a pool with no nodes.
const ReasonEmpty = "Empty"

// targetInWords names what the pool asks of its nodes, for a message.
func (p *planner) targetInWords() string {
	switch hasConfig, hasPackages := p.target.Config != nil, p.target.Packages != nil; {
	case hasConfig && hasPackages:
		return "pins, the packages and the config"
	case hasConfig:
		return "pins and the config"
	case hasPackages:
		return "pins and the packages"
	}
	return "pins"
}
