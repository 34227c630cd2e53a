package apply

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/apply/canary"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/api"
)

// A test pod has podPatience to start. If the CNI's own pods have to start first, it has networkPatience.
const (
	podPatience     = 2 * time.Minute
	networkPatience = 5 * time.Minute
)

// withTest hands do the canary's test, for the plan's containerd.
func (p *Plan) withTest(ctx context.Context, do func(canary.Test) error) error {
	m := p.Services.Machine
	image, err := p.Setup.SandboxImage(ctx, m, p.Set)
	if err != nil {
		return err
	}
	daemon, err := containerd.Connect(m)
	if err != nil {
		return err
	}
	defer daemon.Close()
	return do(canary.Test{Machine: m, Daemon: daemon, Server: p.Config.Cluster.Server, Node: p.Name, Image: image})
}

// Baseline finds out what works on a canary before its runtime, its config or its packages change.
func (c Change) Baseline(ctx context.Context) (worked journal.Worked, err error) {
	if !slices.ContainsFunc(api.RuntimeComponents, c.replaces) && !c.differs(render.PoolFile) && !c.changesPackages() {
		return worked, nil
	}
	err = c.From.withTest(ctx, func(test canary.Test) error {
		worked = test.Baseline(ctx)
		return ctx.Err()
	})
	return worked, err
}

// repeatCanaryTest returns an error if something that worked before the switch no longer does.
func (a *activeSwitch) repeatCanaryTest(ctx context.Context) error {
	state, patience := a.Record.State(), podPatience
	if state.Worked == (journal.Worked{}) {
		return nil
	}
	if a.recreatesPods() || state.Boots > 1 {
		patience = networkPatience
	}
	return a.To.withTest(ctx, func(test canary.Test) error {
		if state.Worked.Pod {
			if err := test.Repeat(ctx, state.Worked, patience); !errors.Is(err, canary.ErrFull) {
				return err
			}
		}
		if !state.Worked.Exec {
			return nil
		}
		if err := a.To.tryUndisturbed(ctx, false, func() error { return test.Daemon.ProbeExec(ctx, test.Image) }); err != nil {
			return err
		}
		return a.To.StartKubelet(ctx) // the probe may have stopped it
	})
}
