// Package admit approves or denies the certificate requests that pool tokens and proven nodes make.
package admit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/keymutex"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/controller/internal/pools"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

const recheck = 10 * time.Second

type reconciler struct {
	client client.Client
	// live bypasses the cache: a name must not be given away on stale knowledge.
	live   client.Reader
	clouds identity.Clouds
	events events.EventRecorder
	// machines lets one request of each instance through at a time.
	machines keymutex.KeyMutex

	decisions, postponed *prometheus.CounterVec
}

func newReconciler(cached client.Client, live client.Reader, clouds identity.Clouds, recorder events.EventRecorder) *reconciler {
	return &reconciler{
		client: cached, live: live, clouds: clouds, events: recorder, machines: keymutex.NewHashed(64),
		decisions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "nodekiln_admissions_total", Help: "Requests to join that were decided.",
		}, []string{"pool", "decision"}),
		postponed: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "nodekiln_cloud_errors_total", Help: "Times that a request waited for a cloud.",
		}, []string{"pool"}),
	}
}

// Add registers the reconciler.
func Add(ctx context.Context, manager ctrl.Manager, clouds identity.Clouds) error {
	r := newReconciler(manager.GetClient(), manager.GetAPIReader(), clouds, manager.GetEventRecorder("nodekiln-controller"))
	return errors.Join(
		manager.GetFieldIndexer().IndexField(ctx, &api.KilnNode{}, byInstance, instanceOf),
		metrics.Registry.Register(r.decisions), metrics.Registry.Register(r.postponed),
		ctrl.NewControllerManagedBy(manager).Named("admit").For(&certificatesv1.CertificateSigningRequest{}).
			WithOptions(controller.Options{MaxConcurrentReconciles: 16}).Complete(reconcile.AsReconciler(r.client, r)),
	)
}

func (r *reconciler) Reconcile(ctx context.Context, csr *certificatesv1.CertificateSigningRequest) (ctrl.Result, error) {
	if csr.Spec.SignerName == certificatesv1.KubeletServingSignerName {
		return r.reconcileServing(ctx, csr)
	}
	name, ours := poolOf(csr)
	if !ours {
		return ctrl.Result{}, nil
	}
	c, err := parse(csr.Spec, name)
	if err != nil {
		return r.deny(ctx, csr, name, &identity.Refusal{Message: err.Error()})
	}
	// A pool may yet be created or mended, so its requests wait.
	pool, err := find[api.KilnPool](ctx, r.client, "", name)
	if err != nil {
		return ctrl.Result{}, err
	} else if pool == nil || pools.WhyClosed(pool) != nil {
		return ctrl.Result{RequeueAfter: recheck}, nil
	}
	var reason string
	if pool.Spec.Members != nil {
		err := r.prove(ctx, csr, *pool.Spec.Members, &c)
		if refusal, ok := errors.AsType[*identity.Refusal](err); ok {
			return r.deny(ctx, csr, name, refusal)
		} else if err != nil {
			return r.postpone(ctx, pool, c.node, err)
		}
		reason = proof.Proven

		r.machines.LockKey(c.instance)
		defer r.machines.UnlockKey(c.instance) //nolint:errcheck // it is always nil
		if other, err := r.otherName(ctx, c); err != nil {
			return ctrl.Result{}, err
		} else if other != "" {
			message := fmt.Sprintf("%s has joined as %s, and gets no second name; use that one, or delete its Node and KilnNode",
				c.instance, other)
			return r.deny(ctx, csr, name, &identity.Refusal{Message: message})
		}
	}
	h, err := r.holderOf(ctx, c.node)
	if err != nil {
		return ctrl.Result{}, err
	}
	switch v := decideName(c, h, time.Now()); {
	case v.deny != "":
		// The name of a proven machine is its own, so whatever holds that is likely on its way out.
		return r.deny(ctx, csr, name, &identity.Refusal{Message: v.deny, Again: c.instance != ""})
	case v.wait > 0:
		return ctrl.Result{RequeueAfter: min(v.wait, recheck)}, nil
	}
	if err := r.bind(ctx, c, h.record); err != nil {
		return ctrl.Result{}, fmt.Errorf("binding %s to pool %s: %w", c.node, name, err)
	}
	if err := r.taintAgain(ctx, h); err != nil {
		return ctrl.Result{}, fmt.Errorf("giving %s its startup taint again: %w", c.node, err)
	}
	return ctrl.Result{}, r.decide(ctx, csr, name, certificatesv1.CertificateApproved, reason, "admitted "+c.node+" to pool "+name)
}

