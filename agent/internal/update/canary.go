package update

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/update/canary"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// A test pod has podPatience to start. If the CNI's own pods have to start first, it has networkPatience.
const (
	podPatience     = 2 * time.Minute
	networkPatience = 5 * time.Minute
)

// withTest hands do the canary's test, for the containerd of a set.
func (n *node) withTest(ctx context.Context, set store.Set, do func(canary.Test) error) error {
	m := n.services.Machine
	image, err := n.plan.Setup.SandboxImage(ctx, m, set)
	if err != nil {
		return err
	}
	daemon, err := containerd.Connect(m)
	if err != nil {
		return err
	}
	defer daemon.Close()
	return do(canary.Test{Machine: m, Daemon: daemon, Server: n.config.Cluster.Server, Node: join.Name(m), Image: image})
}

// baseline finds out what works on a canary before its runtime changes. On any other node it tries nothing.
func (u *Updater) baseline(ctx context.Context, o *api.Order) (worked journal.Worked, err error) {
	if !o.Canary {
		return worked, nil
	}
	s, err := u.readSets(o)
	if err != nil {
		return worked, err
	}
	if !slices.ContainsFunc(api.RuntimeComponents, func(name api.ComponentName) bool {
		return s.current.Components[name] != s.wanted.Components[name]
	}) {
		return worked, nil
	}
	n, err := u.openNode()
	if err != nil {
		return worked, err
	}
	err = n.withTest(ctx, s.current, func(test canary.Test) error {
		worked = test.Baseline(ctx)
		return ctx.Err()
	})
	return worked, err
}

// repeatCanaryTest returns an error if something that worked before the switch no longer does.
func (c activeSwitch) repeatCanaryTest(ctx context.Context) error {
	state, patience := c.State(), podPatience
	if state.Worked == (journal.Worked{}) {
		return nil
	}
	if crossesMinor(c.from, c.to) || state.Boots > 1 {
		patience = networkPatience
	}
	return c.withTest(ctx, c.to, func(test canary.Test) error {
		if state.Worked.Pod {
			if err := test.Repeat(ctx, state.Worked, patience); !errors.Is(err, canary.ErrFull) {
				return err
			}
		}
		if !state.Worked.Exec {
			return nil
		}
		if err := c.probe(ctx, func() error { return test.Daemon.ProbeExec(ctx, test.Image) }); err != nil {
			return err
		}
		return c.plan.StartKubelet(ctx, c.to) // the probe may have stopped it
	})
}
