package nodes

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/nodekiln/nodekiln/api"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// crowd is a pool that is large enough for claims of its own.
type crowd struct {
	pool  api.KilnPool
	nodes []*world
	now   time.Time
}

func newCrowd() *crowd {
	c := &crowd{now: epoch}
	for range manyNodes + 4 {
		c.add(nil)
	}
	return c
}

func (c *crowd) add(labels map[string]string) *world {
	w := &world{node: corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}}}
	w.record.CreationTimestamp, w.record.Status.Set = metav1.NewTime(c.now), "set"
	c.nodes = append(c.nodes, w)
	return w
}

func (c *crowd) announce(after time.Duration) {
	c.now = c.now.Add(after)
	var members []member
	for _, w := range c.nodes {
		members = append(members, member{&w.record, w.node.Labels})
	}
	c.pool.Status.NewLabels, _ = planNewLabels(&c.pool, members, metav1.NewTime(c.now))
}

// pass lets each node have that many writes, and returns how many nodes then have the label "a" and how many claim it.
func (c *crowd) pass(writes int) (labelled, claimed int) {
	for _, w := range c.nodes {
		_ = w.reconcile(&c.pool, writes) // it may run out of them
		if w.node.Labels["a"] != "" {
			labelled++
		}
		if slices.Contains(w.record.Spec.Owned.Labels, "a") {
			claimed++
		}
	}
	return labelled, claimed
}

func TestANewLabelReachesALargePoolWithOneWriteForEachNode(t *testing.T) {
	c := newCrowd()
	c.pass(3)
	c.pool.Spec.Labels = map[string]string{"a": "1"}
	c.announce(time.Second)
	if labelled, claimed := c.pass(1); labelled != len(c.nodes) || claimed != 0 {
		t.Fatalf("after one write each, %d have the label and %d claim it", labelled, claimed)
	}
	if c.announce(time.Hour); len(c.pool.Status.NewLabels) != 1 {
		t.Fatal("the pool's claim has ended before the nodes' own")
	}
	if _, claimed := c.pass(1); claimed != len(c.nodes) {
		t.Fatalf("after two writes each, %d claim it", claimed)
	}
	if c.announce(time.Second); c.pool.Status.NewLabels != nil {
		t.Errorf("the pool still claims %v", c.pool.Status.NewLabels)
	}
}

func TestALargePoolLosesOnlyOurOwnLabels(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, theirs := newCrowd(), map[*world]string{}
		c.pass(3)
		values := rapid.SampledFrom([]string{"1", "2"})
		for range rapid.IntRange(1, 12).Draw(t, "moves") {
			switch rapid.IntRange(0, 5).Draw(t, "move") {
			case 0:
				c.pool.Spec.Labels = map[string]string{"a": values.Draw(t, "wanted")}
			case 1:
				c.pool.Spec.Labels = nil
			case 2:
				value := values.Draw(t, "brought along")
				theirs[c.add(map[string]string{"a": value})] = value
			case 3:
				c.pass(rapid.IntRange(0, 2).Draw(t, "writes before a crash"))
			default:
				c.announce(rapid.SampledFrom([]time.Duration{time.Second, time.Hour}).Draw(t, "wait"))
			}
		}
		c.pool.Spec.Labels = nil
		for range 3 {
			c.pass(3)
			c.announce(time.Hour)
		}
		for i, w := range c.nodes {
			if got := w.node.Labels["a"]; got != theirs[w] || c.pool.Status.NewLabels != nil {
				t.Fatalf("node %d ends with %q, want %q; the pool claims %v", i, got, theirs[w], c.pool.Status.NewLabels)
			}
		}
	})
}
