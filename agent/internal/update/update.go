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
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/update/canary"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/order"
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
	config  func() *api.NodeConfig
	ordered chan struct{}

	mutex sync.Mutex
	state journal.Update
	// order is nil both when there is none and, while heard is false, when the API server has not said.
	order *api.Order
	heard bool
	// interrupt ends a staging.
	interrupt context.CancelFunc
}

// New reads the journal.
func New(m *machine.Machine, config func() *api.NodeConfig) (*Updater, error) {
	state, err := journal.ReadUpdate(m)
	return &Updater{
		Changed: make(chan struct{}, 1), ordered: make(chan struct{}, 1),
		machine: m, store: store.Store{Root: m.Root}, config: config, state: state, interrupt: func() {},
	}, err
}

// State is ahead of the journal when the disk is full.
func (u *Updater) State() journal.Update {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	return u.state
}

// Take replaces the order. A switch that has begun goes on.
func (u *Updater) Take(next *api.Order) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if !u.heard || !equality.Semantic.DeepEqual(u.order, next) {
		u.order, u.heard = next, true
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
	for delay := firstRetry; ctx.Err() == nil; {
		pause, err := idle, u.step(ctx)
		for _, change := range u.machine.Flush() {
			slog.Info(change)
		}
		switch {
		case err == nil, errors.Is(err, context.Canceled):
			delay = firstRetry
		case errors.Is(err, machine.ErrBusy):
			pause = time.Second
		default:
			slog.Warn("update: " + err.Error())
			pause, delay = delay, min(2*delay, lastRetry)
		}
		select {
		case <-ctx.Done():
		case <-u.ordered:
			delay = firstRetry
		case <-time.After(wait.Jitter(pause, 0.25)):
		}
	}
}

// step returns an error if it should run again soon.
func (u *Updater) step(ctx context.Context) error {
	if order.InSwitch(u.State().Phase) {
		if err := u.locked(func(n *node) error { return u.finish(ctx, n) }); err != nil {
			return err
		}
	}
	if err := u.yield(ctx); err != nil {
		return err
	}
	staging, cancel := context.WithCancel(ctx)
	defer cancel()
	u.mutex.Lock()
	o, heard := u.order, u.heard
	u.interrupt = cancel
	u.mutex.Unlock()

	var err error
	switch {
	case o != nil && o.Action == order.Reboot:
		err = u.reboot(ctx, o)
	case o != nil:
		if err = u.obey(ctx, staging, o); err == nil {
			err = u.yield(ctx)
		}
	case heard:
		err = u.forget()
	}
	if u.State().Broken != "" && staging.Err() == nil {
		err = errors.Join(err, u.locked(func(n *node) error { return u.mend(ctx, n) }))
	}
	if err != nil || !heard {
		return err // what a staging has fetched so far is kept for its next try
	}
	return u.prune()
}

func (u *Updater) forget() error {
	state := u.State()
	if state.Order == "" {
		return nil
	}
	return errors.Join(u.machine.Remove(store.Staged), u.note(journal.Update{Broken: state.Broken}))
}

func (u *Updater) obey(ctx, staging context.Context, o *api.Order) error {
	state := u.State()
	switch {
	case state.Order != o.ID, state.Phase == order.Done && !u.runs(o):
		// A journal that cannot be written must not keep the node from saying why.
		_ = u.note(journal.Update{Order: o.ID, Phase: order.Staging, Broken: state.Broken})
	case order.Lost(state.Phase), state.Phase == order.Done, state.Phase == order.Staged && o.Action != order.Switch:
		return nil
	}
	err := u.stage(staging, o)
	if err == nil && o.Action == order.Switch {
		err = u.switchSets(ctx, staging, o)
	} else if err == nil {
		err = u.enter(order.Staged, "")
	}
	if err == nil || order.InSwitch(u.State().Phase) || errors.Is(err, machine.ErrBusy) {
		return err
	}
	if staging.Err() != nil {
		return staging.Err()
	}
	return u.stumble(o, err)
}

// switchSets can be called off by staging until the journal knows of the switch.
func (u *Updater) switchSets(ctx, staging context.Context, o *api.Order) error {
	worked, err := u.baseline(staging, o)
	if err != nil {
		return err
	}
	// It waits for the lock, since another try would repeat the rehearsal and the baseline.
	unlock, err := u.machine.AwaitLock(staging)
	if err != nil {
		return err
	}
	defer unlock()
	n, err := u.open()
	if err := cmp.Or(err, staging.Err()); err != nil {
		return err
	}
	if err := u.begin(ctx, n, o, worked); err != nil {
		return err
	}
	return u.finish(ctx, n)
}

// stumble records an error that has left the node as it was. It returns nil unless that is worth a retry.
func (u *Updater) stumble(o *api.Order, err error) error {
	state := u.State()
	state.Phase, state.Message = order.Retrying, brief(err)
	if state.Failing.IsZero() {
		state.Failing = time.Now().UTC().Truncate(time.Second)
	}
	if exit.Code(err) == exit.BadInput {
		state.Phase, err = order.Failed, nil
	} else if time.Since(state.Failing) >= o.RetryFor.Duration {
		state.Phase, state.Message, err = order.Failed, brief(fmt.Errorf("gave up after %s: %w", o.RetryFor.Duration, err)), nil
	}
	return errors.Join(err, u.note(state))
}

// enter moves on only if the journal took the step, so that a restart knows where to go on.
func (u *Updater) enter(phase, message string) error {
	state := u.State()
	state.Phase, state.Message, state.Failing = phase, message, time.Time{}
	return u.commit(state)
}

func (u *Updater) commit(state journal.Update) error {
	if err := state.Save(u.machine); err != nil {
		return err
	}
	u.show(state)
	return nil
}

// note moves on even if the journal cannot be written.
func (u *Updater) note(state journal.Update) error {
	u.show(state)
	return state.Save(u.machine)
}

func (u *Updater) show(state journal.Update) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if state.Order != "" && state.Phase != u.state.Phase {
		slog.Info(strings.TrimSpace("order " + state.Order + ": " + state.Phase + " " + state.Message))
	}
	u.state = state
	signal(u.Changed)
}

// brief fits an error into a KilnNode.
func brief(err error) string {
	return fmt.Sprintf("%.1000s", strings.ToValidUTF8(strings.Join(strings.Fields(err.Error()), " "), "?"))
}
