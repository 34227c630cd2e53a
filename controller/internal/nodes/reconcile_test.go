package nodes

import (
	"context"
	"errors"
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/fakecluster"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// labeller is the reconciler, with one node in the pool "web".
type labeller struct {
	*reconciler
	t *testing.T
	// writesLeft is how many writes succeed before the API server is lost, unless it is negative.
	writesLeft int
}

func newLabeller(t *testing.T) *labeller {
	l := &labeller{t: t, writesLeft: -1}
	write := func(do func() error) error {
		if l.writesLeft == 0 {
			return errors.New("connection refused")
		}
		l.writesLeft--
		return do()
	}
	node := fakecluster.Node("a", corev1.ConditionTrue)
	node.Labels = map[string]string{"foreign": "kept"}
	kube := fakecluster.With(t, node, &api.KilnPool{ObjectMeta: fakecluster.Meta("web")},
		&api.KilnNode{ObjectMeta: fakecluster.Meta("a"), Spec: api.KilnNodeSpec{Pool: "web"}, Status: api.KilnNodeStatus{Set: "set"}},
	).WithIndex(&api.KilnNode{}, ByPool, IndexByPool).WithInterceptorFuncs(interceptor.Funcs{
		Update: func(ctx context.Context, c client.WithWatch, o client.Object, _ ...client.UpdateOption) error {
			return write(func() error { return c.Update(ctx, o) })
		},
		Patch: func(ctx context.Context, c client.WithWatch, o client.Object, p client.Patch, _ ...client.PatchOption) error {
			return write(func() error { return c.Patch(ctx, o, p) })
		},
	}).Build()
	l.reconciler = &reconciler{client: kube, live: kube, events: events.NewFakeRecorder(10)}
	return l
}

func (l *labeller) record() *api.KilnNode { return fakecluster.Get[api.KilnNode](l.t, l.live, "a") }

func (l *labeller) pass() *corev1.Node {
	_, err := l.Reconcile(l.t.Context(), l.record())
	fakecluster.Must(l.t, err)
	return fakecluster.Get[corev1.Node](l.t, l.live, "a")
}

func (l *labeller) setPool(spec api.KilnPoolSpec) {
	pool := fakecluster.Get[api.KilnPool](l.t, l.live, "web")
	pool.Spec = spec
	fakecluster.Must(l.t, l.client.Update(l.t.Context(), pool))
}

func marked(key string) api.KilnPoolSpec {
	return api.KilnPoolSpec{Labels: map[string]string{key: "1"}, Taints: []api.Taint{{Key: key, Effect: "NoSchedule"}}}
}

func TestALostWriteLeavesNothingUnowned(t *testing.T) {
	for writes := range 3 {
		l := newLabeller(t)
		l.setPool(marked("old"))
		if node := l.pass(); node.Labels["old"] != "1" || len(node.Spec.Taints) != 1 {
			t.Fatalf("the Node has %v and %v", node.Labels, node.Spec.Taints)
		}
		l.setPool(marked("new"))
		l.writesLeft = writes
		if _, err := l.Reconcile(t.Context(), l.record()); err == nil {
			t.Fatalf("the change took only %d writes", writes)
		}
		l.writesLeft = -1
		l.setPool(api.KilnPoolSpec{})
		node := l.pass()
		if !maps.Equal(node.Labels, map[string]string{"foreign": "kept", api.PoolLabel: "web"}) || len(node.Spec.Taints) > 0 {
			t.Errorf("after %d writes, the Node keeps %v and %v", writes, node.Labels, node.Spec.Taints)
		}
	}
}

func TestAnInvalidPoolTakesNoTaintOff(t *testing.T) {
	l := newLabeller(t)
	l.setPool(marked("gpu"))
	l.pass()
	l.setPool(api.KilnPoolSpec{Members: &api.Members{}})
	if node := l.pass(); len(node.Spec.Taints) != 1 {
		t.Errorf("the Node has the taints %v", node.Spec.Taints)
	}
	if queued := l.members(t.Context(), &api.KilnPool{ObjectMeta: fakecluster.Meta("web")}); len(queued) != 1 || queued[0].Name != "a" {
		t.Errorf("an edit of the pool queues %v", queued)
	}
}

func TestAStaleRecordTakesNoCordonForAnothers(t *testing.T) {
	l := newLabeller(t)
	l.pass()
	stale, record := l.record(), l.record()
	record.Spec.Update = &api.Update{Cordon: true}
	fakecluster.Must(t, l.client.Update(t.Context(), record))
	l.pass()

	result, err := l.Reconcile(t.Context(), stale)
	node := fakecluster.Get[corev1.Node](t, l.live, "a")
	if err != nil || result.RequeueAfter == 0 || !node.Spec.Unschedulable || node.Annotations[cluster.CordonMark] == "" {
		t.Fatalf("%v, %+v; the Node has %+v and %v", err, result, node.Spec, node.Annotations)
	}
	record = l.record()
	record.Spec.Update = nil
	fakecluster.Must(t, l.client.Update(t.Context(), record))
	if l.pass().Spec.Unschedulable {
		t.Error("the cordon outlasts the update")
	}
}

func TestAStaleClaimSetsNoLabelThatNobodyOwns(t *testing.T) {
	l, labelled := newLabeller(t), api.KilnPoolSpec{Labels: map[string]string{"a": "1"}}
	l.setPool(labelled)
	l.pass()
	stale := l.record()
	l.setPool(api.KilnPoolSpec{})
	l.pass()

	l.setPool(labelled)
	_, err := l.Reconcile(t.Context(), stale)
	fakecluster.Must(t, err)
	l.pass()
	l.setPool(api.KilnPoolSpec{})
	if labels := l.pass().Labels; labels["a"] != "" {
		t.Errorf("the Node keeps %v", labels)
	}
}
