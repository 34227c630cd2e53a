package daemon

import (
	"context"
	"fmt"
	"time"

	"k8s.io/client-go/rest"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// follow keeps one watch open, once the node has joined. due cuts short the pause between two.
func (d *daemon) follow(ctx context.Context, kind string, due signal, watch func(context.Context, *journal.Member) error) {
	var failure errorLog
	shortest := retry.Growing(time.Second, 30*time.Second)
	for delays := shortest; ; {
		start := d.machine.Clock.Now()
		j, err := journal.Open(d.machine)
		if err == nil && j.Member != nil {
			err = watch(ctx, j.Member)
		}
		if err != nil {
			err = fmt.Errorf("watching the %s: %w", kind, err)
		}
		failure.log(ctx, err)
		if d.machine.Clock.Since(start) > time.Minute {
			delays = shortest
		}
		select {
		case <-ctx.Done():
			return
		case <-due:
		case <-d.machine.Clock.After(delays.Step()):
		}
	}
}

func (d *daemon) followOrders(ctx context.Context, member *journal.Member) error {
	if !member.Managed() {
		if member.Left {
			d.updater.SetOrder(nil)
		}
		return nil
	}
	return kube.Follow(ctx, d.machine.Cluster, d.access(), member.Name, func(spec api.KilnNodeSpec) { d.updater.SetOrder(spec.Order) })
}

func (d *daemon) followNode(ctx context.Context, member *journal.Member) error {
	return kube.FollowNode(ctx, d.machine.Cluster, d.access(), member.Name, func(exists bool, annotations map[string]string) {
		d.repairer.SeeNode(exists, annotations)
		d.seeDoctorRequest(annotations)
		d.seeEnrolment(exists, annotations)
	})
}

func (d *daemon) access() rest.Config {
	return kube.NodeAccess(d.machine.Root, d.config.Load().Cluster.Server)
}
