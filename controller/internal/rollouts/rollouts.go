// Package rollouts gives each pool to the planner, and carries out its plan.
package rollouts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/nodes"
	"github.com/nodekiln/nodekiln/controller/internal/owner"
	"github.com/nodekiln/nodekiln/controller/internal/pools"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

// writers bounds the requests that one pool has in flight.
const writers = 16

type reconciler struct {
	client  client.Client
	live    client.Reader
	events  events.EventRecorder
	gauges  gauges
	drainer *drainer
	server  *serverVersion
	// controlPlane is held from a look at the other pools' slots until a slot for such a node is stored.
	controlPlane sync.Mutex
}

// Add registers the reconciler. It needs the indexes of packages nodes and pools.
func Add(manager ctrl.Manager) error {
	versions, err := discovery.NewDiscoveryClientForConfigAndClient(manager.GetConfig(), manager.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("making a client for the server's version: %w", err)
	}
	owners := owner.Finder{Local: manager.GetClient(), ManagementConfig: owner.ManagementConfig}
	r := &reconciler{
		client: manager.GetClient(), live: manager.GetAPIReader(),
		events: manager.GetEventRecorder("nodekiln-controller"), server: &serverVersion{source: versions},
		drainer: &drainer{client: manager.GetClient(), live: manager.GetAPIReader(), owners: owners, looks: map[string]map[string]*look{}},
	}
	if r.gauges, err = newGauges(metrics.Registry); err != nil {
		return err
	}
	// What an operator changes is acted on at once.
	steered := predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{})
	return ctrl.NewControllerManagedBy(manager).Named("rollouts").For(&api.KilnPool{}, builder.WithPredicates(steered)).
		Watches(&api.KilnPool{}, r.toPool()).Watches(&api.KilnNode{}, r.toPool()).Watches(&corev1.Node{}, r.toPool()).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4}).Complete(r)
}

func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	in, err := r.observe(ctx, request.Name)
	if err != nil {
		return ctrl.Result{}, err
	}
	looks := r.drainer.look(ctx, request.Name, in)
	in.Displaced = r.drainer.displaced(ctx, in.Pool)
	plan, err := r.decide(ctx, request.Name, in)
	if err == nil {
		err = r.writeSpecs(ctx, in.Nodes, plan)
		r.drainer.evict(ctx, looks, plan.Evict)
		remove(ctx, looks, plan.Remove)
	}
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return ctrl.Result{RequeueAfter: r.batchDelay(ctx, request.Name)}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	// A control plane's upgrade sends no event, and may lift a refusal.
	if plan.Status.Nodes[string(rollout.Refused)] > 0 {
		plan.Recheck = min(cmp.Or(plan.Recheck, time.Minute), time.Minute)
	}
	return ctrl.Result{RequeueAfter: plan.Recheck}, nil
}

// decide plans a pass, and stores the pool's status.
func (r *reconciler) decide(ctx context.Context, name string, in rollout.Input) (plan rollout.Plan, err error) {
	plan = rollout.Make(in)
	if startsControlPlane(in, plan) {
		r.controlPlane.Lock()
		defer r.controlPlane.Unlock()
		if in.ControlPlane, err = r.otherControlPlane(ctx, name); err != nil {
			return plan, err
		}
		plan = rollout.Make(in)
	}
	r.gauges.set(name, in, plan)
	if in.Pool == nil {
		return plan, nil
	}
	return plan, r.writeStatus(ctx, in.Pool, plan)
}

// observe shares its objects with the cache, so they must not be changed.
func (r *reconciler) observe(ctx context.Context, name string) (rollout.Input, error) {
	in := rollout.Input{Pool: &api.KilnPool{}, Now: time.Now()}
	err := r.client.Get(ctx, client.ObjectKey{Name: name}, in.Pool)
	if client.IgnoreNotFound(err) != nil {
		return in, fmt.Errorf("reading the pool: %w", err)
	} else if err != nil || in.Pool.DeletionTimestamp != nil || len(in.Pool.Validate()) > 0 {
		in.Pool = nil
	}
	var records api.KilnNodeList
	if err := r.client.List(ctx, &records, client.MatchingFields{nodes.ByPool: name}, client.UnsafeDisableDeepCopy); err != nil {
		return in, fmt.Errorf("listing the pool's KilnNodes: %w", err)
	}
	var labelled corev1.NodeList
	if err := r.client.List(ctx, &labelled, client.MatchingFields{pools.ByLabel: name}, client.UnsafeDisableDeepCopy); err != nil {
		return in, fmt.Errorf("listing the pool's Nodes: %w", err)
	}
	listed := make(map[string]*corev1.Node, len(labelled.Items))
	for i := range labelled.Items {
		listed[labelled.Items[i].Name] = &labelled.Items[i]
	}
	in.Nodes = make([]rollout.Node, len(records.Items))
	recorded := make(map[string]bool, len(records.Items))
	for i := range records.Items {
		record := &records.Items[i]
		node, err := r.nodeOf(ctx, record, listed[record.Name])
		if err != nil {
			return in, err
		}
		in.Nodes[i], recorded[record.Name] = rollout.Node{Record: record, Node: node}, !record.Spec.Released
	}
	for i := range labelled.Items {
		if !recorded[labelled.Items[i].Name] {
			in.Unmanaged = append(in.Unmanaged, &labelled.Items[i])
		}
	}
	in.Server, err = r.server.get()
	return in, err
}

// nodeOf returns nil if the record has no Node. listed is nil for one that lacks the pool's label.
func (r *reconciler) nodeOf(ctx context.Context, record *api.KilnNode, listed *corev1.Node) (node *corev1.Node, err error) {
	if node = listed; node == nil {
		node = &corev1.Node{}
		err = r.client.Get(ctx, client.ObjectKey{Name: record.Name}, node, client.UnsafeDisableDeepCopy)
	}
	if client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading Node %s: %w", record.Name, err)
	}
	if err != nil || !cluster.Binds(record, node.UID) {
		node = nil
	}
	return node, nil
}

func (r *reconciler) writeStatus(ctx context.Context, pool *api.KilnPool, plan rollout.Plan) error {
	next := pool.DeepCopy()
	next.Status.Rollout = &plan.Status
	for _, condition := range plan.Conditions {
		condition.ObservedGeneration = pool.Generation
		meta.SetStatusCondition(&next.Status.Conditions, condition)
	}
	if equality.Semantic.DeepEqual(next.Status, pool.Status) {
		return nil
	}
	next = next.DeepCopy() // the reply is decoded into it, and the plan is still in use
	if err := r.client.Status().Update(ctx, next); err != nil {
		return fmt.Errorf("writing the pool's status: %w", err)
	}
	r.announcePool(pool, next)
	return nil
}

func (r *reconciler) writeSpecs(ctx context.Context, all []rollout.Node, plan rollout.Plan) error {
	var group errgroup.Group
	group.SetLimit(writers)
	failures := make([]error, len(all))
	for i, n := range all {
		if spec, changed := plan.Specs[n.Record.Name]; changed {
			group.Go(func() error {
				next := n.Record.DeepCopy()
				next.Spec = *spec.DeepCopy()
				// After a conflict, the newer KilnNode arrives through the watch.
				if err := r.client.Update(ctx, next); err == nil {
					r.announceNode(n, spec)
				} else if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
					failures[i] = fmt.Errorf("writing KilnNode %s: %w", next.Name, err)
				}
				return nil
			})
		}
	}
	return errors.Join(group.Wait(), cmp.Or(failures...))
}
