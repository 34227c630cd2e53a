package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/rollout"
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

func labels(b *bench) {
	c, round := newCrowd(b, manyNodes), 0
	ours := func() time.Duration {
		round++
		return c.label(b, "pool.example/label", fmt.Sprint(round), func() {
			c.Kubectl("patch", "kilnpool", "web", "--type", "merge", "-p",
				fmt.Sprintf(`{"spec": {"labels": {"pool.example/label": "%d"}}}`, round)).Out(b)
		})
	}
	bare := func() time.Duration {
		patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"labels": {"bare.example/label": "%d"}}}`, round))
		return c.label(b, "bare.example/label", fmt.Sprint(round), func() {
			c.each(b, func(ctx context.Context, i int) error {
				return c.Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName(i)}}, patch)
			})
		})
	}
	// The first round warms up. It also adds the key, which the controller claims in each KilnNode.
	first := b.alternate(1, ours, bare)
	times := b.alternate(b.rounds, ours, bare)
	b.ratio("label_5000_ratio", times[0], times[1],
		fmt.Sprintf("a bare client; a new key takes %.3g s against %.3g s", first[0].Seconds(), first[1].Seconds()))
	var node corev1.Node
	lab.Must(b, c.Get(context.Background(), client.ObjectKey{Name: nodeName(0)}, &node))
	text, err := json.Marshal(node)
	lab.Must(b, err)
	b.record("controller_rss_mb", memory(b, c.controller.read(b, "status"), "VmHWM"),
		fmt.Sprintf("its peak from its start, with Nodes of %d kB as JSON", len(text)/1000))
}

func rollouts(b *bench) {
	side := func(size int) func() time.Duration {
		return func() (spent time.Duration) {
			if !lab.Script(func(t lab.T) { spent = newCrowd(t, size).rollOut(t) }) {
				b.Fatalf("the rollout to %d nodes failed", size)
			}
			return spent
		}
	}
	times := b.alternate(b.rounds, side(manyNodes), side(manyNodes/10))
	b.ratio("rollout_growth", times[0], times[1], "a tenth of the nodes, in CPU time")
}

// rollOut patches containerd by the default rules, but for the soak, and returns the controller's CPU time.
func (c *crowd) rollOut(t lab.T) time.Duration {
	c.simulateAgents(t)
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	wait := c.follow(ctx, t, &api.KilnPoolList{}, func(object client.Object) bool {
		pool, ok := object.(*api.KilnPool)
		return !ok || pool.Status.Rollout.Phase != api.PhaseComplete || pool.Status.Rollout.Approved.Components == nil ||
			int(pool.Status.Rollout.Nodes[string(rollout.Current)]) != c.size
	})
	before, next := c.controller.cpu(t), lab.Release("2.3.7")
	took := timed(func() {
		c.Kubectl("patch", "kilnpool", "web", "--type", "merge", "-p",
			fmt.Sprintf(`{"spec": {"rollout": {"soak": "1s"}, "components": {"containerd": {"version": %q, "sha256": {"amd64": %q}}}}}`,
				next.Version, next.SHA256)).Out(t)
		wait()
	})
	c.controller.settle(t)
	spent := c.controller.cpu(t) - before
	t.Logf("a rollout to %d nodes took %s, and %s of the controller's CPU; its peak was %.0f MB", c.size, took.Round(time.Second), spent,
		memory(t, c.controller.read(t, "status"), "VmHWM"))
	return spent
}
