package update

import (
	"context"
	"errors"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// rebootMark holds the order's id, and is gone once the machine has booted.
const rebootMark = machine.Run + "/reboot"

// reboot is done once the machine is up again, has started a container, and its kubelet is healthy.
func (u *Updater) reboot(ctx context.Context, o *api.Order) error {
	if state := u.State(); state.Order != o.ID {
		if err := u.machine.Quiet().WriteFile(rebootMark, []byte(o.ID), 0o600); err != nil {
			return err
		}
		// Without the journal, the next boot would take the order for new.
		if err := u.saveState(state.Next(o.ID, api.OrderRebooting)); err != nil {
			return err
		}
	} else if state.Phase == api.OrderDone {
		return nil
	}
	err := u.withPlan(func(p *apply.Plan) error {
		if mark, err := u.machine.ReadFile(rebootMark); err != nil {
			return err
		} else if string(mark) == o.ID {
			return p.Reboot(ctx)
		}
		if err := p.Run(ctx, false); err != nil {
			return err
		}
		return u.enterPhase(api.OrderDone, "")
	})
	if err != nil && ctx.Err() == nil && !errors.Is(err, machine.ErrBusy) {
		_ = u.enterPhase(api.OrderRebooting, apply.ShortMessage(err.Error())) // it only explains the wait
	}
	return err
}
