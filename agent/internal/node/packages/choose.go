package packages

import (
	"context"
	"maps"
	"slices"

	"github.com/nodekiln/nodekiln/agent/internal/system/dpkg"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/deb"
)

// choice works out what changes. It needs the files of the new versions, since only they say what each needs.
type choice struct {
	node
	Request

	pinned map[string]api.Package
	moves  map[string]journal.Move
	// after holds each package that the node has once they are made.
	after map[string]deb.Stanza
}

// own returns the version that the node would have without any pin. What someone else has installed since counts as its own.
func (n node) own(name string) string {
	if origin, known := n.taken.Origins[name]; known && origin.Placed == n.db.Version(name) {
		return origin.Own
	}
	return n.db.Version(name)
}

// wanted returns the version that an installed package should have, which is empty if it should go.
func (c *choice) wanted(name string) string {
	own := c.own(name)
	pin, isPinned := c.pinned[name]
	switch {
	case !c.isManaged(name):
		return c.db.Version(name)
	case isPinned && (c.AllowDowngrade || deb.Compare(pin.Version, own) >= 0):
		return pin.Version
	case own == "" && deb.KernelABI(name) != "":
		return c.db.Version(name) // a kernel goes only when it is pruned
	}
	return own
}

func (c *choice) choose(ctx context.Context) error {
	c.pinned, c.moves, c.after = map[string]api.Package{}, map[string]journal.Move{}, maps.Clone(c.db.Native)
	for _, p := range c.Set.Packages {
		c.pinned[p.Name] = p
	}
	for _, name := range slices.Sorted(maps.Keys(c.db.Native)) {
		if err := c.move(ctx, name, c.wanted(name)); err != nil {
			return err
		}
	}
	for _, name := range c.Set.Named {
		if c.after[name] == nil && c.isManaged(name) {
			if err := c.move(ctx, name, c.pinned[name].Version); err != nil {
				return err
			}
		}
	}
	for name := c.missing(); name != ""; name = c.missing() {
		if _, isGoing := c.moves[name]; isGoing {
			delete(c.moves, name)
			c.after[name] = c.db.Native[name]
		} else if err := c.move(ctx, name, c.pinned[name].Version); err != nil {
			return err
		}
	}
	return nil
}

func (c *choice) move(ctx context.Context, name, version string) (err error) {
	m := journal.Move{Name: name, From: c.db.Version(name), To: version}
	switch {
	case m.From == m.To:
		return nil
	case c.db.IsHeld(name):
		return exit.Refuse("%s is held at %s; run `apt-mark unhold %[1]s` there", name, m.From)
	case m.From != "" && c.kernel != "" && deb.KernelRelease(name) == c.kernel:
		return exit.Refuse("%s %s would overwrite the kernel that runs, which leaves no way back; "+
			"pin a kernel of another release, or use `nodekiln rollout retire`", name, version)
	case m.To == "":
		c.moves[name] = m
		delete(c.after, name)
		return nil
	}
	if m.File, err = c.obtain(ctx, name, version); err != nil {
		return err
	}
	control, err := dpkg.Control(ctx, c.machine, m.File)
	if err != nil {
		return err
	} else if control.Name() != name || control.Version() != version {
		return exit.Refuse("the file that is pinned as %s %s holds %s %s; lock the Image again", name, version, control.Name(),
			control.Version())
	}
	c.moves[name], c.after[name] = m, control
	return nil
}

// missing names a package that another needs, and that the set or the node can give. apt reports any other lack.
func (c *choice) missing() string {
	provided := map[string]bool{}
	for _, s := range c.after {
		for _, role := range s.Roles() {
			provided[role] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.after)) {
		for _, choices := range c.after[name].Needs() {
			if slices.ContainsFunc(choices, func(need string) bool { return provided[need] }) {
				continue
			}
			for _, need := range choices {
				if _, isPinned := c.pinned[need]; c.db.Native[need] != nil || isPinned && c.isManaged(need) {
					return need
				}
			}
		}
	}
	return ""
}

// nextKernel returns the release that should run, if that is another. Only a pin that has itself moved on takes a node back to an older.
func (c *choice) nextKernel() string {
	if c.kernel == "" {
		return ""
	}
	var next string
	consider := func(name string) {
		release := deb.KernelRelease(name)
		if release != "" && c.after[name] != nil && flavour(release) == flavour(c.kernel) && deb.Compare(release, next) > 0 {
			next = release
		}
	}
	for name := range c.pinned {
		consider(name)
	}
	goesDown := false
	for name, m := range c.moves {
		for _, choices := range c.after[name].Needs() {
			if deb.KernelABI(name) == "" && deb.IsKernel(name) && deb.KernelRelease(choices[0]) != "" {
				consider(choices[0])
				goesDown = goesDown || deb.Compare(m.To, m.From) < 0
			}
		}
	}
	if order := deb.Compare(next, c.kernel); order > 0 || order < 0 && goesDown {
		return next
	}
	return ""
}

// record returns the journal as it is after the moves.
func (c *choice) record() journal.Packages {
	after := journal.Packages{Pin: c.Pin, Origins: map[string]journal.Origin{}, Previous: map[string]string{}}
	for name, s := range c.after {
		own := c.own(name)
		m, moves := c.moves[name]
		if moves && deb.IsKernel(name) && deb.Compare(m.To, m.From) > 0 {
			own = m.From // the kernels before that are pruned
		}
		if own != s.Version() {
			after.Origins[name] = journal.Origin{Own: own, Placed: s.Version()}
		}
	}
	for name, m := range c.moves {
		if m.From != "" {
			after.Previous[name] = m.From
		}
	}
	if len(c.moves) == 0 {
		after.Previous = c.taken.Previous
	}
	return after
}
