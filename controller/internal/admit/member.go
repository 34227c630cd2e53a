package admit

import (
	"context"
	"fmt"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrap "k8s.io/cluster-bootstrap/token/api"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/proof"
)

// prove completes a claim with the member that made it.
func (r *reconciler) prove(ctx context.Context, csr *certificatesv1.CertificateSigningRequest, members api.Members, c *claim) error {
	var published corev1.ConfigMap
	if err := r.live.Get(ctx, client.ObjectKey{Namespace: metav1.NamespacePublic, Name: bootstrap.ConfigMapClusterInfo}, &published); err != nil {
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
	c.instance, c.vmID = machine.ID, machine.VMID
	return err
}

// postpone leaves a request pending while a cloud gives no answer, and says so on its pool.
func (r *reconciler) postpone(ctx context.Context, pool *api.KilnPool, node string, err error) (ctrl.Result, error) {
	ctrl.LoggerFrom(ctx).Info("cannot check "+node+" yet", "cause", err.Error())
	r.events.Eventf(pool, nil, corev1.EventTypeWarning, "CloudUnavailable", "Admit",
		"cannot check %s yet: %.600s; if that lasts, check the controller's cloud credentials and network", node, err.Error())
	r.postponed.WithLabelValues(pool.Name).Inc()
	return ctrl.Result{RequeueAfter: recheck}, nil
}
