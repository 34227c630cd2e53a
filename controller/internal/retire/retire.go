// Package retire removes what the cluster still has of machines that are gone.
package retire

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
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
)

const (
	// listingLag is how long after an admission EC2's silence about an instance means nothing.
	listingLag = 10 * time.Minute
	// A machine that has just gone quiet is likely on its way out. One that stays so is likely stopped.
	soonest, latest = 15 * time.Second, 10 * time.Minute
)

type reconciler struct {
	client client.Client
	clouds identity.Clouds
}

// Add registers the reconciler. While a node heartbeats, its cloud is never asked.
func Add(manager ctrl.Manager, clouds identity.Clouds) error {
	r := &reconciler{manager.GetClient(), clouds}
	changed := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return !quietSince(e.ObjectOld).Equal(quietSince(e.ObjectNew))
	}}
	return ctrl.NewControllerManagedBy(manager).Named("retire").For(&api.KilnNode{},
		builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&corev1.Node{}, &handler.EnqueueRequestForObject{}, builder.WithPredicates(changed)).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4}).Complete(reconcile.AsReconciler(r.client, r))
}

// quietSince is zero while a Node heartbeats.
func quietSince(object client.Object) time.Time {
	if node, ok := object.(*corev1.Node); ok {
		for _, c := range node.Status.Conditions {
			if c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown {
				return c.LastTransitionTime.Time
			}
		}
	}
	return time.Time{}
}

func (r *reconciler) Reconcile(ctx context.Context, record *api.KilnNode) (ctrl.Result, error) {
	id := record.Spec.Identity
	var node corev1.Node
	if err := r.client.Get(ctx, client.ObjectKey{Name: record.Name}, &node); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, fmt.Errorf("reading the Node: %w", err)
	}
	if id.Instance == "" {
		return r.expire(ctx, record, node.UID != "")
	}
	since := quietSince(&node)
	switch {
	case node.UID == "" && record.Status.Set == "" && time.Since(id.Admitted.Time) < time.Minute:
		return ctrl.Result{RequeueAfter: time.Minute}, nil // it is joining
	case node.UID == "":
		// Whoever deleted it is likely ending the machine, whose address the next one may get.
		since = time.Now().Add(-4 * time.Minute)
	case since.IsZero():
		return ctrl.Result{}, nil
	}
	_, err := r.clouds.Find(ctx, id)
	if errors.Is(err, identity.ErrGone) || errors.Is(err, identity.ErrUnlisted) && time.Since(id.Admitted.Time) > listingLag {
		return ctrl.Result{}, r.remove(ctx, record, &node)
	} else if err != nil {
		ctrl.LoggerFrom(ctx).Info("cannot tell whether the instance is gone", "cause", err.Error())
	}
	return ctrl.Result{RequeueAfter: wait.Jitter(min(max(time.Since(since)/4, soonest), latest), 0.25)}, nil
}

// remove takes the Node first: without its KilnNode, it would bar the next machine that gets its name.
func (r *reconciler) remove(ctx context.Context, record *api.KilnNode, node *corev1.Node) error {
	for _, object := range []client.Object{node, record} {
		if uid, version := object.GetUID(), object.GetResourceVersion(); uid != "" {
			if err := r.client.Delete(ctx, object,
				client.Preconditions{UID: &uid, ResourceVersion: &version}); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("removing what is left of %s: %w", record.Spec.Identity.Instance, err)
			}
		}
	}
	ctrl.LoggerFrom(ctx).Info("removed the node, since " + record.Spec.Identity.Instance + " is gone")
	return nil
}
