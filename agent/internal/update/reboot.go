package update

import (
	"context"
	"errors"

	"github.com/nodekiln/nodekiln/agent/internal/journal"
	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/agent/internal/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/order"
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
		if err := u.commit(journal.Update{Order: o.ID, Phase: order.Rebooting, Broken: state.Broken}); err != nil {
			return err
		}
	} else if state.Phase == order.Done {
		return nil
	}
	err := u.locked(func(n *node) error {
		if mark, err := u.machine.ReadFile(rebootMark); err != nil {
			return err
		} else if string(mark) == o.ID {
			return systemd.Reboot(ctx)
		}
		set, _, err := u.store.Current()
		if err == nil {
			err = n.run(ctx, set)
		}
		if err != nil {
			return err
		}
		return u.enter(order.Done, "")
	})
	if err != nil && ctx.Err() == nil && !errors.Is(err, machine.ErrBusy) {
		_ = u.enter(order.Rebooting, brief(err)) // it only explains the wait
	}
	return err
}
