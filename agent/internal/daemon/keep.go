package daemon

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/report"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// keepGuard looks at the filters every second, and at every link at each interval.
// It takes no lock: a long switch must not leave a node unguarded.
func (d *daemon) keepGuard(ctx context.Context) {
	var (
		m       = d.machine.Copy()
		config  = d.config.Load()
		blocks  bool
		failure errorLog
		last    time.Time
	)
	for retry.Sleep(ctx, m.Clock, time.Second) == nil {
		filter, _ := guard.Observe(m, config.RouterAdvertisements.Policy)
		if filter.State != api.GuardFailed && (!blocks || guard.MetadataBlocked(m)) && d.machine.Clock.Since(last) < interval {
			continue
		}
		_ = d.reload() // the main loop reports a bad config
		before := config
		config, last = d.config.Load(), d.machine.Clock.Now()
		errs := []error{guard.Enforce(ctx, m, config.RouterAdvertisements)}
		first, err := journal.ReadFirstJoin(m)
		if err == nil {
			err = guard.EnforceMetadata(ctx, m, config, first != nil)
			blocks = guard.MetadataBlocked(m)
		}
		failure.log(ctx, errors.Join(append(errs, err)...))
		if changes := m.Flush(); reflect.DeepEqual(config, before) {
			d.queueRepairs(changes)
		} else if changes != nil {
			slog.Info(strings.Join(changes, "; "))
		}
	}
}

func (d *daemon) keepNode(ctx context.Context) {
	var failure errorLog
	for rounds := retry.Every(interval); retry.Sleep(ctx, d.machine.Clock, rounds.Step()) == nil; {
		repairs, err := d.repairer.Round(ctx)
		failure.log(ctx, err)
		d.queueRepairs(repairs)
	}
}

// completeImages leaves the disk to the node's first pods before it begins. It ends once it has succeeded, or never can.
func (d *daemon) completeImages(ctx context.Context) {
	var failure errorLog
	m := d.machine.Copy()
	for delays := retry.Growing(2*interval, 10*time.Minute); retry.Sleep(ctx, m.Clock, delays.Step()) == nil; {
		image, err := m.Store().Image()
		if err == nil {
			err = containerd.CompleteImages(ctx, m, image.Archives)
		}
		failure.log(ctx, err)
		if err == nil || exit.Code(err) == exit.BadInput {
			return
		}
	}
}

// queueRepairs never waits for the API server.
func (d *daemon) queueRepairs(repairs []string) {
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
		err = report.Warn(ctx, d.machine, d.config.Load().Cluster.Server, j.Member.Name, "Repaired", strings.Join(repairs, "; "))
	}
	return errors.Join(errJournal, err)
}
