package nodes

import (
	"context"
	"errors"
	"flag"
	"maps"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "500"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// world stands in for an API server that the controller loses after some writes.
type world struct {
	client.Client

	record api.KilnNode
	node   corev1.Node
	writes int
	// earlier holds each version of the record that the controller has replaced.
	earlier []api.KilnNode
}

func (c *world) Get(_ context.Context, _ client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	if record, ok := object.(*api.KilnNode); ok {
		c.record.DeepCopyInto(record)
	}
	return nil
}

func (c *world) Update(_ context.Context, object client.Object, _ ...client.UpdateOption) error {
	c.writes--
	if c.writes < 0 {
		return errors.New("crashed")
	}
	switch object := object.(type) {
	case *api.KilnNode:
		if object.Generation != c.record.Generation {
			return errors.New("conflict")
		}
		object.Generation++
		c.earlier = append(c.earlier, *c.record.DeepCopy())
		object.DeepCopyInto(&c.record)
	case *corev1.Node:
		object.DeepCopyInto(&c.node)
	}
	return nil
}

func (c *world) Patch(ctx context.Context, object client.Object, _ client.Patch, _ ...client.PatchOption) error {
	return c.Update(ctx, object)
}

func (c *world) reconcile(pool *api.KilnPool, writes int) error {
	return c.reconcileFrom(c.record, pool, writes)
}

func (c *world) reconcileFrom(cached api.KilnNode, pool *api.KilnPool, writes int) error {
	c.writes = writes
	record, node := cached.DeepCopy(), c.node.DeepCopy()
	p := makePlan(pool, record, node)
	p.planHolds(node)
	return (&reconciler{client: c, live: c}).apply(context.Background(), p, record, node)
}

func TestEditsAndCrashesConvergeAndSpareWhatIsForeign(t *testing.T) {
	const restricted = "node-role.kubernetes.io/a"
	values := rapid.SampledFrom([]string{"", "x", "y"})
	labels := rapid.MapOf(rapid.SampledFrom([]string{"a", "b", "c", restricted}), values)
	taints := rapid.SliceOfDistinct(rapid.Custom(func(t *rapid.T) api.Taint {
		return api.Taint{
			Key: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "key"), Value: values.Draw(t, "value"),
			Effect: rapid.SampledFrom([]string{"NoSchedule", "NoExecute"}).Draw(t, "effect"),
		}
	}), taintID)

	rapid.Check(t, func(t *rapid.T) {
		handLabels, handTaints := labels.Draw(t, "hand labels"), taints.Draw(t, "hand taints")
		c := &world{node: corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: maps.Clone(handLabels), ResourceVersion: "1"}}}
		for _, taint := range append(slices.Clone(handTaints), api.Taint{Key: api.StartingTaint, Effect: "NoSchedule"}) {
			c.node.Spec.Taints = append(c.node.Spec.Taints,
				corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)})
		}
		pool := &api.KilnPool{ObjectMeta: metav1.ObjectMeta{Name: "web"}}
		for range rapid.IntRange(1, 5).Draw(t, "edits") {
			pool.Spec = api.KilnPoolSpec{Labels: labels.Draw(t, "pool labels"), Taints: taints.Draw(t, "pool taints")}
			c.record.Status = api.KilnNodeStatus{Set: "set", Labels: labels.Draw(t, "reported")}
			_ = c.reconcile(pool, rapid.IntRange(0, 3).Draw(t, "writes before a crash"))
		}
		if err := errors.Join(c.reconcile(pool, 3), c.reconcile(pool, 0)); err != nil {
			t.Fatalf("it still writes in a steady state")
		}

		wantLabels := maps.Clone(c.record.Status.Labels)
		delete(wantLabels, restricted)
		maps.Copy(wantLabels, pool.Spec.Labels)
		maps.Copy(wantLabels, handLabels)
		wantLabels[api.PoolLabel] = "web"
		wantTaints, gotTaints := map[string]string{}, map[string]string{}
		for _, taint := range slices.Concat(pool.Spec.Taints, handTaints) {
			wantTaints[taintID(taint)] = taint.Value
		}
		for _, taint := range c.node.Spec.Taints {
			gotTaints[taint.Key+":"+string(taint.Effect)] = taint.Value
		}
		if !maps.Equal(c.node.Labels, wantLabels) || !maps.Equal(gotTaints, wantTaints) || len(gotTaints) != len(c.node.Spec.Taints) {
			t.Fatalf("got %v and %v, want %v and %v", c.node.Labels, c.node.Spec.Taints, wantLabels, wantTaints)
		}
	})
}