func (r *reconciler) holderOf(ctx context.Context, name string) (nameHolder, error) {
	record, errRecord := find[api.KilnNode](ctx, r.live, "", name)
	node, errNode := find[corev1.Node](ctx, r.live, "", name)
	lease, errLease := find[coordinationv1.Lease](ctx, r.live, corev1.NamespaceNodeLease, name)
	return nameHolder{record, node, lease}, errors.Join(errRecord, errNode, errLease)
}

func find[T any, P interface {
	*T
	client.Object
}](ctx context.Context, from client.Reader, namespace, name string) (P, error) {
	object := P(new(T))
	err := from.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading %T %s: %w", object, name, err)
	}
	return object, nil
}

// bind writes with preconditions, so of two requests for one name only one gets through.
func (r *reconciler) bind(ctx context.Context, c claim, record *api.KilnNode) error {
	admitted := api.Identity{Key: c.key, Instance: c.instance, VMID: c.vmID, Admitted: metav1.Now()}
	if record == nil {
		return r.client.Create(ctx,
			&api.KilnNode{ObjectMeta: metav1.ObjectMeta{Name: c.node}, Spec: api.KilnNodeSpec{Pool: c.pool, Identity: admitted}})
	}
	if record.Spec.Identity.Key == c.key && record.Spec.Identity.Instance == c.instance {
		return nil
	}
	// The report of the name's former machine says nothing about this one.
	record.Status = api.KilnNodeStatus{}
	if err := r.client.Status().Update(ctx, record); err != nil {
		return err
	}
	record.Spec.AbsentSince = nil
	record.Spec.Identity, record.Spec.Adopted, record.Spec.Enrolled, record.Spec.Released = admitted, false, false, false
	rollout.Release(&record.Spec)
	return r.client.Update(ctx, record)
}

// taintAgain keeps pods off a reinstalled machine until it has its pins. A kubelet sets taints only on a Node that it creates.
func (r *reconciler) taintAgain(ctx context.Context, h nameHolder) error {
	if h.node == nil || h.record.Status.Set != "" || cluster.Starting(h.node) {
		return nil
	}
	tainted := h.node.DeepCopy()
	tainted.Spec.Taints = append(tainted.Spec.Taints, corev1.Taint{Key: api.StartingTaint, Effect: corev1.TaintEffectNoSchedule})
	return client.IgnoreNotFound(r.client.Patch(ctx, tainted, client.MergeFromWithOptions(h.node, client.MergeFromWithOptimisticLock{})))
}

func (r *reconciler) deny(
	ctx context.Context, csr *certificatesv1.CertificateSigningRequest, pool string, refusal *identity.Refusal,
) (ctrl.Result, error) {
	var reason string
	if refusal.Again {
		reason = proof.AskAgain
	}
	return ctrl.Result{}, r.decide(ctx, csr, pool, certificatesv1.CertificateDenied, reason, refusal.Message)
}

func (r *reconciler) decide(
	ctx context.Context, csr *certificatesv1.CertificateSigningRequest, pool string, decision certificatesv1.RequestConditionType, reason,
	message string,
) error {
	csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{
		Type: decision, Status: corev1.ConditionTrue, Reason: cmp.Or(reason, "Nodekiln"+string(decision)), Message: message,
	}}
	if err := r.client.SubResource("approval").Update(ctx, csr); err != nil {
		return fmt.Errorf("recording the decision: %w", err)
	}
	if csr.Spec.SignerName != certificatesv1.KubeletServingSignerName {
		r.decisions.WithLabelValues(pool, string(decision)).Inc()
	}
	ctrl.LoggerFrom(ctx).Info(message, "decision", decision)
	return nil
}
