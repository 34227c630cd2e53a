package apply

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/apply/trial"
	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

// maxBoots lets a switch outlast one power cut. A set that takes the machine down again is given up.
const maxBoots = 2

// ErrOtherAgent says that the current set's agent has to go on with the switch, since it brings its own units and config.
var ErrOtherAgent = errors.New("the switch goes on under another agent")

// Record is the journal of a switch.
type Record interface {
	State() journal.Update
	// Save moves on only if the journal took the step, so that a restart knows where to go on.
	Save(journal.Update) error
	// Force moves on even if the journal cannot be written.
	Force(journal.Update) error
}

// Switch takes a node from one set to another, or back. Its caller holds the machine's lock.
type Switch struct {
	Services service.Runner
	Record   Record
	// FromLink and ToLink are the store's links to the two sets.
	FromLink, ToLink string
}

// Begin notes the way back, and then that a switch is under way. The change must have been verified.
func (s Switch) Begin(ctx context.Context, c Change, drained bool, worked journal.Worked) error {
	m := s.Services.Machine
	if s.Record.State().Packages != nil {
		return errors.New("the packages of an earlier order are not back yet; see `dpkg --audit` there")
	}
	if !drained {
		if err := c.checkUnderPods(ctx); err != nil {
			return err
		}
	} else if c.reboots() {
		if err := m.Systemd.CheckInhibitors(ctx); err != nil {
			return err
		}
	}
	if err := errors.Join(m.Store().AddAs(s.FromLink, c.From.Set), m.Store().AddAs(s.ToLink, c.To.Set)); err != nil {
		return err
	}
	state := s.Record.State()
	state.Phase, state.Message, state.Drained, state.Boot, state.Boots = c.firstStep(), "", drained, s.Services.Journal.Boot, 1
	state.Worked, state.Packages = worked, c.Packages
	state.MustReach = (c.changesKernel() || c.changesPackages()) && c.From.reach(ctx) == nil
	if c.replaces(api.Agent) {
		if err := trial.Clear(ctx, m); err != nil {
			return err
		}
		state.Phase = api.OrderTrying
	}
	return s.Record.Save(state)
}

// checkUnderPods refuses a change that running pods would not survive. What a drain has left on a node comes back by itself.
func (c Change) checkUnderPods(ctx context.Context) error {
	for _, name := range api.RuntimeComponents {
		if was, next := c.From.Set.Components[name].Version, c.To.Set.Components[name].Version; versions.IsDowngrade(name, was, next) {
			return exit.Refuse("%s %s to %s goes back a minor release with pods running; let the pool drain", name, was, next)
		}
	}
	if impact := c.Impact(); impact.Cost == api.CostDrain {
		return exit.Refuse("the change of %s needs a drain, and the node was not drained; run `nodekiln rollout retry`", impact.Why)
	}
	if c.reboots() {
		return exit.Refuse("the packages need a reboot, since %s, and the node was not drained; run `nodekiln rollout retry`",
			c.Packages.Reboot)
	}
	if c.restartsContainerd() || c.Packages != nil && slices.Contains(c.Packages.Units, containerd.Unit) {
		return containerd.CheckRestart(ctx, c.To.Services.Machine)
	}
	return nil
}

// firstStep is the first that touches the runtime.
func (c Change) firstStep() api.OrderPhase {
	if c.recreatesPods() {
		return api.OrderClearing
	}
	return api.OrderSwitching
}

// activeSwitch is a switch that the journal knows of. Each of its steps can run again.
type activeSwitch struct {
	Switch
	Change

	machine *machine.Machine
}

// Finish takes a switch from any step to its end, which the Record then shows. An error leaves it for the next try.
func (s Switch) Finish(ctx context.Context) error {
	from, errFrom := Stored(s.Services, s.FromLink)
	to, errTo := Stored(s.Services, s.ToLink)
	if err := errors.Join(errFrom, errTo); err != nil {
		return err
	}
	a := &activeSwitch{Switch: s, Change: Change{from, to, s.Record.State().Packages}, machine: s.Services.Machine}
	if s.Record.State().Phase != api.OrderRollingBack {
		err := a.goForward(ctx)
		if err == nil || ctx.Err() != nil || errors.Is(err, trial.ErrUnderWay) || errors.Is(err, ErrOtherAgent) {
			return err // an agent that is told to stop has not seen the set fail
		}
		state := s.Record.State()
		state.Phase, state.Message = api.OrderRollingBack, to.Describe(err)
		_ = s.Record.Force(state) // without it, a restart would fail the same way and come here again
	}
	err := a.goBack(ctx)
	if ctx.Err() != nil || errors.Is(err, ErrOtherAgent) {
		return cmp.Or(ctx.Err(), err)
	}
	state := s.Record.State()
	state.Phase, state.Broken = api.OrderRolledBack, ""
	if err != nil {
		state.Phase, state.Broken = api.OrderRollbackFailed, from.Describe(err)
	}
	_ = s.Record.Force(state) // as above
	return nil
}

