// Package daemon keeps a joined node's guard and report current, and hands it its orders.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	notify "github.com/coreos/go-systemd/v22/daemon"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodekiln/nodekiln/agent/internal/guard"
	"github.com/nodekiln/nodekiln/agent/internal/journal"
	"github.com/nodekiln/nodekiln/agent/internal/kube"
	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/agent/internal/report"
	"github.com/nodekiln/nodekiln/agent/internal/update"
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
	config  atomic.Pointer[api.NodeConfig]
	updater *update.Updater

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
	d := &daemon{machine: m, configPath: configPath}
	d.config.Store(config)
	if d.updater, err = update.New(&machine.Machine{Root: m.Root}, d.config.Load); err != nil {
		return err
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	workers.Go(func() { d.updater.Run(ctx) })
	workers.Go(func() { d.follow(ctx) })
	if _, err := notify.SdNotify(false, notify.SdNotifyReady); err != nil {
		return fmt.Errorf("telling systemd of readiness: %w", err)
	}
	var last string
	for ctx.Err() == nil {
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
		select {
		case <-ctx.Done():
		case <-d.updater.Changed:
		case <-time.After(wait.Jitter(interval, 0.25)):
		}
	}
	return nil
}

// follow watches the node's own KilnNode, once it has one.
func (d *daemon) follow(ctx context.Context) {
	var last string
	for pace := (retry.Backoff{Next: time.Second, Most: 30 * time.Second}); ; {
		start := time.Now()
		j, err := journal.Open(d.machine)
		if err == nil && j.Member != nil && j.Member.Pool != "" {
			err = kube.Follow(ctx, d.config.Load().Cluster.Server, j.Member.Name, func(spec api.KilnNodeSpec) { d.updater.Take(spec.Order) })
		}
		if err != nil && err.Error() != last && ctx.Err() == nil {
			slog.Warn("watching the KilnNode: " + err.Error())
		}
		if last = fmt.Sprint(err); time.Since(start) > time.Minute {
			pace.Next = time.Second
		}
		if pace.Sleep(ctx) != nil {
			return
		}
	}
}

func (d *daemon) reload() error {
	config, _, err := spec.LoadNodeConfig(d.configPath)
	if err == nil {
		d.config.Store(config)
	}
	return err
}

func (d *daemon) guard(ctx context.Context) error {
	unlock, err := d.machine.Lock()
	if errors.Is(err, machine.ErrBusy) {
		return nil // `up` sets up the guard itself, and a switch ends soon
	} else if err != nil {
		return err
	}
	defer unlock()
	return guard.Enforce(ctx, d.machine, d.config.Load().RouterAdvertisements)
}

func (d *daemon) report(ctx context.Context) error {
	j, err := journal.Open(d.machine)
	if err != nil || j.Member == nil || j.Member.Pool == "" {
		return err
	}
	state := d.updater.State()
	status, err := report.Observe(ctx, d.machine, d.config.Load(), j.Instance, state)
	if d.updater.State() != state {
		return err // what was read may be from either side of that step, and the next round comes at once
	}
	if err != nil || equality.Semantic.DeepEqual(status, d.sent) && time.Since(d.sentAt) < resync {
		return err
	}
	if server := d.config.Load().Cluster.Server; server != d.server {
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
