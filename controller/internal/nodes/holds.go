package nodes

import (
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// Watched returns those of a Node's annotations that the controller reads.
func Watched(annotations map[string]string) map[string]string {
	// Never empty, or the patch that drops the last of these would drop the Node's whole map.
	watched := map[string]string{"": ""}
	for _, key := range []string{
		cluster.ScaleDownKey, cluster.CordonMark, cluster.ScaleDownMark, cluster.KeepCordonKey, cluster.ManagedKey, cluster.EnrolmentKey,
		cluster.MachineKey, cluster.MachineNamespaceKey,
	} {
		if value, ok := annotations[key]; ok {
			watched[key] = value
		}
	}
	return watched
}

// planHolds cordons a node for its drain, and keeps the autoscaler from removing one that updates or soaks.
func (p *plan) planHolds(node *corev1.Node) {
	p.annotations = map[string]string{}
	maps.Copy(p.annotations, node.Annotations)
	// `helm uninstall` has told the agent so, and has kept its KilnNode.
	if p.annotations[cluster.ManagedKey] == "false" {
		p.annotations[cluster.ManagedKey] = "true"
	}
	update, owned := p.spec.Update, &p.spec.Owned
	p.cordoned = p.hold(cluster.CordonMark, &owned.Cordon, update != nil && update.Cordon, node.Spec.Unschedulable)
	if node.Spec.Unschedulable && !p.cordoned && cluster.KeepsCordon(p.annotations) {
		// The annotation is spent, or it would keep the cordon of every later rollout too.
		p.cordoned = true
		delete(p.annotations, cluster.KeepCordonKey)
	}

	was := p.annotations[cluster.ScaleDownKey]
	mustStay := update != nil && update.Step != api.StepRetiring || p.spec.Canary
	// This one needs no claim: a node that forges the mark gains only what it could do by itself.
	switch held := p.hold(cluster.ScaleDownMark, new(true), mustStay, was == "true"); {
	case held:
		p.annotations[cluster.ScaleDownKey] = "true"
	case was == "true":
		delete(p.annotations, cluster.ScaleDownKey)
	}
}

// hold returns whether a setting should be on. It takes one only while it is off, and gives back only what it took.
func (p *plan) hold(mark string, owned *bool, wanted, on bool) bool {
	_, marked := p.annotations[mark]
	ours := *owned && marked
	*owned = wanted && (ours || !on)
	if *owned {
		p.annotations[mark] = "true"
	} else {
		delete(p.annotations, mark)
	}
	return wanted || on && !ours
}