func TestStartingTaintWaitsForTheReport(t *testing.T) {
	fromConfig := corev1.Taint{Key: "tier", Value: "config", Effect: corev1.TaintEffectNoSchedule}
	pool := &api.KilnPool{Spec: api.KilnPoolSpec{Taints: []api.Taint{{Key: "tier", Value: "pool", Effect: "NoSchedule"}}}}
	c := &world{
		node: corev1.Node{
			Spec: corev1.NodeSpec{Taints: []corev1.Taint{fromConfig, {Key: api.StartingTaint, Effect: corev1.TaintEffectNoSchedule}}},
		},
	}
	before := slices.Clone(c.node.Spec.Taints)
	if err := c.reconcile(pool, 3); err != nil || !equality.Semantic.DeepEqual(c.node.Spec.Taints, before) {
		t.Fatalf("before the report: %v, %v", c.node.Spec.Taints, err)
	}
	c.record.Status = api.KilnNodeStatus{Set: "set", Taints: []api.Taint{{Key: "tier", Value: "config", Effect: "NoSchedule"}}}
	if err := c.reconcile(pool, 3); err != nil || len(c.node.Spec.Taints) != 1 || c.node.Spec.Taints[0].Value != "pool" {
		t.Fatalf("after the report: %v, %v", c.node.Spec.Taints, err)
	}

	// From now on, a node cannot have an administrator's taint removed by reporting it as its own.
	c.node.Spec.Taints = append(c.node.Spec.Taints, corev1.Taint{Key: "tier", Effect: corev1.TaintEffectNoExecute})
	c.record.Status.Taints = []api.Taint{{Key: "tier", Effect: "NoExecute"}}
	if err := c.reconcile(pool, 3); err != nil || len(c.node.Spec.Taints) != 2 {
		t.Fatalf("after a forged report: %v, %v", c.node.Spec.Taints, err)
	}
}

func TestOnlyOurOwnHoldsAreLifted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, pool := &world{node: corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{}}}}, &api.KilnPool{}
		c.record.Status.Set = "set"
		var theirCordon, theirAnnotation bool
		for range rapid.IntRange(1, 8).Draw(t, "moves") {
			c.record.Spec.Update = rapid.SampledFrom([]*api.Update{nil, {}, {Cordon: true}}).Draw(t, "update")
			// Also between the claim in the KilnNode and the write to the Node.
			if !c.node.Spec.Unschedulable && rapid.IntRange(0, 5).Draw(t, "cordon") == 0 {
				c.node.Spec.Unschedulable, theirCordon = true, true
			}
			if c.node.Annotations[cluster.ScaleDownKey] == "" && rapid.IntRange(0, 5).Draw(t, "annotate") == 0 {
				c.node.Annotations[cluster.ScaleDownKey], theirAnnotation = "true", true
			}
			err, u := c.reconcile(pool, rapid.IntRange(0, 3).Draw(t, "writes before a crash")), c.record.Spec.Update
			if err == nil && u != nil && (c.node.Annotations[cluster.ScaleDownKey] != "true" || u.Cordon && !c.node.Spec.Unschedulable) {
				t.Fatalf("in an update, the Node is %+v", c.node)
			}
			if c.earlier != nil && rapid.Bool().Draw(t, "the cache lags") {
				_ = c.reconcileFrom(rapid.SampledFrom(c.earlier).Draw(t, "cached"), pool, 3)
			}
		}
		c.record.Spec.Update = nil
		err := c.reconcile(pool, 3)
		_, annotated := c.node.Annotations[cluster.ScaleDownKey]
		delete(c.node.Annotations, cluster.ScaleDownKey)
		if err != nil || c.node.Spec.Unschedulable != theirCordon || annotated != theirAnnotation || len(c.node.Annotations) > 0 {
			t.Fatalf("the Node ends as %+v: %v", c.node, err)
		}
	})
}
