package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/packages"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/mirror"
	"github.com/nodekiln/nodekiln/internal/artifact/release"
	"github.com/nodekiln/nodekiln/internal/artifact/signature"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// sets holds what an order is judged against, and what it asks for.
type sets struct {
	image                  store.Image
	baked, current, wanted store.Set
}

func (u *Updater) readSets(o *api.Order) (s sets, err error) {
	image, errImage := u.store.Image()
	baked, _, errBaked := u.store.Baked()
	current, _, errCurrent := u.store.Current()
	if err := errors.Join(errImage, errBaked, errCurrent); err != nil {
		return s, err
	}
	wanted := api.WithPins(baked.Components, o.Components, image.Arch)
	// An image records no version for its agent, so only the file counts.
	for _, known := range []store.Set{baked, current} {
		if agent := known.Components[api.Agent]; agent.SHA256 == wanted[api.Agent].SHA256 {
			wanted[api.Agent] = agent
		}
	}
	return sets{image, baked, current, store.Set{Components: wanted}}, nil
}

func (u *Updater) runsOrderedSet(o *api.Order) bool {
	s, err := u.readSets(o)
	config, _ := render.ConfigOf(s.current) // a set of agent 0.1.0 has none
	ordered, _ := o.Config.Checked()
	return err == nil && maps.Equal(s.current.Components, s.wanted.Components) && config.Pool.ID() == ordered.ID() &&
		u.takenPin() == orderedPin(o)
}

// stage leaves the ordered set in the store, checked, under the link Staged. What runs is not touched.
func (u *Updater) stage(ctx context.Context, o *api.Order) (c apply.Change, err error) {
	s, err := u.readSets(o)
	if err != nil {
		return c, err
	}
	config, errConfig := s.checkConfig(o)
	services, errJournal := u.services()
	if err := cmp.Or(s.checkOrder(o), errConfig, errJournal); err != nil {
		return c, err
	}
	if c.From, err = apply.Stored(services, store.Current); err != nil {
		return c, err
	}
	if c.To, err = c.From.Render(s.wanted.Components, render.Config{Node: c.From.Written.Node, Pool: config}); err != nil {
		return c, err
	}
	if c.Packages, err = u.stagePackages(ctx, o, c.From); err != nil {
		return c, err
	}
	for _, name := range api.ComponentsOf(s.wanted.Components) {
		// What the machine came with has run here before.
		wanted := s.wanted.Components[name]
		if native := wanted == s.baked.Components[name] && !c.To.Setup.HasOrigin(name); native || wanted == s.current.Components[name] {
			continue
		}
		if err := u.stageComponent(ctx, c, name, release.Location(name, o.Components[name], s.image.Arch)); err != nil {
			return c, err
		}
	}
	if err := c.Verify(ctx); err != nil {
		return c, err
	}
	state := u.State()
	state.Cost = api.GreaterCost(c.Impact().Cost, packages.Cost(c.Packages))
	u.publishState(state) // the next phase saves it
	return c, u.store.Link(store.Staged, c.To.Set.ID())
}

func (u *Updater) stageComponent(ctx context.Context, c apply.Change, name api.ComponentName, location string) error {
	if err := u.fetch(ctx, c.To, name, location); err != nil {
		return err
	}
	// Runtimes have no common way to tell their version, so the switch tries each instead.
	if name.IsRuntime() {
		if err := u.store.CheckRuntime(c.To.Image, name, c.To.Set.Components[name].SHA256); err != nil {
			return exit.Refuse("%w; correct the pin", err)
		}
		return nil
	}
	if err := containerd.Check(ctx, u.machine, c.To.Set, name, "the pool", "correct the pin"); err != nil {
		return err
	}
	switch name {
	case api.Agent:
		return u.checkAgent(ctx, c)
	case api.Containerd:
		return c.To.Setup.CheckContainerd(ctx, u.machine, c.From.Set, c.To.Set)
	}
	return nil
}

// checkConfig returns the order's config as the node takes it. A runtime handler or a sysctl can run code as root.
func (s sets) checkConfig(o *api.Order) (*api.PoolConfig, error) {
	config, problems := o.Config.Checked()
	if problems != nil {
		return nil, exit.Refuse("%s", problems[0].Brief())
	}
	if config != nil && len(s.image.TrustedKeys) > 0 {
		if err := signature.Verify(s.image.TrustedKeys, fetch.Sum(config.Payload()), config.Signature); err != nil {
			return nil, exit.Refuse("spec.config %w; run `nodekiln sign`, and put what it prints in spec.config.signature", err)
		}
	}
	return config, nil
}

// checkOrder checks an order as if the controller had not. A digest becomes a path, and its file runs as root.
func (s sets) checkOrder(o *api.Order) error {
	pool := api.KilnPool{Spec: api.KilnPoolSpec{Components: o.Components}}
	pool.Name = "order"
	if problems := pool.Validate(); len(problems) > 0 {
		return exit.Refuse("%s", problems[0].Brief())
	}
	for _, name := range slices.Sorted(maps.Keys(o.Components)) {
		digest := s.wanted.Components[name].SHA256
		switch {
		case !slices.Contains(api.ComponentsOf(s.baked.Components), name):
			return exit.Refuse("this node's image has no %s; remove that pin", name)
		case digest == "":
			return exit.Refuse("the pin of %s has no sha256 for %s; add it", name, s.image.Arch)
		case len(s.image.TrustedKeys) == 0, digest == s.baked.Components[name].SHA256:
		default:
			if err := signature.Verify(s.image.TrustedKeys, digest, o.Components[name].Signature[s.image.Arch]); err != nil {
				return exit.Refuse("%s %w; sign its file, and put that in the pin's signature.%s", name, err, s.image.Arch)
			}
		}
	}
	return nil
}

func (u *Updater) fetch(ctx context.Context, p *apply.Plan, name api.ComponentName, location string) error {
	digest := p.Set.Components[name].SHA256
	if err := u.store.DropDamaged(name, digest); err != nil {
		return fmt.Errorf("removing a damaged %s: %w", name, err)
	}
	if u.store.Has(name, digest) {
		return nil
	}
	unpack := func(body io.Reader) error { return u.store.Unpack(name, digest, body) }
	var err error
	if release.IsLocal(location) {
		err = readFile(u.machine.Path(location), unpack)
	} else {
		err = mirror.Download(ctx, p.Config, location, digest, unpack)
	}
	_, mismatch := errors.AsType[*fetch.MismatchError](err)
	_, misshapen := errors.AsType[*store.ShapeError](err)
	switch {
	case mismatch:
		return exit.Refuse("%w; correct the pin, or distrust that server", err)
	case misshapen:
		return exit.Refuse("%w", err)
	case err != nil:
		return fmt.Errorf("%w; check that server, and the node's network and disk", err)
	}
	u.machine.Changed("staged " + store.ComponentDir(name, digest))
	return nil
}

// readFile takes no device or pipe, which might never end.
func readFile(name string, use func(io.Reader) error) error {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return cmp.Or(err, exit.Refuse("%s is not a plain file", name))
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	return use(file)
}
