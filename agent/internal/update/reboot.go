package update

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/update/shutdown"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/retry"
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
		if err := u.saveState(journal.Update{Order: o.ID, Phase: api.OrderRebooting, Broken: state.Broken}); err != nil {
			return err
		}
	} else if state.Phase == api.OrderDone {
		return nil
	}
	err := u.withPlan(func(p *apply.Plan) error {
		if mark, err := u.machine.ReadFile(rebootMark); err != nil {
			return err
		} else if string(mark) == o.ID {
			return rebootMachine(ctx, p)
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

// shutdownPatience is how long logind may delay a reboot before it is asked again.
const shutdownPatience = 10 * time.Minute

// rebootMachine ends the pods that are left, and reboots. It keeps the lock until then, so that no repair starts the kubelet again.
func rebootMachine(ctx context.Context, p *apply.Plan) error {
	m := p.Services.Machine
	if err := m.Systemd.CheckInhibitors(ctx); err != nil {
		return err
	}
	// A kubelet that is set up for it hears of the reboot from logind, and ends the pods as its owner has chosen.
	if settings, _ := kubelet.ReadSettings(m); !settings.EndsPodsAtShutdown() {
		if err := endPods(ctx, p); err != nil {
			slog.Warn("ending the pods before the reboot: " + err.Error())
		}
	}
	if err := m.Systemd.Reboot(ctx); err != nil {
		return err
	}
	if err := retry.Sleep(ctx, m.Clock, shutdownPatience); err != nil {
		return err
	}
	return errors.New("the machine has not gone down; see `systemd-inhibit --list`")
}

func endPods(ctx context.Context, p *apply.Plan) error {
	m := p.Services.Machine
	if err := m.Systemd.Stop(ctx, kubelet.Unit); err != nil {
		return err
	}
	daemon, err := containerd.Connect(m)
	if err != nil {
		return err
	}
	defer daemon.Close()
	return shutdown.EndPods(ctx, m, daemon, p.Config.Cluster.Server)
}
