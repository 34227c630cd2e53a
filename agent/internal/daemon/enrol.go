package daemon

import (
	"context"
	"errors"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodekiln/nodekiln/agent/internal/join/enrol"
	"github.com/nodekiln/nodekiln/agent/internal/report"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	// A Node that waits tainted for a pool gets an event after firstComplaint, and then another before the API server drops that one.
	firstComplaint = 2 * time.Minute
	nextComplaint  = 50 * time.Minute
)

// signal wakes one goroutine. News that comes while it works is kept for its next turn.
type signal chan struct{}

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// seeEnrolment is called from one goroutine. A Node that has registered anew has lost both annotations, and so counts as news.
func (d *daemon) seeEnrolment(exists bool, annotations map[string]string) {
	var seen string
	if exists {
		seen = annotations[cluster.ManagedKey] + " " + annotations[cluster.EnrolmentKey]
	}
	if seen != d.enrolmentSeen {
		d.enrolmentSeen = seen
		d.enrolmentNews.send()
	}
}

// keepEnrolled asks the cluster only when the Node has news.
func (d *daemon) keepEnrolled(ctx context.Context) {
	var (
		m        = d.machine.Copy()
		failure  errorLog
		shortest = retry.Growing(200*time.Millisecond, time.Minute)
		delays   = shortest
		again    <-chan time.Time
		// complain is when a Node that is held gets its next event.
		complain time.Time
	)
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.enrolmentNews:
		case <-again:
		}
		standing, err := d.advanceEnrolment(ctx, m)
		switch now := m.Clock.Now(); {
		case err != nil:
			again = m.Clock.After(delays.Step())
		case standing == nil || !standing.IsHeld:
			again, delays, complain = nil, shortest, time.Time{}
		default:
			if complain.IsZero() {
				complain = now.Add(firstComplaint)
			} else if !now.Before(complain) {
				err, complain = d.complain(ctx, m, standing.Why), now.Add(nextComplaint)
			}
			again, delays = m.Clock.After(complain.Sub(now)), shortest
		}
		if !errors.Is(err, machine.ErrBusy) && !apierrors.IsConflict(err) {
			failure.log(ctx, err)
		}
	}
}

// advanceEnrolment takes the lock only to write what it has found, since the cluster may be slow.
func (d *daemon) advanceEnrolment(ctx context.Context, m *machine.Machine) (*enrol.Standing, error) {
	j, err := journal.Open(m)
	if err != nil || !j.Member.Enrols() {
		return nil, err
	}
	standing, err := enrol.Advance(ctx, m, j, d.config.Load())
	if standing == nil || standing.Pool == j.Member.Enrolled && standing.Why == j.Member.NoPool {
		return standing, err
	}
	unlock, err := m.AwaitLock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if j, err = journal.Open(m); err != nil || j.Member == nil {
		return nil, err
	}
	j.Member.Enrolled, j.Member.NoPool = standing.Pool, standing.Why
	if err := j.Save(); err != nil {
		return nil, err
	}
	if standing.Pool == "" {
		slog.Info("no pool has taken this node: " + standing.Why)
		return standing, nil
	}
	slog.Info("pool " + standing.Pool + " has taken this node")
	d.reportDue.send()
	d.ordersDue.send()
	return standing, nil
}

func (d *daemon) complain(ctx context.Context, m *machine.Machine, why string) error {
	text := "the Node keeps its startup taint, since no pool has taken it: " + why
	slog.Warn(text)
	j, err := journal.Open(m)
	if err != nil || j.Member == nil {
		return err
	}
	return report.Warn(ctx, m, d.config.Load().Cluster.Server, j.Member.Name, "NoPool", text)
}
