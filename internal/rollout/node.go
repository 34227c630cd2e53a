package rollout

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// Node is all that is known of one machine.
type Node struct {
	Record *api.KilnNode
	// Node is nil before it registers, and after it is deleted.
	Node *corev1.Node
	// Pods is set for a node in a slot or a soak, once they have been looked at for its present step.
	Pods *Pods
}

// Pods is what a node's slot or soak waits for.
type Pods struct {
	// Left counts the pods that have yet to go. While it settles, it counts workloads that are not ready again.
	Left int
	// Workloads own those pods.
	Workloads []api.Workload
	// Obstacle names what keeps one of them.
	Obstacle string
	// Hopeless is true if no wait would move it.
	Hopeless bool
	// EndsBy is when the last grace period runs out, among the pods that are ending.
	EndsBy time.Time

	// IsRemoved is true once a drained node's owner has been told to remove it, and OneForOne if that owner always makes another.
	IsRemoved, OneForOne bool

	// Ready lists the pods that must still be Ready after a change.
	Ready []types.UID
	// Harm says what is wrong with a watched pod, if anything is.
	Harm string
	// Disturbed is when a watched pod last restarted or changed its readiness, and DisturbedPod names it.
	Disturbed    time.Time
	DisturbedPod string
}

// progress returns what the agent says of one order, which may be nothing.
func (n Node) progress(id string) api.Progress {
	if p := n.Record.Status.Progress; p != nil && p.Order == id {
		return *p
	}
	return api.Progress{}
}

func (n Node) readiness() corev1.NodeCondition {
	for _, condition := range n.Node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{Status: corev1.ConditionUnknown}
}

func (n Node) silent() bool { return n.readiness().Status == corev1.ConditionUnknown }

func (n Node) zone() string { return n.Node.Labels[corev1.LabelTopologyZone] }

// IsDown reports whether a Node counts against a budget: it should take pods, and does not.
func IsDown(node *corev1.Node) bool {
	return !cluster.Ready(node) && !cluster.Starting(node) && !cluster.Leaving(node) && !hasSkipLabel(node.Labels)
}

// unhealthyReason is empty for a healthy node.
func (n Node) unhealthyReason(mustBeReady bool) string {
	report := &n.Record.Status
	switch contradiction := n.Contradiction(); {
	case report.Broken != "":
		return "its rollback failed: " + report.Broken
	case n.silent():
		return "its kubelet is silent; mend the machine, or delete its Node"
	case inSwitch(report):
		return "its agent is in a switch"
	case report.Running[api.Containerd] != report.Installed[api.Containerd]:
		return "its containerd does not answer; see `journalctl -u containerd` there"
	case report.Running[api.Agent].SHA256 != report.Installed[api.Agent].SHA256:
		return "its new agent has not reported; see `journalctl -u nodekiln-agent` there"
	case contradiction != "":
		return contradiction
	case mustBeReady && !cluster.Ready(n.Node):
		return "it is not Ready; see `kubectl describe node`"
	}
	return ""
}
