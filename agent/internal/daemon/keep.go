package daemon

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/guard"
	"github.com/nodekiln/nodekiln/agent/internal/journal"
	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/agent/internal/report"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// keepGuard looks at the filter every second, and at every link at each interval. It takes no lock: a long switch must not leave a node unguarded.
func (d *daemon) keepGuard(ctx context.Context) {
	var (
		m        = &machine.Machine{Root: d.machine.Root}
		settings = d.config.Load().RouterAdvertisements
		failure  complaint
		last     time.Time
	)
	for retry.Sleep(ctx, time.Second) == nil {
		if filter, _ := guard.Observe(settings.Policy); filter.State != api.GuardFailed && time.Since(last) < interval {
			continue
		}
		_ = d.reload() // the main loop reports a bad config
		before := settings
		settings, last = d.config.Load().RouterAdvertisements, time.Now()
		failure.log(ctx, guard.Enforce(ctx, m, settings))
		if changes := m.Flush(); reflect.DeepEqual(settings, before) {
			d.announce(changes)
		} else if changes != nil {
			slog.Info(strings.Join(changes, "; "))
		}
	}
}

func (d *daemon) keepNode(ctx context.Context) {
	var failure complaint
	for retry.Sleep(ctx, interval) == nil {
		repairs, err := d.repairer.Round(ctx, d.config.Load())
		failure.log(ctx, err)
		d.announce(repairs)
	}
}

// announce never waits for the API server.
func (d *daemon) announce(repairs []string) {
	if repairs == nil {
		return
	}
	for _, repair := range repairs {
		slog.Warn("repair: " + repair)
	}
	select {
	case d.repaired <- repairs:
	default:
	}
}

// record keeps repairs for the node's status, and tells the cluster of them.
func (d *daemon) record(ctx context.Context, repairs []string) error {
	if repairs == nil {
		return nil
	}
	for len(d.repaired) > 0 {
		repairs = append(repairs, <-d.repaired...)
	}
	errJournal := journal.AddRepairs(d.machine, repairs)
	j, err := journal.Open(d.machine)
	if err == nil && j.Member != nil {
		err = report.Repaired(ctx, d.config.Load().Cluster.Server, j.Member.Name, repairs)
	}
	return errors.Join(errJournal, err)
}
