package apply

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/apply/shutdown"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// shutdownPatience is how long logind may delay a reboot before it is asked again.
const shutdownPatience = 10 * time.Minute

// Reboot ends the pods that are left, and reboots. It keeps the lock until then, so that no repair starts the kubelet again.
func (p *Plan) Reboot(ctx context.Context) error {
	m := p.Services.Machine
	if err := m.Systemd.CheckInhibitors(ctx); err != nil {
		return err
	}
	// A kubelet that is set up for it hears of the reboot from logind, and ends the pods as its owner has chosen.
	if settings, _ := kubelet.ReadSettings(m); !settings.EndsPodsAtShutdown() {
		if err := p.endPods(ctx); err != nil {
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

func (p *Plan) endPods(ctx context.Context) error {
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
