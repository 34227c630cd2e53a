package pools

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/fakecluster"
)

func member(name, pool string, ready corev1.ConditionStatus) *corev1.Node {
	node := fakecluster.Node(name, ready)
	node.Labels = map[string]string{api.PoolLabel: pool}
	return node
}

func setUp(t *testing.T, pool *api.KilnPool) (r *reconciler, pass func() *api.KilnPool) {
	kube := fakecluster.With(t, pool, member("a", "web", corev1.ConditionTrue), member("b", "web", corev1.ConditionUnknown),
		member("c", "db", corev1.ConditionTrue)).WithIndex(&corev1.Node{}, ByLabel, IndexByLabel).Build()
	r = &reconciler{client: kube, nodes: newGauge()}
	return r, func() *api.KilnPool {
		_, err := r.Reconcile(t.Context(), ctrl.Request{NamespacedName: client.ObjectKey{Name: "web"}})
		fakecluster.Must(t, err)
		return fakecluster.Get[api.KilnPool](t, kube, "web")
	}
}

func TestAPoolCountsItsOwnNodes(t *testing.T) {
	r, pass := setUp(t, &api.KilnPool{ObjectMeta: fakecluster.Meta("web")})
	pool := pass()
	if s := pool.Status; s.Nodes != 2 || s.ReadyNodes != 1 || !meta.IsStatusConditionTrue(s.Conditions, api.ConditionReady) {
		t.Errorf("the status is %+v", s)
	}
	if down := testutil.ToFloat64(r.nodes.WithLabelValues("web", "false")); down != 1 {
		t.Errorf("the metric counts %v nodes that are not Ready", down)
	}
	if pass().ResourceVersion != pool.ResourceVersion {
		t.Error("a pass that changes nothing writes the pool")
	}
	fakecluster.Must(t, r.client.Delete(t.Context(), pool))
	if pass() != nil || testutil.CollectAndCount(r.nodes) != 0 {
		t.Error("a deleted pool keeps its metrics")
	}
}

func TestAnInvalidPoolSaysWhy(t *testing.T) {
	_, pass := setUp(t, &api.KilnPool{ObjectMeta: fakecluster.Meta("web"), Spec: api.KilnPoolSpec{Members: &api.Members{}}})
	ready := meta.FindStatusCondition(pass().Status.Conditions, api.ConditionReady)
	if ready.Status != metav1.ConditionFalse || !strings.Contains(ready.Message, "spec.members: lists no one") {
		t.Errorf("the condition is %+v", ready)
	}
}

func TestTheConditionThatWasAlwaysFalseIsDropped(t *testing.T) {
	stored := api.KilnPoolStatus{Conditions: []metav1.Condition{{Type: "Unsupported"}, {Type: api.ConditionPatched}}}
	_, pass := setUp(t, &api.KilnPool{ObjectMeta: fakecluster.Meta("web"), Status: stored})
	conditions := pass().Status.Conditions
	if meta.FindStatusCondition(conditions, "Unsupported") != nil || meta.FindStatusCondition(conditions, api.ConditionPatched) == nil {
		t.Errorf("the conditions are %+v", conditions)
	}
}
