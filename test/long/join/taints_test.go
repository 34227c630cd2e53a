//go:build lab

package join

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// crowd is simulated: its Nodes and reports are written by the test.
const crowd = 200

func TestNoTaintIsLostAmongThreeWriters(t *testing.T) {
	c := lab.NewCluster(t, "--controllers=-node-lifecycle-controller")
	c.InstallController(t)
	name := func(i int) string { return fmt.Sprint("node-", i) }
	for i := range crowd {
		record := &api.KilnNode{
			ObjectMeta: metav1.ObjectMeta{Name: name(i)},
			Spec:       api.KilnNodeSpec{Pool: "web", Identity: api.Identity{Key: strings.Repeat("a", 64), Admitted: metav1.Now()}},
		}
		lab.Eventually(t, "the CRD", func() error { return c.Create(t.Context(), record) })
		record.Status = api.KilnNodeStatus{Set: "a", MTU: map[bool]int32{true: 1500, false: 9001}[i == 7]}
		lab.Must(t, errors.Join(c.Status().Update(t.Context(), record), c.Create(t.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name(i)},

			Spec: corev1.NodeSpec{
				Taints: []corev1.Taint{{Key: api.StartingTaint, Effect: "NoSchedule"}, {Key: "leaves", Effect: "NoSchedule"}},
			},

			Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{MachineID: fmt.Sprint(max(i, 1))}},
		})))
	}
	c.RunController(t)
	lab.Await(t, c, "web", "to be seen", func(pool *api.KilnPool) bool { return len(pool.Status.Conditions) > 0 })
	var writers sync.WaitGroup
	for _, edit := range []func([]corev1.Taint) []corev1.Taint{
		func(taints []corev1.Taint) []corev1.Taint {
			return append(taints, corev1.Taint{Key: "stays", Effect: "NoSchedule"})
		},
		func(taints []corev1.Taint) []corev1.Taint {
			return slices.DeleteFunc(taints, func(taint corev1.Taint) bool { return taint.Key == "leaves" })
		},
	} {
		writers.Go(func() {
			for i := range crowd {
				err := retry.RetryOnConflict(wait.Backoff{Steps: 50, Duration: time.Millisecond}, func() error {
					var node corev1.Node
					if err := c.Get(t.Context(), client.ObjectKey{Name: name(i)}, &node); err != nil {
						return err
					}
					node.Spec.Taints = edit(node.Spec.Taints)
					return c.Update(t.Context(), &node)
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	// The controller writes every Node again for each of these.
	for _, value := range []string{"a", "b", "c", "last"} {
		c.Kubectl("patch", "kilnpool", "web", "--type", "json", "-p",
			`[{"op": "replace", "path": "/spec/taints/0/value", "value": "`+value+`"}]`).Out(t)
	}
	writers.Wait()
	for i := range crowd {
		node := lab.Await(t, c, name(i), "to have the pool's taint", func(n *corev1.Node) bool {
			return slices.ContainsFunc(n.Spec.Taints, func(taint corev1.Taint) bool { return taint.Value == "last" })
		})
		if !lab.HasTaint(node, "stays") || lab.HasTaint(node, "leaves") || cluster.Starting(node) {
			t.Errorf("%s has %v", node.Name, node.Spec.Taints)
		}
	}

	r := c.Nodekiln("fleet")
	lab.Contains(t, r.Stderr, "warning: node-7: its MTU is 1500, and that of pool web is 9001", "node-0: 2 nodes have its machine-id",
		"node-1: 2 nodes")
	if r.Code != 0 || strings.Count(r.Stderr, "\n") != 3 {
		t.Errorf("got %d:\n%s", r.Code, r.Stderr)
	}
}
