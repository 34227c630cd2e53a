package daemon

import (
	"context"
	"fmt"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// follow keeps one watch open, once the node has joined.
func (d *daemon) follow(ctx context.Context, kind string, watch func(context.Context, *journal.Member) error) {
	var failure complaint
	for pace := (retry.Backoff{Next: time.Second, Most: 30 * time.Second}); ; {
		start := time.Now()
		j, err := journal.Open(d.machine)
		if err == nil && j.Member != nil {
			err = watch(ctx, j.Member)
		}
		if err != nil {
			err = fmt.Errorf("watching the %s: %w", kind, err)
		}
		if failure.log(ctx, err); time.Since(start) > time.Minute {
			pace.Next = time.Second
		}
		if pace.Sleep(ctx) != nil {
			return
		}
	}
}

func (d *daemon) followOrders(ctx context.Context, member *journal.Member) error {
	if !member.Managed() {
		if member.Left {
			d.updater.Take(nil)
		}
		return nil
	}
	return kube.Follow(ctx, d.config.Load().Cluster.Server, member.Name, func(spec api.KilnNodeSpec) { d.updater.Take(spec.Order) })
}

func (d *daemon) followNode(ctx context.Context, member *journal.Member) error {
	return kube.FollowNode(ctx, d.config.Load().Cluster.Server, member.Name, d.repairer.SeeNode)
}
