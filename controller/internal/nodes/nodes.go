// Package nodes keeps each Node's labels, taints and cordon as its pool, its report and its rollout ask.
package nodes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// ByPool is the index of KilnNodes that Add makes.
const ByPool = "spec.pool"

type reconciler struct {
	client client.Client
	// live reads past the cache.
	live   client.Reader
	events events.EventRecorder
}

var errStale = errors.New("the cached KilnNode is out of date")

// Add registers the reconcilers.
func Add(ctx context.Context, manager ctrl.Manager) error {
	r := &reconciler{client: manager.GetClient(), live: manager.GetAPIReader(), events: manager.GetEventRecorder("nodekiln-controller")}
	return errors.Join(
		manager.GetFieldIndexer().IndexField(ctx, &api.KilnNode{}, ByPool, IndexByPool),
		ctrl.NewControllerManagedBy(manager).Named("nodes").For(&api.KilnNode{}).
			Watches(&corev1.Node{}, &handler.EnqueueRequestForObject{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: marksChanged})).
			Watches(&api.KilnPool{}, handler.EnqueueRequestsFromMapFunc(r.members),
				builder.WithPredicates(predicate.GenerationChangedPredicate{})).
			WithOptions(controller.Options{MaxConcurrentReconciles: 16}).Complete(reconcile.AsReconciler(r.client, r)),
		ctrl.NewControllerManagedBy(manager).Named("newlabels").
			For(&api.KilnPool{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
			Complete(reconcile.AsReconciler(r.client, announcer{client: r.client, now: time.Now})),
	)
}

// IndexByPool gives a KilnNode's key in ByPool.
func IndexByPool(object client.Object) []string {
	if record, ok := object.(*api.KilnNode); ok {
		return []string{record.Spec.Pool}
	}
	return nil
}

func marksChanged(e event.UpdateEvent) bool {
	before, okBefore := e.ObjectOld.(*corev1.Node)
	after, okAfter := e.ObjectNew.(*corev1.Node)
	return !okBefore || !okAfter || !sameMarks(before, after)
}

func sameMarks(a, b *corev1.Node) bool {
	return equality.Semantic.DeepEqual(a.Labels, b.Labels) && equality.Semantic.DeepEqual(a.Spec.Taints, b.Spec.Taints) &&
		maps.Equal(a.Annotations, b.Annotations) && a.Spec.Unschedulable == b.Spec.Unschedulable
}

func (r *reconciler) members(ctx context.Context, pool client.Object) []ctrl.Request {
	var records api.KilnNodeList
	if err := r.client.List(ctx, &records, client.MatchingFields{ByPool: pool.GetName()}, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "listing a pool's KilnNodes", "pool", pool.GetName())
	}
	requests := make([]ctrl.Request, len(records.Items))
	for i := range records.Items {
		requests[i].Name = records.Items[i].Name
	}
	return requests
}

// isLeftAlone also holds while an agent may yet refuse to adopt its machine, which must then leave no trace.
func isLeftAlone(record *api.KilnNode) bool {
	return record.Spec.Released || record.Spec.Adopted && record.Status.Set == ""
}

func (r *reconciler) Reconcile(ctx context.Context, record *api.KilnNode) (ctrl.Result, error) {
	if isLeftAlone(record) {
		return ctrl.Result{}, nil
	}
	var (
		node corev1.Node
		pool api.KilnPool
	)
	if err := r.client.Get(ctx, client.ObjectKey{Name: record.Name}, &node); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	} else if !cluster.Binds(record, node.UID) {
		return ctrl.Result{}, nil
	}
	// A pool that is gone or invalid changes no label or taint: to lose a taint by mistake would let any pod in.
	p := plan{labels: node.Labels, taints: node.Spec.Taints, spec: *record.Spec.DeepCopy()}
	if err := r.client.Get(ctx, client.ObjectKey{Name: record.Spec.Pool}, &pool,
		client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, fmt.Errorf("reading the pool: %w", err)
	} else if err == nil && len(pool.Validate()) == 0 {
		p = makePlan(&pool, record, &node)
	}
	p.planHolds(&node)
	if err := r.apply(ctx, p, record, &node); apierrors.IsConflict(err) || errors.Is(err, errStale) {
		return ctrl.Result{RequeueAfter: 200 * time.Millisecond}, nil
	} else if err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if len(p.notes) > 0 {
		r.events.Eventf(&node, nil, corev1.EventTypeWarning, "NotApplied", "Label", "%.1000s", strings.Join(p.notes, "; "))
	}
	return ctrl.Result{}, nil
}

