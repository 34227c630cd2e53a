package update

import (
	"context"
	"errors"
	"fmt"
	"maps"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/update/trial"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

// maxBoots lets a switch outlast one power cut. A set that takes the machine down again is given up.
const maxBoots = 2

// beginSwitch notes the way back, and then that a switch is under way.
func (u *Updater) beginSwitch(ctx context.Context, n *node, o *api.Order, worked journal.Worked) error {
	_, baked, errBaked := u.store.Baked()
	from, current, errCurrent := u.store.Current()
	to, _, errStaged := u.store.Linked(store.Staged)
	if err := errors.Join(errBaked, errCurrent, errStaged); err != nil {
		return err
	}
	for _, name := range api.RuntimeComponents {
		if was, next := from.Components[name].Version, to.Components[name].Version; !o.Drained && versions.IsDowngrade(name, was, next) {
			return exit.Refuse("%s %s to %s goes back a minor release with pods running; let the pool drain", name, was, next)
		}
	}
	// What a drain has left on the node comes back by itself.
	if !o.Drained && !maps.Equal(from.Config, to.Config) {
		if err := containerd.CheckRestart(ctx, u.machine); err != nil {
			return err
		}
	}
	if err := errors.Join(u.store.Link(store.Baked, baked), u.store.Link(store.Previous, current)); err != nil {
		return err
	}
	state := u.State()
	state.Phase, state.Message, state.Drained, state.Boot, state.Boots = firstStep(from, to), "", o.Drained, n.services.Journal.Boot, 1
	state.Worked = worked
	if from.Components[api.Agent].SHA256 != to.Components[api.Agent].SHA256 {
		if err := trial.Clear(ctx, u.machine); err != nil {
			return err
		}
		state.Phase = api.OrderTrying
	}
	return u.saveState(state)
}

// firstStep is the first that touches the runtime.
func firstStep(from, to store.Set) api.OrderPhase {
	if crossesMinor(from, to) {
		return api.OrderClearing
	}
	return api.OrderSwitching
}

func crossesMinor(from, to store.Set) bool {
	return versions.StepFor(api.Containerd, from.Components[api.Containerd].Version,
		to.Components[api.Containerd].Version) == versions.Drain
}

// activeSwitch is a switch that the journal knows of. Each of its steps can run again.
type activeSwitch struct {
	*Updater
	*node

	from, to     store.Set
	fromID, toID string
}

// finishSwitch takes a switch from any step to its end. An error leaves it for the next try.
func (u *Updater) finishSwitch(ctx context.Context, n *node) error {
	c := activeSwitch{Updater: u, node: n}
	var errFrom, errTo error
	c.from, c.fromID, errFrom = u.store.Linked(store.Previous)
	c.to, c.toID, errTo = u.store.Linked(store.Staged)
	if err := errors.Join(errFrom, errTo); err != nil {
		return err
	}
	if u.State().Phase != api.OrderRollingBack {
		err := c.goForward(ctx)
		if err == nil || ctx.Err() != nil || errors.Is(err, trial.ErrUnderWay) {
			return err // an agent that is told to stop has not seen the set fail
		}
		state := u.State()
		state.Phase, state.Message = api.OrderRollingBack, shortMessage(err)
		_ = u.setState(state) // without it, a restart would fail the same way and come here again
	}
	err := c.rollBack(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	state := u.State()
	state.Phase, state.Broken = api.OrderRolledBack, ""
	if err != nil {
		state.Phase, state.Broken = api.OrderRollbackFailed, shortMessage(err)
	}
	_ = u.setState(state) // as above
	return nil
}

func (c activeSwitch) goForward(ctx context.Context) error {
	state := c.State()
	if boot := c.services.Journal.Boot; state.Boot != boot {
		state.Boot, state.Boots = boot, state.Boots+1
		if state.Boots > maxBoots {
			return errors.New("the machine went down twice during the switch")
		} else if err := c.saveState(state); err != nil {
			return err
		}
	}
	if state.Phase == api.OrderTrying {
		if err := trial.Outcome(ctx, c.machine); err != nil {
			return err
		}
		state.Phase = firstStep(c.from, c.to)
		if err := c.saveState(state); err != nil {
			return err
		}
	}
	if state.Phase == api.OrderClearing {
		if err := c.emptyNode(ctx, state.Drained); err != nil {
			return err
		}
		if err := c.enterPhase(api.OrderSwitching, ""); err != nil {
			return err
		}
	}
	if err := c.store.Switch(c.toID); err != nil {
		return err
	}
	if err := c.startRuntime(ctx, c.to); err != nil {
		return err
	}
	if err := c.enterPhase(api.OrderProbing, ""); err != nil {
		return err
	}
	if err := c.verifySet(ctx, c.to, crossesMinor(c.from, c.to) ||
		c.from.Components[api.Kubelet] != c.to.Components[api.Kubelet]); err != nil {
		return err
	}
	if err := c.repeatCanaryTest(ctx); err != nil {
		return err
	}
	state = c.State()
	state.Phase, state.Broken = api.OrderDone, ""
	return c.saveState(state)
}

// emptyNode stops the kubelet, so that no pod gets a shim that the old containerd could not take back.
func (c activeSwitch) emptyNode(ctx context.Context, drained bool) error {
	if err := c.machine.Systemd.Stop(ctx, kubelet.Unit); err != nil || !drained {
		return err
	}
	daemon, err := containerd.Connect(c.machine)
	if err != nil {
		return err
	}
	defer daemon.Close()
	// After a reboot, containerd is not up yet.
	if err = c.startRuntime(ctx, c.from); err == nil {
		err = daemon.RemoveSandboxes(ctx, func(*cri.PodSandbox) bool { return true })
	}
	if err != nil && c.State().Broken == "" {
		return fmt.Errorf("emptying the node: %w", err)
	}
	return nil
}

func (c activeSwitch) rollBack(ctx context.Context) error {
	if _, current, _ := c.store.Current(); current == c.toID && crossesMinor(c.from, c.to) {
		c.dropNewShims(ctx)
	}
	if err := errors.Join(c.store.Switch(c.fromID), journal.RestoreCopies(c.machine)); err != nil {
		return err
	}
	return c.run(ctx, c.from)
}

// dropNewShims removes only the pods that it sees on the new shim, which the old containerd could not take back.
// A containerd that does not answer has most likely started none.
func (c activeSwitch) dropNewShims(ctx context.Context) {
	// A kubelet that runs on would start more, and can crash containerd by stopping a sandbox that is being removed.
	if c.machine.Systemd.Stop(ctx, kubelet.Unit) != nil {
		return
	}
	onNew, errShims := containerd.OnShimsOf(c.machine, c.to.Components[api.Containerd].SHA256)
	daemon, errDaemon := containerd.Connect(c.machine)
	if errDaemon != nil {
		return
	}
	defer daemon.Close()
	if errShims == nil {
		_ = daemon.RemoveSandboxes(ctx, func(sandbox *cri.PodSandbox) bool { return onNew[sandbox.GetId()] })
	}
}
