package rollouts

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/nodekiln/nodekiln/api"
)

// Each pass reads all of a pool's nodes. So their changes pile up for longer in a large pool, which keeps the cost of a rollout linear.
const (
	leastGather   = 250 * time.Millisecond
	gatherPerNode = 500 * time.Microsecond
)

func (r *reconciler) batchDelay(ctx context.Context, name string) time.Duration {
	var pool api.KilnPool
	_ = r.client.Get(ctx, client.ObjectKey{Name: name}, &pool, client.UnsafeDisableDeepCopy) // one that is gone has no nodes
	return max(leastGather, time.Duration(pool.Status.Nodes)*gatherPerNode)
}

type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]

// toPool queues a pool, or the pool of a KilnNode or of a Node, once changes have piled up.
func (r *reconciler) toPool() handler.Funcs {
	add := func(ctx context.Context, object client.Object, q queue) {
		for _, name := range r.poolsOf(ctx, object) {
			q.AddAfter(ctrl.Request{NamespacedName: client.ObjectKey{Name: name}}, r.batchDelay(ctx, name))
		}
	}
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) { add(ctx, e.Object, q) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) { add(ctx, e.Object, q) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) {
			if !isHeartbeat(e) {
				add(ctx, e.ObjectNew, q)
			}
			if e.ObjectOld.GetLabels()[api.PoolLabel] != e.ObjectNew.GetLabels()[api.PoolLabel] {
				add(ctx, e.ObjectOld, q)
			}
		},
	}
}

func (r *reconciler) poolsOf(ctx context.Context, object client.Object) (names []string) {
	switch o := object.(type) {
	case *api.KilnPool:
		return []string{o.Name}
	case *api.KilnNode:
		return []string{o.Spec.Pool}
	}
	if labelled := object.GetLabels()[api.PoolLabel]; labelled != "" {
		names = append(names, labelled)
	}
	var record api.KilnNode
	if r.client.Get(ctx, client.ObjectKeyFromObject(object), &record, client.UnsafeDisableDeepCopy) == nil {
		names = append(names, record.Spec.Pool)
	}
	return slices.Compact(names)
}

// isHeartbeat reports whether a Node changed in nothing that the planner reads.
func isHeartbeat(e event.UpdateEvent) bool {
	a, okOld := e.ObjectOld.(*corev1.Node)
	b, okNew := e.ObjectNew.(*corev1.Node)
	return okOld && okNew && a.UID == b.UID && a.Status.NodeInfo == b.Status.NodeInfo && a.DeletionTimestamp.Equal(b.DeletionTimestamp) &&
		equality.Semantic.DeepEqual(a.Labels, b.Labels) && equality.Semantic.DeepEqual(a.Spec, b.Spec) &&
		slices.EqualFunc(a.Status.Conditions, b.Status.Conditions, func(x, y corev1.NodeCondition) bool {
			return x.Type == y.Type && x.Status == y.Status
		})
}

// serverVersion asks at most once a minute.
type serverVersion struct {
	source discovery.ServerVersionInterface

	mutex   sync.Mutex
	version string
	asked   time.Time
}

func (s *serverVersion) get() (string, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if time.Since(s.asked) >= time.Minute {
		info, err := s.source.ServerVersion()
		if err != nil {
			return "", fmt.Errorf("asking the API server for its version: %w", err)
		}
		s.version, s.asked = info.GitVersion, time.Now()
	}
	return s.version, nil
}
