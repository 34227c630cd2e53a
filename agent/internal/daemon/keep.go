package daemon

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/report"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// keepGuard looks at the filters every second, and at every link at each interval. It takes no lock: a long switch must not leave a node unguarded.
func (d *daemon) keepGuard(ctx context.Context) {
	var (
		m       = &machine.Machine{Root: d.machine.Root}
		config  = d.config.Load()
		blocks  bool
		failure complaint
		last    time.Time
	)
	for retry.Sleep(ctx, time.Second) == nil {
		filter, _ := guard.Observe(config.RouterAdvertisements.Policy)
		if filter.State != api.GuardFailed && (!blocks || guard.MetadataBlocked()) && time.Since(last) < interval {
			continue
		}
		_ = d.reload() // the main loop reports a bad config
		before := config
		config, last = d.config.Load(), time.Now()
		errs := []error{guard.Enforce(ctx, m, config.RouterAdvertisements)}
		first, err := journal.ReadFirstJoin(m)
		if err == nil {
			err = guard.EnforceMetadata(ctx, m, config, first != nil)
			blocks = guard.MetadataBlocked()
		}
		failure.log(ctx, errors.Join(append(errs, err)...))
		if changes := m.Flush(); reflect.DeepEqual(config, before) {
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
