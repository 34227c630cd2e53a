// Package inventories stores what nodes say is installed on them, once for all that say the same.
package inventories

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/inventory"
)

// pace is the least time between two inventories of one node, so that none can fill the cluster's store.
const pace = 20 * time.Second

type reconciler struct {
	client client.Client
	live   client.Reader

	mutex sync.Mutex
	// stored holds when each node last added one.
	stored map[string]time.Time
}

// Add registers the reconciler, and the sweep.
func Add(m ctrl.Manager) error {
	r := &reconciler{client: m.GetClient(), live: m.GetAPIReader(), stored: map[string]time.Time{}}
	uploads := predicate.NewPredicateFuncs(func(object client.Object) bool {
		record, ok := object.(*api.KilnNode)
		return ok && record.Status.Packages.Upload != ""
	})
	return errors.Join(
		m.Add(manager.RunnableFunc(r.sweepAlways)),
		ctrl.NewControllerManagedBy(m).Named("inventories").For(&api.KilnNode{}, builder.WithPredicates(uploads)).
			Complete(reconcile.AsReconciler(r.client, r)),
	)
}

// Reconcile leaves the upload in the KilnNode. The agent takes it out once it sees the KilnInventory.
func (r *reconciler) Reconcile(ctx context.Context, record *api.KilnNode) (ctrl.Result, error) {
	status := record.Status.Packages
	if status.Upload == "" {
		return ctrl.Result{}, nil
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if wait := pace - time.Since(r.stored[record.Name]); wait > 0 {
		return ctrl.Result{RequeueAfter: wait}, nil
	}
	// Other nodes will go by the name, so the content must be what that stands for.
	if _, err := inventory.Unpack(status.Upload, status.Inventory); err != nil {
		return ctrl.Result{}, reconcile.TerminalError(err)
	}
	object := &api.KilnInventory{ObjectMeta: metav1.ObjectMeta{Name: status.Inventory}, Data: status.Upload}
	if err := r.client.Create(ctx, object); err == nil {
		r.stored[record.Name] = time.Now()
	} else if client.IgnoreAlreadyExists(err) != nil {
		return ctrl.Result{}, fmt.Errorf("storing the node's inventory: %w", err)
	}
	return ctrl.Result{}, nil
}
