// Package daemon keeps a joined node's guard and report current.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	notify "github.com/coreos/go-systemd/v22/daemon"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/nodekiln/nodekiln/agent/internal/guard"
	"github.com/nodekiln/nodekiln/agent/internal/journal"
	"github.com/nodekiln/nodekiln/agent/internal/kube"
	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/agent/internal/report"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/retry"
	"github.com/nodekiln/nodekiln/internal/spec"
)

const (
	interval = 10 * time.Second
	// resync is how often an unchanged report is compared with the cluster's copy.
	resync = 10 * time.Minute
)

type daemon struct {
	machine    *machine.Machine
	configPath string
	// config is the last one that was valid.
	config *api.NodeConfig

	server string
	client kube.Client
	sent   api.KilnNodeStatus
	sentAt time.Time
}

// Run serves until ctx ends. In a steady state it writes nothing.
func Run(ctx context.Context, m *machine.Machine, configPath string) error {
	config, _, err := spec.LoadNodeConfig(configPath)
	if err != nil {
		return err
	}
	d := &daemon{machine: m, configPath: configPath, config: config}
	if _, err := notify.SdNotify(false, notify.SdNotifyReady); err != nil {
		return fmt.Errorf("telling systemd of readiness: %w", err)
	}
	var last string
	for stopped := false; !stopped; stopped = retry.Sleep(ctx, interval) != nil {
		err := errors.Join(d.reload(), d.guard(ctx), d.report(ctx))
		if err != nil && err.Error() != last && ctx.Err() == nil {
			slog.Warn(err.Error())
		}
		last = fmt.Sprint(err)
		for _, change := range m.Changes {
			slog.Info(change)
		}
		m.Changes = nil
		// From the loop itself, so that systemd restarts a daemon that hangs.
		if _, err := notify.SdNotify(false, notify.SdNotifyWatchdog); err != nil {
			return fmt.Errorf("answering systemd's watchdog: %w", err)
		}
	}
	return nil
}

func (d *daemon) reload() error {
	config, _, err := spec.LoadNodeConfig(d.configPath)
	if err == nil {
		d.config = config
	}
	return err
}

func (d *daemon) guard(ctx context.Context) error {
	unlock, err := d.machine.Lock()
	if errors.Is(err, machine.ErrBusy) {
		return nil // `up` is running, and sets up the guard itself
	} else if err != nil {
		return err
	}
	defer unlock()
	return guard.Enforce(ctx, d.machine, d.config.RouterAdvertisements)
}

func (d *daemon) report(ctx context.Context) error {
	j, err := journal.Open(d.machine)
	if err != nil || j.Member == nil || j.Member.Pool == "" {
		return err
	}
	status, err := report.Observe(ctx, d.machine, d.config)
	if err != nil || equality.Semantic.DeepEqual(status, d.sent) && time.Since(d.sentAt) < resync {
		return err
	}
	if server := d.config.Cluster.Server; server != d.server {
		if d.client, err = kube.AsNode(server); err != nil {
			return err
		}
		d.server = server
	}
	if err := report.Send(ctx, d.machine, d.client, j.Member.Name, status); err != nil {
		return err
	}
	d.sent, d.sentAt = status, time.Now()
	return nil
}
