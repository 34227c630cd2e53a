// Package pools keeps the status of each KilnPool.
package pools

import (
	"context"
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// ByLabel is the index of Nodes that Add makes, by their pool's label.
const ByLabel = "pool"

type reconciler struct {
	client client.Client
	nodes  *prometheus.GaugeVec
}

// Add registers the reconciler.
func Add(ctx context.Context, manager ctrl.Manager) error {
	r := &reconciler{client: manager.GetClient(), nodes: newGauge()}
	toPool := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, node client.Object) []ctrl.Request {
		if poolOf(node) == "" {
			return nil
		}
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: poolOf(node)}}}
	})
	counted := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return poolOf(e.ObjectOld) != poolOf(e.ObjectNew) || isReady(e.ObjectOld) != isReady(e.ObjectNew)
	}}
	return errors.Join(
		metrics.Registry.Register(r.nodes),
		manager.GetFieldIndexer().IndexField(ctx, &corev1.Node{}, ByLabel, IndexByLabel),
		ctrl.NewControllerManagedBy(manager).Named("pools").For(&api.KilnPool{}).Watches(&corev1.Node{}, toPool,
			builder.WithPredicates(counted)).Complete(r),
	)
}

func newGauge() *prometheus.GaugeVec {
	options := prometheus.GaugeOpts{Name: "nodekiln_pool_nodes", Help: "Registered Nodes of a pool, by their Ready condition."}
	return prometheus.NewGaugeVec(options, []string{"pool", "ready"})
}

// IndexByLabel gives a Node's key in ByLabel.
func IndexByLabel(node client.Object) []string { return []string{poolOf(node)} }

func poolOf(node client.Object) string { return node.GetLabels()[api.PoolLabel] }

func isReady(object client.Object) bool {
	node, ok := object.(*corev1.Node)
	return ok && cluster.Ready(node)
}

func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var pool api.KilnPool
	if err := r.client.Get(ctx, request.NamespacedName, &pool); err != nil {
		r.nodes.DeletePartialMatch(prometheus.Labels{"pool": request.Name})
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	var nodes corev1.NodeList
	if err := r.client.List(ctx, &nodes, client.MatchingFields{ByLabel: pool.Name}, client.UnsafeDisableDeepCopy); err != nil {
		return ctrl.Result{}, fmt.Errorf("listing the pool's Nodes: %w", err)
	}
	status := *pool.Status.DeepCopy()
	status.Nodes, status.ReadyNodes = 0, 0
	for i := range nodes.Items {
		status.Nodes++
		if cluster.Ready(&nodes.Items[i]) {
			status.ReadyNodes++
		}
	}
	r.nodes.WithLabelValues(pool.Name, "true").Set(float64(status.ReadyNodes))
	r.nodes.WithLabelValues(pool.Name, "false").Set(float64(status.Nodes - status.ReadyNodes))
	condition := ready(&pool)
	condition.ObservedGeneration = pool.Generation
	meta.SetStatusCondition(&status.Conditions, condition)
	meta.RemoveStatusCondition(&status.Conditions, "Unsupported") // 0.1.0 has stored it in every pool
	if equality.Semantic.DeepEqual(status, pool.Status) {
		return ctrl.Result{}, nil
	}
	pool.Status = status
	// After a conflict, the newer pool arrives through the watch.
	if err := r.client.Status().Update(ctx, &pool); err != nil && !apierrors.IsConflict(err) {
		return ctrl.Result{}, fmt.Errorf("writing the pool's status: %w", err)
	}
	return ctrl.Result{}, nil
}
