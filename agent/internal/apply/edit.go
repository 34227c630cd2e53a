package apply

import (
	"cmp"
	"context"
	"errors"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// editRecord is the journal of a change that comes from the node itself, and not from its pool.
type editRecord struct {
	machine *machine.Machine
	state   journal.Update
}

func (r *editRecord) State() journal.Update { return r.state }

func (r *editRecord) Save(state journal.Update) error {
	if err := state.SaveAsEdit(r.machine); err != nil {
		return err
	}
	r.state = state
	return nil
}

func (r *editRecord) Force(state journal.Update) error {
	r.state = state
	return state.SaveAsEdit(r.machine)
}

func editSwitch(services service.Runner) (Switch, error) {
	state, err := journal.ReadEdit(services.Machine)
	return Switch{Services: services, Record: &editRecord{services.Machine, state}, FromLink: store.Unedited, ToLink: store.Edited}, err
}

// FinishEdit takes an edit that was cut short to its end, if there is one.
func FinishEdit(ctx context.Context, services service.Runner) error {
	s, err := editSwitch(services)
	if err != nil || services.Machine.DryRun {
		return err
	}
	return finishEdit(ctx, s)
}

func finishEdit(ctx context.Context, s Switch) error {
	if s.Record.State().Phase.InSwitch() {
		if err := s.Finish(ctx); err != nil {
			return err
		}
	}
	m := s.Services.Machine.Quiet()
	return errors.Join(m.Remove(s.FromLink), m.Remove(s.ToLink))
}

// AwaitsDrain reports whether an edit has been verified, and waits for its node to be drained.
func AwaitsDrain(edit journal.Update) bool { return edit.Phase == api.OrderStaged }

// Edit carries out a change that no pool has ordered. After an error, the node has the set that it had.
// A set that has failed before is not tried again until journal.ClearEdit. A dry run only verifies.
func (c Change) Edit(ctx context.Context) error {
	id := c.To.Set.ID()
	if id == c.From.Set.ID() {
		return nil
	}
	s, err := editSwitch(c.To.Services)
	if err != nil {
		return err
	} else if state := s.Record.State(); state.Order == id && state.Phase.IsFailure() {
		return editFailure(state)
	}
	if err := c.Verify(ctx); err != nil {
		return err
	}
	if err := s.Record.Save(journal.Update{Order: id, Phase: api.OrderStaging}); err != nil {
		return err
	}
	impact := c.Impact()
	if impact.Cost == api.CostDrain {
		if drained, err := c.From.IsDrained(ctx); err != nil {
			return err
		} else if !drained {
			return cmp.Or(s.Record.Save(journal.Update{Order: id, Phase: api.OrderStaged}), exit.Refuse(
				"the change of %s waits for a drain; run `kubectl drain %s --ignore-daemonsets`, and the agent goes on",
				impact.Why, c.To.Name))
		}
	}
	if c.To.Services.Machine.DryRun {
		return nil
	}
	if err := s.Begin(ctx, c, impact.Cost == api.CostDrain, journal.Worked{}); err != nil {
		return err
	}
	if err := finishEdit(ctx, s); err != nil {
		return err
	}
	if state := s.Record.State(); state.Phase != api.OrderDone {
		return editFailure(state)
	}
	return nil
}

func editFailure(state journal.Update) error {
	if state.Broken != "" {
		return exit.Refuse("%s. The earlier config fails too: %s", state.Message, state.Broken)
	}
	return exit.Refuse("%s", state.Message)
}