func (a *activeSwitch) enter(phase api.OrderPhase) error {
	state := a.Record.State()
	state.Phase, state.Message, state.Failing = phase, "", time.Time{}
	if phase == api.OrderDone {
		state.Broken, state.Packages = "", nil
	}
	return a.Record.Save(state)
}

func (a *activeSwitch) goForward(ctx context.Context) error {
	if err := a.prepare(ctx); err != nil {
		return err
	}
	if err := a.renderAsNewAgent(ctx); err != nil {
		return err
	}
	if err := a.makeCurrent(a.To); err != nil {
		return err
	}
	if err := a.installPackages(ctx); err != nil {
		return err
	}
	if a.changesConfig() {
		if err := a.To.configure(ctx); err != nil {
			return err
		}
	}
	if err := a.To.runContainerd(ctx); err != nil {
		return err
	}
	if err := a.enter(api.OrderProbing); err != nil {
		return err
	}
	if err := a.probe(ctx); err != nil {
		return err
	}
	if err := a.commitPackages(ctx); err != nil {
		return err
	}
	return a.enter(api.OrderDone)
}

// prepare takes the steps that come before the new set is current.
func (a *activeSwitch) prepare(ctx context.Context) error {
	if state, boot := a.Record.State(), a.Services.Journal.Boot; state.Boot != boot {
		state.Boot, state.Boots = boot, state.Boots+1
		if state.Boots > maxBoots+a.plannedBoots() {
			return errors.New("the machine went down twice during the switch")
		} else if err := a.Record.Save(state); err != nil {
			return err
		}
	}
	if a.Record.State().Phase == api.OrderTrying {
		if err := trial.Outcome(ctx, a.machine); err != nil {
			return err
		}
		if err := a.enter(a.firstStep()); err != nil {
			return err
		}
	}
	if a.Record.State().Phase != api.OrderClearing {
		return nil
	}
	if err := a.emptyNode(ctx); err != nil {
		return err
	}
	return a.enter(api.OrderSwitching)
}

// plannedBoots counts the one that tries the new packages.
func (a *activeSwitch) plannedBoots() int {
	if a.reboots() {
		return 1
	}
	return 0
}

// renderAsNewAgent lets an agent that has just taken over bring its own defaults into the switch, where they are probed.
func (a *activeSwitch) renderAsNewAgent(ctx context.Context) error {
	if !a.replaces(api.Agent) || a.machine.OwnAgent() != a.To.Set.Components[api.Agent].SHA256 {
		return nil
	}
	next, err := a.To.Refreshed()
	if err != nil || next.Set.ID() == a.To.Set.ID() {
		return err
	}
	if err := (Change{From: a.To, To: next}).Verify(ctx); err != nil {
		return err
	}
	if !a.Record.State().Drained {
		if err := (Change{From: a.From, To: next}).checkUnderPods(ctx); err != nil {
			return err
		}
	}
	a.To = next
	return a.machine.Store().AddAs(a.ToLink, next.Set)
}

func (a *activeSwitch) makeCurrent(p *Plan) error {
	if err := a.machine.Store().AddAs(store.Current, p.Set); err != nil {
		return err
	}
	if own := a.machine.OwnAgent(); a.replaces(api.Agent) && own != "" && own != p.Set.Components[api.Agent].SHA256 {
		return ErrOtherAgent
	}
	return nil
}

func (a *activeSwitch) probe(ctx context.Context) error {
	state := a.Record.State()
	if a.touchesPods() || state.Broken != "" {
		if err := a.To.probeContainerd(ctx, false); err != nil {
			return err
		}
	}
	if err := join.UpdateCA(a.machine, a.Services.Journal, a.To.Config); err != nil {
		return err
	}
	if err := a.To.probeKubelet(ctx, a.restartsKubelet()); err != nil {
		return err
	}
	if err := a.probeRuntimes(ctx); err != nil {
		return err
	}
	if state.MustReach {
		if err := a.To.awaitReach(ctx); err != nil {
			return err
		}
	}
	return a.repeatCanaryTest(ctx)
}

func (a *activeSwitch) goBack(ctx context.Context) error {
	if _, current, _ := a.machine.Store().Current(); current == a.To.Set.ID() && a.recreatesPods() {
		a.dropNewPods(ctx)
	}
	// The agent that comes back may know nothing of packages.
	errPackages := a.revertPackages(ctx)
	if err := errors.Join(ctx.Err(), journal.RestoreCopies(a.machine)); err != nil {
		return err
	}
	if err := a.makeCurrent(a.From); err != nil {
		return err
	}
	if a.changesConfig() {
		if err := errors.Join(a.From.configure(ctx), join.UpdateCA(a.machine, a.Services.Journal, a.From.Config)); err != nil {
			slog.Warn("going back: " + err.Error()) // the repairs go on with it, and the services matter more
		}
	}
	return errors.Join(errPackages, a.From.Run(ctx, false))
}
