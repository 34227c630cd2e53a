package rollouts

import (
	"errors"
	"slices"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/fakecluster"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

func TestAPoolIsPatchedOneNodeAtATime(t *testing.T) {
	f := newFleet(t)
	f.addPool("web", api.DrainAuto, readyNode("a"), readyNode("b"))
	f.run(api.OrderDone, "web")
	pool := fakecluster.Get[api.KilnPool](t, f.client, "web")
	if len(f.patched()) != 2 || !meta.IsStatusConditionTrue(pool.Status.Conditions, api.ConditionPatched) {
		t.Fatalf("%v are patched, and the pool has %+v", f.patched(), pool.Status.Conditions)
	}
	f.expectEvents("Normal Switched runs set patched", "Normal Complete")
	if testutil.ToFloat64(f.gauges.patched.WithLabelValues("web")) != 1 {
		t.Error("the metric does not say that the pool is patched")
	}

	stray := readyNode("stray")
	stray.Labels = map[string]string{api.PoolLabel: "web"}
	f.create(stray)
	f.run(api.OrderDone, "web")
	if testutil.ToFloat64(f.gauges.patched.WithLabelValues("web")) != 0 {
		t.Error("a Node with no agent counts as patched")
	}
	fakecluster.Must(t, f.client.Delete(t.Context(), pool))
	f.run(api.OrderDone, "web")
	if series := testutil.CollectAndCount(f.gauges.nodes); series != 0 {
		t.Errorf("a deleted pool keeps %d series", series)
	}
}

func TestARollbackHaltsThePool(t *testing.T) {
	f := newFleet(t)
	f.addPool("web", api.DrainAuto, readyNode("a"), readyNode("b"))
	f.run(api.OrderRolledBack, "web")
	status := fakecluster.Get[api.KilnPool](t, f.client, "web").Status.Rollout
	if status.Phase != api.PhaseHalted || status.Nodes[string(rollout.Failed)] != 1 {
		t.Errorf("the status is %+v", status)
	}
	f.expectEvents("Warning RolledBack no container starts")
}

func TestNoNodeBeginsUntilItsSlotIsStored(t *testing.T) {
	f := newFleet(t)
	f.addPool("web", api.DrainAuto, readyNode("a"))
	f.statusErr = errors.New("connection refused")
	if _, err := f.pass("web"); !errors.Is(err, f.statusErr) {
		t.Errorf("a lost API server gives %v", err)
	}
	f.statusErr = apierrors.NewConflict(schema.GroupResource{}, "web", errors.New("another leader has written it"))
	if result, err := f.pass("web"); err != nil || result.RequeueAfter == 0 {
		t.Errorf("a conflict gives %+v, %v", result, err)
	}
	f.run(api.OrderDone, "web")
	if spec := f.records()[0].Spec; spec.Order != nil || spec.Update != nil {
		t.Fatalf("the node has begun: %+v", spec)
	}
	f.statusErr = nil
	f.run(api.OrderDone, "web")
	if len(f.patched()) != 1 {
		t.Error("the rollout does not go on once the API server is back")
	}
}

func TestControlPlaneNodesTakeTurnsAcrossPools(t *testing.T) {
	f := newFleet(t)
	for _, name := range []string{"a", "b"} {
		node := readyNode(name)
		node.Labels = map[string]string{api.ControlPlaneLabel: ""}
		f.addPool(name, api.DrainAuto, node)
	}
	f.run(api.OrderDone, "a", "b")
	if len(f.patched()) != 2 {
		t.Errorf("%v are patched", f.patched())
	}
}

func TestADrainHoldsItsSlotUntilTheWorkloadIsBack(t *testing.T) {
	f := newFleet(t)
	f.addPool("web", api.DrainAlways, readyNode("a"))
	set := &appsv1.ReplicaSet{ObjectMeta: fakecluster.Meta("shop"), Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(1))}}
	set.Namespace, set.Status.ReadyReplicas = "default", 1
	f.create(set)
	pod := readyPod("shop-1")
	pod.Spec.NodeName = "a"
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
	f.create(&pod)
	for turns := 0; !apierrors.IsNotFound(f.client.Get(t.Context(), client.ObjectKeyFromObject(&pod), &pod)); turns++ {
		if turns == 20 {
			t.Fatal("the pod was not evicted")
		}
		f.turn(api.OrderDone, "web")
	}
	runWith := func(ready int32) {
		set.Status.ReadyReplicas = ready
		fakecluster.Must(t, f.client.Status().Update(t.Context(), set))
		f.run(api.OrderDone, "web")
	}

	runWith(0)
	update := f.records()[0].Spec.Update
	if len(f.patched()) != 1 || update == nil || len(update.Workloads) != 1 || update.Workloads[0].Name != "shop" {
		t.Errorf("%v are patched, and the update is %+v", f.patched(), update)
	}
	runWith(1)
	if len(f.updating()) > 0 {
		t.Errorf("the workload is back, and the update is %+v", f.records()[0].Spec.Update)
	}
	f.expectEvents("Normal Cordoned", "Normal Draining")
}

func TestAPodThatNothingWouldReplaceBlocksItsNode(t *testing.T) {
	for name, isNew := range map[string]bool{"an old one": false, "one that the API server's cache lacks": true} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.cacheLacksPods = isNew
			f.addPool("web", api.DrainAlways, readyNode("a"))
			pod := readyPod("bare")
			pod.Spec.NodeName = "a"
			f.create(&pod)
			f.run(api.OrderDone, "web")

			fakecluster.Must(t, f.client.Get(t.Context(), client.ObjectKeyFromObject(&pod), &pod))
			if len(f.patched()) > 0 || fakecluster.Get[corev1.Node](t, f.client, "a").Spec.Unschedulable {
				t.Error("the node was patched under its pod, or stays cordoned")
			}
			f.expectEvents("Warning Blocked", "default/bare")
		})
	}
}

func TestOnlyTheEndOfADrainListsPodsPastTheAPIServersCache(t *testing.T) {
	for drain, want := range map[api.DrainPolicy]int32{api.DrainAuto: 0, api.DrainAlways: 2} {
		f := newFleet(t)
		f.addPool("web", drain, readyNode("a"), readyNode("b"))
		f.run(api.OrderDone, "web")
		if got := f.scans.Load(); got != want || len(f.patched()) != 2 {
			t.Errorf("with drain %s, %v are patched after %d such lists, want both after %d", drain, f.patched(), got, want)
		}
	}
}

func TestOnlyWhatThePlannerReadsQueuesAPool(t *testing.T) {
	f := newFleet(t)
	f.addPool("web", api.DrainAuto, readyNode("a"))
	before := fakecluster.Get[corev1.Node](t, f.client, "a")
	after := before.DeepCopy()
	after.Status.Conditions[0].LastHeartbeatTime = metav1.Now()
	if !isHeartbeat(event.UpdateEvent{ObjectOld: before, ObjectNew: after}) {
		t.Error("a heartbeat queues the pool")
	}
	after.Status.Conditions[0].Status = corev1.ConditionUnknown
	if isHeartbeat(event.UpdateEvent{ObjectOld: before, ObjectNew: after}) {
		t.Error("a node that goes silent does not queue the pool")
	}
	after.Labels[api.PoolLabel] = "db"
	if got := f.poolsOf(t.Context(), after); !slices.Equal(got, []string{"db", "web"}) {
		t.Errorf("a Node that is relabelled queues %v", got)
	}
}
