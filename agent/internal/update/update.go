// Package update carries out a pool's orders: it stages a set, switches to it, and goes back if that fails.
package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/apply/canary"
	"github.com/nodekiln/nodekiln/agent/internal/node/applied"
	"github.com/nodekiln/nodekiln/agent/internal/node/packages"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	firstRetry, lastRetry = 2 * time.Second, 5 * time.Minute
	// idle is how often a node at rest prunes its store.
	idle = time.Minute
)

// Updater takes one order at a time, to its end. The controller counts on that.
type Updater struct {
	// Changed signals a new State.
	Changed chan struct{}

	machine *machine.Machine
	store   store.Store
	ordered chan struct{}

	mutex sync.Mutex
	state journal.Update
	// order is nil both when there is none and, while heard is false, when the API server has not said.
	order      *api.Order
	orderKnown bool
	// interrupt ends a staging.
	interrupt context.CancelFunc
}

// New reads the journal.
func New(m *machine.Machine) (*Updater, error) {
	state, err := journal.ReadUpdate(m)
	return &Updater{
		Changed: make(chan struct{}, 1), ordered: make(chan struct{}, 1),
		machine: m, store: m.Store(), state: state, interrupt: func() {},
	}, err
}

// State is ahead of the journal when the disk is full.
func (u *Updater) State() journal.Update {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	return u.state
}

