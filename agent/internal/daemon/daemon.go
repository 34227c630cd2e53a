// Package daemon keeps a joined node as it should be, reports on it, and hands it its orders.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	notify "github.com/coreos/go-systemd/v22/daemon"

	"github.com/nodekiln/nodekiln/agent/internal/daemon/metrics"
	"github.com/nodekiln/nodekiln/agent/internal/node/applied"
	"github.com/nodekiln/nodekiln/agent/internal/repair"
	"github.com/nodekiln/nodekiln/agent/internal/report"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/update"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	interval = 10 * time.Second
	// resync is how often an unchanged report is compared with the cluster's copy.
	resync = 10 * time.Minute
)

type daemon struct {
	machine    *machine.Machine
	configPath string
	// config is that of the current set.
	config atomic.Pointer[api.NodeConfig]
	// loaded is the id of that set.
	loaded    string
	reloading sync.Mutex

	updater  *update.Updater
	repairer *repair.Repairer
	// repaired holds repairs that are logged, and not yet in the journal or the cluster.
	repaired chan []string
	// asked holds the id of a request of `nodekiln doctor`.
	asked chan string
	// enrolmentSeen is what the Node last showed of its enrolment. Once that is done, a report and a watch of its orders are due.
	enrolmentSeen                       string
	enrolmentNews, reportDue, ordersDue signal

	inventory inventoryState

	sent   api.KilnNodeStatus
	sentAt time.Time
}

// Run serves until ctx ends. In a steady state it writes nothing.
func Run(ctx context.Context, m *machine.Machine, configPath string) error {
	unlock, err := m.LockDaemon()
	if err != nil {
		return fmt.Errorf("%w; see `systemctl status nodekiln-agent`", err)
	}
	defer unlock()
	d := &daemon{machine: m, configPath: configPath, repairer: repair.New(m), repaired: make(chan []string, 64)}
	d.asked, d.enrolmentNews, d.reportDue, d.ordersDue = make(chan string, 1), make(signal, 1), make(signal, 1), make(signal, 1)
	if err := d.reload(); err != nil {
		return err
	}
	if d.updater, err = update.New(m.Copy()); err != nil {
		return err
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	workers.Go(func() { d.updater.Run(ctx) })
	workers.Go(func() { shrinkOnceSettled(ctx, m.Clock) })
	workers.Go(func() { d.keepGuard(ctx) })
	workers.Go(func() { d.keepNode(ctx) })
	workers.Go(func() { d.completeImages(ctx) })
	workers.Go(func() { d.answerDoctor(ctx) })
	workers.Go(func() { d.keepEnrolled(ctx) })
	workers.Go(func() { d.follow(ctx, "KilnNode", d.ordersDue, d.followOrders) })
	workers.Go(func() { d.follow(ctx, "Node", nil, d.followNode) })
	if _, err := notify.SdNotify(false, notify.SdNotifyReady); err != nil {
		return fmt.Errorf("telling systemd of readiness: %w", err)
	}
	server := metrics.Server{Machine: m}
	defer server.Close()
	var (
		failure errorLog
		repairs []string
		rounds  = retry.Every(interval)
	)
	for ctx.Err() == nil {
		failure.log(ctx, errors.Join(d.reload(), server.Follow(ctx, d.config.Load().Metrics), d.record(ctx, repairs), d.report(ctx)))
		for _, change := range m.Flush() {
			slog.Info(change)
		}
		// From the loop itself, so that systemd restarts a daemon that hangs.
		if _, err := notify.SdNotify(false, notify.SdNotifyWatchdog); err != nil {
			return fmt.Errorf("answering systemd's watchdog: %w", err)
		}
		repairs = nil
		select {
		case <-ctx.Done():
		case <-d.updater.Changed:
		case <-d.reportDue:
			d.sentAt = time.Time{} // the KilnNode may be a new one
		case repairs = <-d.repaired:
		case <-m.Clock.After(rounds.Step()):
		}
	}
	return nil
}

// errorLog logs an error once, however often it comes in a row.
type errorLog struct{ last string }

func (c *errorLog) log(ctx context.Context, err error) {
	if err != nil && err.Error() != c.last && ctx.Err() == nil {
		slog.Warn(err.Error())
	}
	c.last = fmt.Sprint(err)
}

// reload reads only a set that has changed, which spares an idle node most of the daemon's work.
func (d *daemon) reload() error {
	d.reloading.Lock()
	defer d.reloading.Unlock()
	id, err := os.Readlink(d.machine.Path(store.Current))
	if err == nil && id == d.loaded {
		return nil
	}
	config, err := applied.Config(d.machine, d.configPath)
	if err == nil {
		d.loaded = id
		d.config.Store(config)
	}
	return err
}

func (d *daemon) report(ctx context.Context) error {
	j, err := journal.Open(d.machine)
	if err != nil || !j.Member.Managed() {
		d.sentAt = time.Time{} // a KilnNode that it gets later has no report yet
		return err
	}
	state := d.updater.State()
	status, err := report.Observe(ctx, d.machine, d.config.Load(), j, state)
	if err == nil {
		status.Packages = d.packageStatus(ctx, state.Phase)
	}
	if d.updater.State() != state {
		return err // what was read may be from either side of that step, and the next round comes at once
	}
	same := report.Equal
	if d.machine.Clock.Since(d.sentAt) < resync || d.sentAt.IsZero() {
		same = report.EqualButForDropCount
	}
	if err != nil || d.machine.Clock.Since(d.sentAt) < resync && same(status, d.sent) {
		return err
	}
	client, err := d.machine.AsNode(d.config.Load().Cluster.Server)
	if err != nil {
		return err
	}
	if err := report.Send(ctx, d.machine, client, j.Member.Name, status, same); err != nil {
		return err
	}
	d.sent, d.sentAt = status, d.machine.Clock.Now()
	return nil
}
