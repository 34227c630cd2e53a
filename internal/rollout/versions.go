package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/order"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

// Change is one component that differs from what is wanted.
type Change struct {
	Component api.ComponentName `json:"component"`
	From      string            `json:"from"`
	To        string            `json:"to"`
}

func (c Change) String() string { return fmt.Sprintf("%s %s to %s", c.Component, c.From, c.To) }

// sets returns what a node has installed, and what its image had. An old agent reports only what runs.
func sets(report *api.KilnNodeStatus) (installed, baked map[api.ComponentName]api.Release) {
	if report.Installed == nil {
		return report.Running, report.Running
	}
	return report.Installed, report.Baked
}

// Wanted returns the set that a node should run under these pins.
func Wanted(report *api.KilnNodeStatus, pins Pins) map[api.ComponentName]api.Release {
	_, baked := sets(report)
	return order.Wanted(baked, within(report, pins), report.Image.Arch)
}

// within leaves out a pin that the node's agent would refuse the whole order for.
func within(report *api.KilnNodeStatus, pins Pins) Pins {
	if _, pinned := pins[api.Agent]; !pinned || can(report, order.ReplaceAgent) {
		return pins
	}
	pins = maps.Clone(pins)
	delete(pins, api.Agent)
	return pins
}

// lacksAgent reports whether a node runs another agent than the pinned one, whether or not it can change that.
func lacksAgent(report *api.KilnNodeStatus, pins Pins) bool {
	pin, pinned := pins[api.Agent]
	return pinned && report.Running[api.Agent].SHA256 != pin.SHA256[report.Image.Arch]
}

// Stale returns how a node's boot image differs from the pins.
func Stale(report *api.KilnNodeStatus, pins Pins) []Change {
	_, baked := sets(report)
	return differences(baked, Wanted(report, pins))
}

func changes(report *api.KilnNodeStatus, pins Pins) []Change {
	installed, _ := sets(report)
	return differences(installed, Wanted(report, pins))
}

func differences(from, to map[api.ComponentName]api.Release) (found []Change) {
	for _, name := range order.Runtime {
		// The same file under another version is a change too, which the agent then refuses.
		if from[name].SHA256 != to[name].SHA256 || !versions.Same(from[name].Version, to[name].Version) {
			found = append(found, Change{name, from[name].Version, to[name].Version})
		}
	}
	// An image records no version for its agent, so only the file counts.
	if a, b := from[api.Agent], to[api.Agent]; a.SHA256 != b.SHA256 {
		found = append(found, Change{api.Agent, cmp.Or(a.Version, fmt.Sprintf("%.12s", a.SHA256)), cmp.Or(b.Version, fmt.Sprintf("%.12s", b.SHA256))})
	}
	return found
}

// MayStart reports whether a new node, with these labels, has the set that its startup taint waits for.
func MayStart(pool *api.KilnPool, report *api.KilnNodeStatus, labels map[string]string) bool {
	if !capable(report) || skips(labels) {
		return true
	}
	runs := func(pins Pins) bool { return changes(report, PinsFor(pool, report, pins)) == nil }
	return !busy(report) && report.Broken == "" && (runs(Approved(pool)) || runs(PinsOf(pool)))
}

func capable(report *api.KilnNodeStatus) bool {
	return can(report, order.Stage) && can(report, order.Switch)
}

func can(report *api.KilnNodeStatus, capability string) bool {
	return slices.Contains(report.Capabilities, capability)
}

func skips(labels map[string]string) bool {
	value, set := labels[SkipLabel]
	return set && value != "false"
}

func busy(report *api.KilnNodeStatus) bool {
	return report.Progress != nil && order.InSwitch(report.Progress.Phase)
}

// group is the kind of machine that one canary speaks for. One that keeps its agent says nothing of a pinned one.
func (p *planner) group(m *member) string {
	report := &m.Record.Status
	kind := report.Image.Distro + "/" + string(report.Image.Arch)
	if _, pinned := p.pins[api.Agent]; pinned && !can(report, order.ReplaceAgent) {
		return kind + " (old agent)"
	}
	return kind
}

// takes returns the most that any of the changes takes.
func takes(list []Change, drain string) versions.Step {
	step := versions.Switch
	for _, c := range list {
		if next := versions.Takes(c.Component, c.From, c.To); step != versions.Drain && next != versions.Switch {
			step = next
		}
	}
	if drain == "Always" {
		return versions.Drain
	} else if drain == "Never" && step == versions.Drain {
		return versions.Restart
	}
	return step
}

// refusal returns an error if the node must not be brought to the pins. One that has run no workload may skip releases.
func (p *planner) refusal(m *member, pins Pins, fresh bool) error {
	report := &m.Record.Status
	key := verdictKey{keyOf(report), report.Image.Distro, report.Image.Release, fresh}
	verdict, known := p.verdicts[key]
	if !known {
		verdict = p.judge(report, pins, fresh)
		p.verdicts[key] = verdict
	}
	return verdict
}

// setsKey is all that the rules for versions read of a node. Thousands of nodes share a few.
type setsKey struct {
	installed, baked [5]api.Release
	arch             api.Arch
}

func keyOf(report *api.KilnNodeStatus) setsKey {
	key := setsKey{arch: report.Image.Arch}
	installed, baked := sets(report)
	for i, name := range order.Components {
		key.installed[i], key.baked[i] = installed[name], baked[name]
	}
	return key
}

type verdictKey struct {
	setsKey
	distro, release string
	fresh           bool
}

func (p *planner) judge(report *api.KilnNodeStatus, pins Pins, fresh bool) error {
	wanted := Wanted(report, pins)
	for _, c := range changes(report, pins) {
		if conflict := versions.OnDistro(report.Image.Distro, report.Image.Release, c.Component, c.To); conflict != nil {
			return errors.New(conflict.Cause + "; " + conflict.Remedy)
		}
		var err error
		if wanted[c.Component].SHA256 == "" {
			return fmt.Errorf("the pin of %s has no sha256 for %s; add it", c.Component, report.Image.Arch)
		} else if c.Component == api.Kubelet {
			err = versions.Skew(c.To, p.Server)
		}
		if err == nil && !fresh {
			err = versions.Jump(c.Component, c.From, c.To, p.policy.drain != "Never")
		}
		if err != nil {
			return err
		}
	}
	if found := versions.Conflicts(func(name api.ComponentName) string { return wanted[name].Version }); found != nil {
		return errors.New(found[0].Cause + "; " + found[0].Remedy)
	}
	return nil
}

// Describe lists changes in words.
func Describe(list []Change) string {
	words := make([]string, len(list))
	for i, c := range list {
		words[i] = c.String()
	}
	return strings.Join(words, ", ")
}
