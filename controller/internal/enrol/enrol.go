// Package enrol gives a KilnNode to each Node that EKS or kubeadm has admitted, and that is a member of a pool.
package enrol

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

const (
	// recheck is how soon a cloud that gave no answer is asked again.
	recheck = 10 * time.Second
	// A refusal that time may lift is reconsidered less and less often.
	soonestRetry, latestRetry = 30 * time.Second, time.Hour
)

type reconciler struct {
	client client.Client
	// live bypasses the cache: a Node must not be enrolled on stale knowledge.
	live   client.Reader
	clouds identity.Clouds
	events events.EventRecorder
	// namespace is the controller's own.
	namespace string
}

// Add registers the reconciler.
func Add(manager ctrl.Manager, clouds identity.Clouds, namespace string) error {
	r := &reconciler{manager.GetClient(), manager.GetAPIReader(), clouds, manager.GetEventRecorder("nodekiln-controller"), namespace}
	changed := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return !maps.Equal(e.ObjectOld.GetAnnotations(), e.ObjectNew.GetAnnotations()) ||
			!maps.Equal(e.ObjectOld.GetLabels(), e.ObjectNew.GetLabels())
	}}
	cameOrWent := predicate.Funcs{UpdateFunc: func(event.UpdateEvent) bool { return false }}
	return ctrl.NewControllerManagedBy(manager).Named("enrol").
		For(&corev1.Node{}, builder.WithPredicates(predicate.NewPredicateFuncs(asks), changed)).
		Watches(&api.KilnNode{}, &handler.EnqueueRequestForObject{}, builder.WithPredicates(cameOrWent)).
		Watches(&api.KilnPool{}, handler.EnqueueRequestsFromMapFunc(r.waiting),
			builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WithOptions(controller.Options{MaxConcurrentReconciles: 16}).Complete(reconcile.AsReconciler(r.client, r))
}

// asks is false for a Node that was released from its pool, which only `nodekiln adopt` brings back.
func asks(node client.Object) bool {
	annotations := node.GetAnnotations()
	return annotations[cluster.EnrolmentKey] != "" && annotations[cluster.ManagedKey] != "false"
}

func (r *reconciler) waiting(ctx context.Context, _ client.Object) (requests []ctrl.Request) {
	var nodes corev1.NodeList
	if err := r.client.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "listing the Nodes that wait for a pool")
	}
	for i := range nodes.Items {
		if node := &nodes.Items[i]; asks(node) && cluster.ReadEnrolment(node.Annotations).State != cluster.EnrolmentDone {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(node)})
		}
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, node *corev1.Node) (ctrl.Result, error) {
	if !asks(node) {
		return ctrl.Result{}, nil
	}
	result, err := r.advance(ctx, node)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return ctrl.Result{RequeueAfter: 200 * time.Millisecond}, nil
	}
	return result, client.IgnoreNotFound(err)
}

func (r *reconciler) advance(ctx context.Context, node *corev1.Node) (ctrl.Result, error) {
	if bound, err := isBound(ctx, r.client, node); err != nil {
		return ctrl.Result{}, err
	} else if bound {
		return ctrl.Result{}, r.answer(ctx, node, cluster.Enrolment{State: cluster.EnrolmentDone})
	}
	pools, err := r.listPools(ctx)
	if err != nil {
		return ctrl.Result{}, err
	}
	e, grounds := cluster.ReadEnrolment(node.Annotations), pools.digest(node)
	if e.State == cluster.EnrolmentRefused && e.Grounds == grounds && (e.Retry.IsZero() || time.Now().Before(e.Retry)) {
		return ctrl.Result{RequeueAfter: max(time.Until(e.Retry), 0)}, nil
	}
	if bound, err := isBound(ctx, r.live, node); bound || err != nil {
		return ctrl.Result{}, err // the KilnNode is on its way through the watch
	}
	taker, err := r.choose(ctx, node, pools, e)
	refusal, isRefused := errors.AsType[*identity.Refusal](err)
	switch {
	case errors.Is(err, errNeedsProof):
		return ctrl.Result{}, r.answer(ctx, node, cluster.Enrolment{State: cluster.EnrolmentProofWanted})
	case isRefused:
		return ctrl.Result{}, r.refuse(ctx, node, refusal, grounds)
	case err != nil:
		return ctrl.Result{RequeueAfter: recheck}, r.postpone(ctx, node, e, err)
	}
	return ctrl.Result{}, r.bind(ctx, node, taker)
}

