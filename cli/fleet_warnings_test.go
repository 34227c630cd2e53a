package cli

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

func TestWarningsNameOnlyTheOddNode(t *testing.T) {
	now := time.Now()
	node := func(name string, mtu int32, edit func(*corev1.Node)) rollout.Node {
		n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(now.Add(-time.Hour))}}
		edit(n)
		return rollout.Node{Record: &api.KilnNode{Status: api.KilnNodeStatus{MTU: mtu}}, Node: n}
	}
	plain := func(*corev1.Node) {}
	got := survey{nodes: map[string][]rollout.Node{
		"tie": {
			node("small", 1500, plain), node("jumbo", 9001, plain), node("old-agent", 0, plain),
			{Record: &api.KilnNode{Status: api.KilnNodeStatus{MTU: 1500}}},
		},
		"other": {
			node("stuck", 1400, func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: api.StartingTaint}} }),
			node("no-cni", 1400, func(n *corev1.Node) {
				n.Status.Conditions = []corev1.NodeCondition{
					{Type: corev1.NodeReady, Status: corev1.ConditionFalse, Message: "cni plugin not initialized"},
				}
			}),
		},
	}}.warnings(now)
	want := map[string]string{
		"small": "its MTU is 1500, and that of pool tie is 9001", "stuck": "startup taint for 60 minutes",
		"no-cni": "not Ready: cni plugin not initialized",
	}
	for name, text := range want {
		if len(got) != len(want) || len(got[name]) != 1 || !strings.Contains(got[name][0], text) {
			t.Errorf("want %q of %s alone, got %q", text, name, got)
		}
	}
}
