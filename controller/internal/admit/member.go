package admit

import (
	"context"
	"fmt"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	bootstrap "k8s.io/cluster-bootstrap/token/api"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// prove completes a claim with the member that made it.
func (r *reconciler) prove(ctx context.Context, csr *certificatesv1.CertificateSigningRequest, members api.Members, c *claim) error {
	var published corev1.ConfigMap
	if err := r.live.Get(ctx, client.ObjectKey{Namespace: metav1.NamespacePublic, Name: bootstrap.ConfigMapClusterInfo},
		&published); err != nil {
		return fmt.Errorf("reading kube-public/cluster-info: %w", err)
	}
	info, err := cluster.ParseInfo(&published)
	if err != nil {
		return fmt.Errorf("kube-public/cluster-info: %w", err)
	}
	request := identity.Request{Node: c.node, Key: c.publicKey, Members: members}
	for _, ca := range info.CAs {
		request.Cluster = append(request.Cluster, cluster.Pin(ca))
	}
	machine, err := r.clouds.Check(ctx, csr.Annotations[proof.Annotation], request)
	c.instance, c.vmID, c.names = machine.ID, machine.VMID, machine.Names
	return err
}

// byInstance is the index of KilnNodes that Add makes.
const byInstance = "spec.identity.instance"

func instanceOf(object client.Object) []string {
	if record, ok := object.(*api.KilnNode); ok && record.Spec.Identity.Instance != "" {
		return []string{record.Spec.Identity.Instance}
	}
	return nil
}

// otherName returns the name under which a proven machine was admitted before, if that is not the one it asks for.
func (r *reconciler) otherName(ctx context.Context, c claim) (string, error) {
	// The cache knows a name that the cloud has changed since, but may not know one that was bound a moment ago.
	var known api.KilnNodeList
	if err := r.client.List(ctx, &known, client.MatchingFields{byInstance: c.instance}); err != nil {
		return "", fmt.Errorf("listing the KilnNodes of %s: %w", c.instance, err)
	}
	names := sets.New(c.names...)
	for _, record := range known.Items {
		names.Insert(record.Name)
	}
	for _, name := range sets.List(names.Delete(c.node)) {
		record, err := find[api.KilnNode](ctx, r.live, "", name)
		if err != nil {
			return "", err
		}
		if record != nil && record.Spec.Identity.Instance == c.instance && record.Spec.Identity.VMID == c.vmID {
			return name, nil
		}
	}
	return "", nil
}

// postpone leaves a request pending while a cloud gives no answer, and says so on its pool.
func (r *reconciler) postpone(ctx context.Context, pool *api.KilnPool, node string, err error) (ctrl.Result, error) {
	ctrl.LoggerFrom(ctx).Info("cannot check "+node+" yet", "cause", err.Error())
	r.events.Eventf(pool, nil, corev1.EventTypeWarning, "CloudUnavailable", "Admit",
		"cannot check %s yet: %.600s; if that lasts, check the controller's cloud credentials and network", node, err.Error())
	r.postponed.WithLabelValues(pool.Name).Inc()
	return ctrl.Result{RequeueAfter: recheck}, nil
}
