package rollouts

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

// startsControlPlane reports whether a plan would take a control-plane node further into an update.
func startsControlPlane(in rollout.Input, plan rollout.Plan) bool {
	return slices.ContainsFunc(in.Nodes, func(n rollout.Node) bool {
		if n.Node == nil || !cluster.ControlPlane(n.Node) {
			return false
		}
		return plan.Specs[n.Record.Name].Update != nil || slices.Contains(plan.Evict, n.Record.Name)
	})
}

// otherControlPlane describes the control-plane nodes outside a pool. It reads the slots past the cache, since another pool may
// have given one out a moment ago.
func (r *reconciler) otherControlPlane(ctx context.Context, pool string) (found rollout.ControlPlane, err error) {
	var all api.KilnPoolList
	if err := r.live.List(ctx, &all); err != nil {
		return found, fmt.Errorf("listing the pools: %w", err)
	}
	inSlot := map[string]bool{}
	for _, other := range all.Items {
		if other.Status.Rollout != nil {
			for _, slot := range other.Status.Rollout.Slots {
				inSlot[slot.Node] = true
			}
		}
	}
	var nodes corev1.NodeList
	if err := r.client.List(ctx, &nodes, client.HasLabels{api.ControlPlaneLabel}, client.UnsafeDisableDeepCopy); err != nil {
		return found, fmt.Errorf("listing the control-plane nodes: %w", err)
	}
	for i := range nodes.Items {
		node := &nodes.Items[i]
		var record api.KilnNode
		if err := r.client.Get(ctx, client.ObjectKeyFromObject(node), &record,
			client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return found, fmt.Errorf("reading KilnNode %s: %w", node.Name, err)
		}
		switch {
		case record.Spec.Pool == pool:
		// A deleted pool has no slots, and its nodes still finish what they have begun.
		case inSlot[node.Name] || record.Spec.Update != nil:
			found.Updating = max(found.Updating, node.Name)
		case rollout.IsDown(node):
			found.Down = max(found.Down, node.Name)
		}
	}
	return found, nil
}