// apply claims keys before it sets them and releases keys after it removes
// them, so a crash between two writes leaves nothing on the Node unowned.
func (r *reconciler) apply(ctx context.Context, p plan, record *api.KilnNode, node *corev1.Node) error {
	claimed := *record.Spec.DeepCopy()
	claimed.Owned.Labels = union(claimed.Owned.Labels, p.spec.Owned.Labels)
	claimed.Owned.Taints = union(claimed.Owned.Taints, p.spec.Owned.Taints)
	claimed.Owned.Cordon = claimed.Owned.Cordon || p.spec.Owned.Cordon
	for _, taint := range p.spec.RegisteredTaints {
		if !slices.Contains(claimed.RegisteredTaints, taint) {
			claimed.RegisteredTaints = append(claimed.RegisteredTaints, taint)
		}
	}
	next := node.DeepCopy()
	next.Labels, next.Spec.Taints, next.Annotations, next.Spec.Unschedulable = p.labels, p.taints, p.annotations, p.cordoned
	// An old record beside a new Node makes our own cordon look like another's. A claim has a precondition; without one, ask.
	if equality.Semantic.DeepEqual(record.Spec, claimed) && !isRoutine(node, next, record.Spec.Owned) {
		if err := r.requireCurrent(ctx, record); err != nil {
			return err
		}
	}
	if err := r.record(ctx, record, claimed); err != nil {
		return err
	}
	// Before a release even an empty patch is sent: its precondition proves that the cached Node is current.
	if !sameMarks(node, next) || !equality.Semantic.DeepEqual(claimed, p.spec) {
		if err := r.client.Patch(ctx, next, client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{})); err != nil {
			return fmt.Errorf("patching the Node: %w", err)
		}
	}
	return r.record(ctx, record, p.spec)
}

// isRoutine holds for the changes that reach a whole pool, and for which an old record does no harm: a label's new value, a label
// that the pool claims, and the hold for the autoscaler.
func isRoutine(was, next *corev1.Node, owned api.Owned) bool {
	for key := range was.Labels {
		if _, stays := next.Labels[key]; !stays {
			return false
		}
	}
	for _, key := range owned.Labels {
		if _, isSet := was.Labels[key]; !isSet {
			return false
		}
	}
	rest := func(node corev1.Node) *corev1.Node {
		node.Labels, node.Annotations = nil, maps.Clone(node.Annotations)
		delete(node.Annotations, cluster.ScaleDownKey)
		delete(node.Annotations, cluster.ScaleDownMark)
		return &node
	}
	return sameMarks(rest(*was), rest(*next))
}

func (r *reconciler) requireCurrent(ctx context.Context, record *api.KilnNode) error {
	var current api.KilnNode
	if err := r.live.Get(ctx, client.ObjectKeyFromObject(record), &current); err != nil {
		return fmt.Errorf("reading the KilnNode: %w", err)
	}
	if !equality.Semantic.DeepEqual(current.Spec, record.Spec) {
		return errStale
	}
	return nil
}

func (r *reconciler) record(ctx context.Context, record *api.KilnNode, spec api.KilnNodeSpec) error {
	if equality.Semantic.DeepEqual(record.Spec, spec) {
		return nil
	}
	record.Spec = *spec.DeepCopy()
	if err := r.client.Update(ctx, record); err != nil {
		return fmt.Errorf("recording what is owned: %w", err)
	}
	return nil
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
