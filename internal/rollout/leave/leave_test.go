package leave

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

func TestUninstallUncordonsOnlyWhatCanTakePods(t *testing.T) {
	switching := func(s Node) { s.Record.Status.Progress = &api.Progress{Phase: api.OrderProbing} }
	for name, c := range map[string]struct {
		edit     func(Node)
		cordoned bool
	}{
		"in a drain":  {func(Node) {}, false},
		"broken":      {func(s Node) { s.Record.Status.Broken = "no container starts" }, true},
		"in a switch": {switching, true},
		"told to go":  {func(s Node) { s.Record.Spec.Order = &api.Order{ID: "reboot", Action: api.ActionReboot} }, true},
		"not back":    {func(s Node) { s.Record.Spec.Update.Begun, s.Node.Status.Conditions = true, nil }, true},
		"kept":        {func(s Node) { s.Node.Annotations[cluster.KeepCordonKey] = "true" }, true},
		"new and in a switch": {func(s Node) {
			switching(s)
			s.Node.Spec = corev1.NodeSpec{Taints: []corev1.Taint{{Key: api.StartingTaint}}}
		}, true},
	} {
		s := Node{
			Record: &api.KilnNode{Spec: api.KilnNodeSpec{Update: &api.Update{Cordon: true}, Owned: api.Owned{Cordon: true}}},
			Node: &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{cluster.CordonMark: "true"}},
				Spec:       corev1.NodeSpec{Unschedulable: true},
				Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
			},
		}
		c.edit(s)
		after := s.Node.DeepCopy()
		s.Free(after)
		if after.Spec.Unschedulable != c.cordoned || cluster.Starting(after) || len(after.Annotations) != 1 {
			t.Errorf("a node that is %s ends with %+v and %v", name, after.Spec, after.Annotations)
		}
	}
}
