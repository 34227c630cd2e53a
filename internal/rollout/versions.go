package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

// Change is one component, the config or the packages, where that differs from what is wanted.
type Change struct {
	Component api.ComponentName `json:"component"`
	From      string            `json:"from"`
	To        string            `json:"to"`
}

func (c Change) String() string { return fmt.Sprintf("%s %s to %s", c.Component, c.From, c.To) }

// Wanted returns the set that a node should run under these pins.
func Wanted(report *api.KilnNodeStatus, pins Pins) map[api.ComponentName]api.Release {
	return api.WithPins(report.Baked, forImage(report, pins), report.Image.Arch)
}

// lacksAgent reports whether a node runs another agent than the pinned one.
func lacksAgent(report *api.KilnNodeStatus, pins Pins) bool {
	pin, pinned := pins[api.Agent]
	return pinned && report.Running[api.Agent].SHA256 != pin.SHA256[report.Image.Arch]
}

// ImageChanges returns how a node's boot image differs from the pins.
func ImageChanges(report *api.KilnNodeStatus, pins Pins) []Change {
	return differences(report.Baked, Wanted(report, pins))
}

func changes(report *api.KilnNodeStatus, t Target) []Change {
	found := differences(report.Installed, Wanted(report, t.Pins))
	if report.Config.ID != t.ConfigID {
		found = append(found, Change{ConfigChange, cmp.Or(report.Config.ID, "none"), cmp.Or(t.ConfigID, "none")})
	}
	if c, differs := packageChange(report, t); differs {
		found = append(found, c)
	}
	return found
}

func differences(from, to map[api.ComponentName]api.Release) (found []Change) {
	for _, name := range slices.Concat(api.RuntimeComponents, api.Extras(to)) {
		// The same file under another version is a change too, which the agent then refuses.
		if from[name].SHA256 != to[name].SHA256 || !versions.Same(from[name].Version, to[name].Version) {
			found = append(found, Change{name, from[name].Version, to[name].Version})
		}
	}
	// An image records no version for its agent, so only the file counts.
	if a, b := from[api.Agent], to[api.Agent]; a.SHA256 != b.SHA256 {
		found = append(found,
			Change{api.Agent, cmp.Or(a.Version, fmt.Sprintf("%.12s", a.SHA256)), cmp.Or(b.Version, fmt.Sprintf("%.12s", b.SHA256))})
	}
	return found
}

// MayStart reports whether a new node, with these labels, has the set that its startup taint waits for.
func MayStart(pool *api.KilnPool, report *api.KilnNodeStatus, labels map[string]string) bool {
	if hasSkipLabel(labels) {
		return true
	}
	runs := func(t Target) bool { return changes(report, t.withPins(PinsFor(pool, report, t.Pins))) == nil }
	return !inSwitch(report) && report.Broken == "" && (runs(Approved(pool)) || runs(TargetOf(pool)))
}

func hasSkipLabel(labels map[string]string) bool {
	value, set := labels[SkipLabel]
	return set && value != "false"
}

func inSwitch(report *api.KilnNodeStatus) bool {
	return report.Progress != nil && report.Progress.Phase.InSwitch()
}

// group is the kind of machine that one canary speaks for.
func (m *member) group() string {
	image := m.Record.Status.Image
	if m.target.Packages != nil {
		return string(image.Distro) + "-" + image.Release + "/" + string(image.Arch) // each release has packages of its own
	}
	return string(image.Distro) + "/" + string(image.Arch)
}

// neededStep returns the most that any of the changes takes.
func neededStep(list []Change, drain api.DrainPolicy) versions.Step {
	step := versions.Switch
	for _, c := range list {
		if next := versions.StepFor(c.Component, c.From, c.To); step != versions.Drain && next != versions.Switch {
			step = next
		}
	}
	if drain == api.DrainAlways {
		return versions.Drain
	} else if drain == api.DrainNever && step == versions.Drain {
		return versions.Restart
	}
	return step
}

// refusal returns an error if the node must not be brought to the pins. One that has run no workload may skip releases.
func (p *planner) refusal(m *member, t Target, fresh bool) error {
	report := &m.Record.Status
	if report.Config.ID != t.ConfigID {
		if err := configRefusal(report, t, changes(report, t)); err != nil {
			return err
		}
	}
	if report.Packages.Pin != t.packagesID(report) {
		if err := packagesRefusal(report, changes(report, t)); err != nil {
			return err
		}
	}
	if !fresh && p.policy.drain == api.DrainNever && p.mayRebootForPackages(m) {
		return errors.New("its packages may need a drain and a reboot; set rollout.drain to Auto")
	}
	if !fresh && p.policy.drain == api.DrainNever && m.Needs == versions.Drain {
		return errors.New("its config would change in a way that needs a drain; set rollout.drain to Auto")
	}
	key := verdictKey{keyOf(report), report.Image.Distro, report.Image.Release, fresh}
	verdict, known := p.verdicts[key]
	if !known {
		verdict = p.checkPins(report, t.Pins, fresh)
		p.verdicts[key] = verdict
	}
	return verdict
}

// setsKey is all that the rules for versions read of a node. Thousands of nodes share a few.
type setsKey struct {
	installed, baked [5]api.Release
	arch             api.Arch
	extras           string
}

func keyOf(report *api.KilnNodeStatus) setsKey {
	key := setsKey{arch: report.Image.Arch}
	for i, name := range api.SetComponents {
		key.installed[i], key.baked[i] = report.Installed[name], report.Baked[name]
	}
	for _, name := range api.Extras(report.Baked) {
		key.extras += fmt.Sprint(name, report.Installed[name], report.Baked[name])
	}
	return key
}

type verdictKey struct {
	setsKey
	distro  api.Distro
	release string
	fresh   bool
}

func (p *planner) checkPins(report *api.KilnNodeStatus, pins Pins, fresh bool) error {
	wanted := Wanted(report, pins)
	for _, c := range differences(report.Installed, wanted) {
		if conflict := versions.OnDistro(report.Image.Distro, report.Image.Release, c.Component, c.To); conflict != nil {
			return errors.New(conflict.Cause + "; " + conflict.Remedy)
		}
		if _, baked := report.Baked[c.Component]; c.Component.IsRuntime() && !baked {
			return fmt.Errorf("its image has no %s; add it to the Image's runtimes and replace the node, or remove the pin", c.Component)
		}
		var err error
		if wanted[c.Component].SHA256 == "" {
			return fmt.Errorf("the pin of %s has no sha256 for %s; add it", c.Component, report.Image.Arch)
		} else if c.Component == api.Kubelet {
			err = versions.CheckSkew(c.To, p.Server)
		}
		if err == nil && !fresh {
			err = versions.CheckJump(c.Component, c.From, c.To, p.policy.drain != api.DrainNever)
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
