package rollouts

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/owner"
	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/internal/rollout/evict"
)

func (l *look) findOwner(ctx context.Context, owners owner.Finder, node *corev1.Node) {
	var err error
	l.owner, err = owners.Find(ctx, node)
	l.result = &rollout.Pods{IsRemoved: l.owner.IsRemoved, OneForOne: l.owner.OneForOne, Obstacle: l.refusal}
	if err != nil {
		l.result.Obstacle = err.Error()
	}
}

// remove acts once on each look.
func remove(ctx context.Context, looks map[string]*look, names []string) {
	for _, name := range names {
		l := looks[name]
		if l.acted {
			continue
		}
		l.acted, l.refusal = true, ""
		if err := l.owner.Remove(ctx); err != nil {
			l.refusal = err.Error()
		}
	}
}

// displaced looks at the workloads of the retired nodes that are gone.
func (d *drainer) displaced(ctx context.Context, pool *api.KilnPool) *rollout.Pods {
	if pool == nil || pool.Status.Rollout == nil || pool.Status.Rollout.Retire == nil {
		return nil
	}
	var workloads []api.Workload
	for _, node := range pool.Status.Rollout.Retire.Leaving {
		if node.Gone != nil {
			workloads = append(workloads, node.Workloads...)
		}
	}
	unready, err := (&evict.Surveyor{Reader: d.live}).Unready(ctx, workloads, nil, true)
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "looking at the workloads of retired nodes")
		return nil
	}
	return &rollout.Pods{Left: len(unready), Obstacle: cmp.Or(unready...)}
}
