package admit

import (
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// joinTime is how long an admitted machine holds its name before its first heartbeat.
const joinTime = 2 * time.Minute

const replaceRemedy = "give this machine another name, or delete that Node and KilnNode"

// nameHolder is what the cluster has under one name. Each part may be nil.
type nameHolder struct {
	record *api.KilnNode
	node   *corev1.Node
	lease  *coordinationv1.Lease
}

// verdict is an approval, unless one of its fields is set.
type verdict struct {
	// deny gives the cause and the remedy.
	deny string
	wait time.Duration
}

func decideName(c claim, h nameHolder, now time.Time) verdict {
	switch {
	case h.record == nil && h.node != nil:
		return verdict{
			deny: fmt.Sprintf("Node %s exists and belongs to no pool; give this machine another name, or delete that Node", c.node),
		}
	case h.record == nil:
		return verdict{}
	case h.hasOtherInstance(c):
		return verdict{
			deny: fmt.Sprintf("the name %s belongs to %s; it is freed once that machine is gone, or when you delete its Node and KilnNode",
				c.node, h.record.Spec.Identity.Instance),
		}
	case h.record.Spec.Pool != c.pool:
		return verdict{deny: fmt.Sprintf("the name %s belongs to pool %s; %s", c.node, h.record.Spec.Pool, replaceRemedy)}
	case h.record.Spec.Identity.Key == c.key:
		return verdict{}
	case h.record.Spec.Adopted && (h.node != nil || c.instance == ""):
		return verdict{
			deny: fmt.Sprintf("the name %s belongs to a node that was adopted, and not admitted by a token; %s", c.node, replaceRemedy),
		}
	case h.node != nil && cluster.ControlPlane(h.node):
		return verdict{deny: fmt.Sprintf("Node %s is part of the control plane; %s", c.node, replaceRemedy)}
	case h.updating():
		return verdict{deny: fmt.Sprintf("Node %s is in the middle of an update; wait for its end, %s", c.node, replaceRemedy)}
	case h.isAlive(now):
		return verdict{
			deny: fmt.Sprintf("Node %s is alive under another key; "+
				"give this machine another name, or stop the other and wait until its Node is Unknown", c.node),
		}
	}
	return verdict{wait: max(0, h.record.Spec.Identity.Admitted.Add(joinTime).Sub(now))}
}

// hasOtherInstance holds even for a dead Node, whose providerID could never be changed.
func (h nameHolder) hasOtherInstance(c claim) bool {
	held := h.record.Spec.Identity
	return c.instance != "" && held.Instance != "" && (held.Instance != c.instance || held.VMID != c.vmID)
}

// updating is true while a rollout may be the reason that the node is silent, as in a reboot.
func (h nameHolder) updating() bool {
	spec := &h.record.Spec
	return h.node != nil && (spec.Update != nil || spec.Order != nil && spec.Order.Action != api.ActionStage)
}

// isAlive takes either sign of life. The Lease is the earlier one, but is
// dated by the node's clock; the Ready condition turns Unknown by the control plane's.
func (h nameHolder) isAlive(now time.Time) bool {
	if h.node == nil {
		return false
	}
	for _, condition := range h.node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionUnknown {
			return true
		}
	}
	if h.lease == nil || h.lease.Spec.RenewTime == nil || h.lease.Spec.LeaseDurationSeconds == nil {
		return false
	}
	return now.Before(h.lease.Spec.RenewTime.Add(time.Duration(*h.lease.Spec.LeaseDurationSeconds) * time.Second))
}
