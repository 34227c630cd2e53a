package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const manyNodes = 5000

// label returns the time from the call of set until every Node has been seen with the value.
func (c *crowd) label(t lab.T, key, value string, set func()) time.Duration {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	have := map[string]bool{}
	nodes := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}}
	wait := c.follow(ctx, t, nodes, func(node client.Object) bool {
		if node.GetLabels()[key] == value {
			have[node.GetName()] = true
		}
		return len(have) < c.size
	})
	defer c.controller.settle(t)
	return timed(func() {
		set()
		wait()
	})
}

// scale begins with no pods. They come for the controller's own figures.
func scale(b *bench) {
	var (
		spent time.Duration
		peak  float64
	)
	withPods := b.wants("rollout_growth", "controller_rss_mb")
	if !lab.Script(func(t lab.T) {
		c := newCrowd(t, manyNodes)
		if b.wants("label_5000_ratio", "controller_rss_mb") {
			c.labels(b, t)
		}
		if b.wants("rollout_5000_ratio") {
			c.rollouts(b, t)
		}
		if withPods {
			spent, peak = c.rollOutWithPods(t), c.peak
		}
	}) {
		b.Fatalf("the benchmarks with %d nodes failed", manyNodes)
	}
	b.record("controller_rss_mb", peak, "its peak from its start, through the labels and the rollouts")
	if b.wants("rollout_growth") {
		b.ratio("rollout_growth", spent, newCrowd(b, manyNodes/10).rollOutWithPods(b), "a tenth of the nodes, in CPU time")
	}
}

func (c *crowd) rollOutWithPods(t lab.T) (spent time.Duration) {
	c.addPods(t)
	_, spent = c.rollOut(t)
	c.stopController(t)
	return spent
}

func (c *crowd) rollouts(b *bench, t lab.T) {
	times := make([][]time.Duration, 2)
	for range b.rounds {
		took, _ := c.rollOut(t)
		c.stopController(t)
		times[0], times[1] = append(times[0], took), append(times[1], c.rollOutBare(t))
		// The next controller must find nothing to do.
		c.Kubectl("patch", "kilnpool", "web", "--type", "merge", "-p", `{"spec": {"components": `+asJSON(t, c.pins())+`}}`).Out(t)
		c.startController(t)
	}
	b.ratio("rollout_5000_ratio", median(times[0]), median(times[1]), "a bare client")
}

// labels records the worse of a new key and a changed value.
func (c *crowd) labels(b *bench, t lab.T) {
	ours := func(key, value string) time.Duration {
		return c.label(t, key, value, func() {
			c.Kubectl("patch", "kilnpool", "web", "--type", "merge", "-p", fmt.Sprintf(`{"spec": {"labels": {%q: %q}}}`, key, value)).Out(t)
		})
	}
	bare := func(key, value string) time.Duration {
		patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"labels": {%q: %q}}}`, key, value))
		return c.label(t, key, value, func() {
			c.each(t, func(ctx context.Context, i int) error {
				return c.Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName(i)}}, patch)
			})
		})
	}
	bare("bare.example/warm-up", "1")
	var added, changed, peer []time.Duration
	for round := range b.rounds {
		key := fmt.Sprint("example/label-", round)
		peer = append(peer, bare("bare."+key, "1"))
		added, changed = append(added, ours("pool."+key, "1")), append(changed, ours("pool."+key, "2"))
	}
	b.ratio("label_5000_ratio", max(median(added), median(changed)), median(peer),
		fmt.Sprintf("a bare client; a new key takes %.3g s, and a changed value %.3g s", median(added).Seconds(),
			median(changed).Seconds()))
}