// SetOrder replaces the order. A switch that has begun goes on.
func (u *Updater) SetOrder(next *api.Order) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if !u.orderKnown || !equality.Semantic.DeepEqual(u.order, next) {
		u.order, u.orderKnown = next, true
		u.interrupt()
		signal(u.ordered)
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Run serves until ctx ends.
func (u *Updater) Run(ctx context.Context) {
	if err := canary.Remove(u.machine); err != nil {
		slog.Warn("removing a test pod that was left: " + err.Error())
	}
	shortest := retry.Doubling(firstRetry, lastRetry)
	for delays := shortest; ctx.Err() == nil; {
		pause, err := idle, u.step(ctx)
		for _, change := range u.machine.Flush() {
			slog.Info(change)
		}
		switch {
		case err == nil, errors.Is(err, context.Canceled):
			delays = shortest
		case errors.Is(err, machine.ErrBusy):
			pause = time.Second
		default:
			slog.Warn("update: " + err.Error())
			pause = delays.Step()
		}
		select {
		case <-ctx.Done():
		case <-u.ordered:
			delays = shortest
		case <-u.machine.Clock.After(pause):
		}
	}
}

// step returns an error if it should run again soon.
func (u *Updater) step(ctx context.Context) error {
	if u.State().Phase.InSwitch() {
		err := u.withLock(func(services service.Runner) error { return u.switchOf(services).Finish(ctx) })
		if err != nil && !errors.Is(err, apply.ErrOtherAgent) {
			return err
		}
	}
	if err := u.restartAsCurrentAgent(ctx); err != nil {
		return err
	}
	staging, cancel := context.WithCancel(ctx)
	defer cancel()
	u.mutex.Lock()
	o, heard := u.order, u.orderKnown
	u.interrupt = cancel
	u.mutex.Unlock()

	var err error
	switch {
	case o != nil && o.Action == api.ActionReboot:
		err = u.reboot(ctx, o)
	case o != nil:
		if err = u.runOrder(ctx, staging, o); err == nil || errors.Is(err, apply.ErrOtherAgent) {
			err = u.restartAsCurrentAgent(ctx)
		}
	case heard:
		err = u.clearOrder()
	}
	if u.State().Broken != "" && staging.Err() == nil {
		err = errors.Join(err, u.withPlan(func(p *apply.Plan) error { return u.retryBroken(ctx, p) }))
	}
	if err != nil || !heard {
		return err // what a staging has fetched so far is kept for its next try
	}
	if state := u.State(); state.Order == "" && state.Packages == nil {
		err = packages.Prune(u.machine)
	}
	return errors.Join(err, u.prune())
}

func (u *Updater) clearOrder() error {
	state := u.State()
	if state.Order == "" {
		return nil
	}
	return errors.Join(u.machine.Remove(store.Staged), u.setState(state.Next("", "")))
}

func (u *Updater) runOrder(ctx, staging context.Context, o *api.Order) error {
	state := u.State()
	switch {
	case state.Order != o.ID, state.Phase == api.OrderDone && !u.runsOrderedSet(o):
		// A journal that cannot be written must not keep the node from saying why.
		_ = u.setState(state.Next(o.ID, api.OrderStaging))
	case state.Phase.IsFailure(), state.Phase == api.OrderDone, state.Phase == api.OrderStaged && o.Action != api.ActionSwitch:
		return nil
	}
	change, err := u.stage(staging, o)
	if err == nil && o.Action == api.ActionSwitch {
		err = u.switchSets(ctx, staging, o, change)
	} else if err == nil {
		err = u.enterPhase(api.OrderStaged, "")
	}
	if err == nil || u.State().Phase.InSwitch() || errors.Is(err, machine.ErrBusy) {
		return err
	}
	if staging.Err() != nil {
		return staging.Err()
	}
	return u.recordError(o, err)
}

// switchSets can be called off by staging until the journal knows of the switch.
func (u *Updater) switchSets(ctx, staging context.Context, o *api.Order, staged apply.Change) (err error) {
	var worked journal.Worked
	// Each machine's hardware may take a new kernel in its own way.
	if o.Canary || packages.Cost(staged.Packages) == api.CostReboot {
		if worked, err = staged.Baseline(staging); err != nil {
			return err
		}
	}
	// It waits for the lock, since another try would repeat the rehearsal and the baseline.
	unlock, err := u.machine.AwaitLock(staging)
	if err != nil {
		return err
	}
	defer unlock()
	services, errJournal := u.services()
	edit, errEdit := journal.ReadEdit(u.machine)
	if err := cmp.Or(errJournal, errEdit, staging.Err()); err != nil {
		return err
	}
	if current, _, err := applied.Load(u.machine, store.Current); err != nil {
		return err
	} else if edit.Phase.InSwitch() || current.ID() != staged.From.Set.ID() {
		return fmt.Errorf("%w: the NodeConfig was edited meanwhile", machine.ErrBusy)
	}
	baked, _, err := u.store.Baked()
	if err == nil {
		err = u.store.AddAs(store.Baked, store.Set{Components: baked.Components})
	}
	if err != nil {
		return err
	}
	s := u.switchOf(services)
	if err := s.Begin(ctx, staged, o.Drained, worked); err != nil {
		return err
	}
	return s.Finish(ctx)
}

// recordError records an error that has left the node as it was. It returns nil unless that is worth a retry.
func (u *Updater) recordError(o *api.Order, err error) error {
	state := u.State()
	state.Phase, state.Message = api.OrderRetrying, apply.ShortMessage(err.Error())
	if state.Failing.IsZero() {
		state.Failing = u.machine.Clock.Now().UTC().Truncate(time.Second)
	}
	if exit.Code(err) == exit.BadInput {
		state.Phase, err = api.OrderFailed, nil
	} else if u.machine.Clock.Since(state.Failing) >= o.RetryFor.Duration {
		state.Message = apply.ShortMessage(fmt.Sprintf("gave up after %s: %v", o.RetryFor.Duration, err))
		state.Phase, err = api.OrderFailed, nil
	}
	return errors.Join(err, u.setState(state))
}

// enterPhase moves on only if the journal took the step, so that a restart knows where to go on.
func (u *Updater) enterPhase(phase api.OrderPhase, message string) error {
	state := u.State()
	state.Phase, state.Message, state.Failing = phase, message, time.Time{}
	return u.saveState(state)
}

func (u *Updater) saveState(state journal.Update) error {
	if err := state.Save(u.machine); err != nil {
		return err
	}
	u.publishState(state)
	return nil
}

// setState moves on even if the journal cannot be written.
func (u *Updater) setState(state journal.Update) error {
	u.publishState(state)
	return state.Save(u.machine)
}

func (u *Updater) publishState(state journal.Update) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if state.Order != "" && state.Phase != u.state.Phase {
		slog.Info(strings.TrimSpace(fmt.Sprintf("order %s: %s %s", state.Order, state.Phase, state.Message)))
	}
	u.state = state
	signal(u.Changed)
}