func isBound(ctx context.Context, from client.Reader, node *corev1.Node) (bool, error) {
	var record api.KilnNode
	if err := from.Get(ctx, client.ObjectKeyFromObject(node), &record); apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("reading the KilnNode: %w", err)
	}
	return cluster.Binds(&record, node.UID), nil
}

// answer has a precondition, so it never overwrites the agent's turn.
func (r *reconciler) answer(ctx context.Context, node *corev1.Node, e cluster.Enrolment) error {
	if node.Annotations[cluster.EnrolmentKey] == e.String() {
		return nil
	}
	next := node.DeepCopy()
	next.Annotations[cluster.EnrolmentKey] = e.String()
	if err := r.client.Patch(ctx, next, client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("answering the Node: %w", err)
	}
	return nil
}

func (r *reconciler) refuse(ctx context.Context, node *corev1.Node, refusal *identity.Refusal, grounds string) error {
	e := cluster.Enrolment{State: cluster.EnrolmentRefused, Message: fmt.Sprintf("%.900s", refusal.Message), Grounds: grounds}
	if refusal.Again {
		wait := min(max(time.Since(node.CreationTimestamp.Time)/2, soonestRetry), latestRetry)
		e.Retry = time.Now().Add(wait).UTC().Truncate(time.Second)
	}
	if err := r.answer(ctx, node, e); err != nil {
		return err
	}
	r.events.Eventf(node, nil, corev1.EventTypeWarning, "NoPool", "Enrol", "no pool takes this Node: %s", e.Message)
	return nil
}

// postpone keeps the proof. It writes only the first error, since each may differ by the id of its request.
func (r *reconciler) postpone(ctx context.Context, node *corev1.Node, e cluster.Enrolment, cause error) error {
	ctrl.LoggerFrom(ctx).Info("cannot check "+node.Name+" yet", "cause", cause.Error())
	if e.Message != "" {
		return nil
	}
	e.Message = fmt.Sprintf("the controller cannot check this machine yet: %.600s; if that lasts, check its cloud credentials and network",
		cause.Error())
	r.events.Eventf(node, nil, corev1.EventTypeWarning, "CloudUnavailable", "Enrol", "%s", e.Message)
	return r.answer(ctx, node, e)
}

// bind replaces what an earlier Node of that name has left.
func (r *reconciler) bind(ctx context.Context, node *corev1.Node, t taker) error {
	// The cached Node may be from before a release, or a label may have gone since.
	var current corev1.Node
	if err := r.live.Get(ctx, client.ObjectKeyFromObject(node), &current); err != nil {
		return fmt.Errorf("reading the Node: %w", err)
	} else if current.UID != node.UID || !asks(&current) || !maps.Equal(current.Labels, node.Labels) {
		return nil // the change is on its way through the watch
	}
	var earlier api.KilnNode
	err := r.live.Get(ctx, client.ObjectKeyFromObject(node), &earlier)
	if err == nil && !cluster.Binds(&earlier, node.UID) {
		err = r.client.Delete(ctx, &earlier, client.Preconditions{UID: &earlier.UID})
	}
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("removing the KilnNode of an earlier Node: %w", err)
	}
	admitted := api.Identity{Key: cluster.KeyOf(node.UID), Instance: t.machine.ID, VMID: t.machine.VMID, Admitted: metav1.Now()}
	if err := r.client.Create(ctx, &api.KilnNode{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name},
		Spec:       api.KilnNodeSpec{Pool: t.pool, Identity: admitted, Adopted: true, Enrolled: true},
	}); err != nil {
		return fmt.Errorf("binding the Node to pool %s: %w", t.pool, err)
	}
	r.events.Eventf(node, nil, corev1.EventTypeNormal, "Enrolled", "Enrol", "pool %s takes this Node", t.pool)
	return nil
}
