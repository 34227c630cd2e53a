package rollout

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

func (w *world) checkWrite(in Input, m *machine, spec api.KilnNodeSpec) {
	was, o := m.record.Spec.Order, spec.Order
	if o == nil || o.Action != api.ActionSwitch || was != nil && was.Action == api.ActionSwitch && was.ID == o.ID || m.node == nil ||
		w.twoAtOnce {
		return
	}
	if spec.Update == nil {
		if given := Revision(o.Components); given != Revision(w.plan.Status.Approved.Components) &&
			given != Revision(Approved(in.Pool).Pins) &&
			len(o.Components) > 0 {
			w.t.Fatalf("the new node %s gets pins that are on trial", m.record.Name)
		}
		return
	}
	if minor := o.Components[api.Containerd].Version; minor != "" && minor[:3] != m.runs()[:3] &&
		(m.pods > 0 || !m.node.Spec.Unschedulable) && !w.mayLeavePods {
		w.t.Fatalf("%s goes to %s with %d pods", m.record.Name, minor, m.pods)
	}
	if Paused(in.Pool) || len(w.plan.Status.Failed) >= policyOf(in.Pool.Spec.Rollout, 0).maxFailures {
		w.t.Fatalf("%s switches in a rollout that has stopped", m.record.Name)
	}
}

// checkSlots judges the nodes that have just begun by the pool and the Nodes that the controller saw, and by the slots as they are.
func (w *world) checkSlots(in Input, plan Plan, started []*machine) {
	seen, registered := map[string]*corev1.Node{}, 0
	for _, n := range in.Nodes {
		seen[n.Record.Name] = n.Node
		if n.Node != nil {
			registered++
		}
	}
	zones, canaries, held, down, controlPlane := map[string]bool{}, map[string]int{}, 0, 0, 0
	for _, m := range w.machines {
		node, u := seen[m.record.Name], m.record.Spec.Update
		if node == nil || m.node == nil || m.record.Spec.Released {
			continue
		}
		_, skipped := node.Labels[SkipLabel]
		isDown := !cluster.Ready(node) && len(node.Spec.Taints) == 0 && node.DeletionTimestamp == nil && !skipped
		switch {
		case u != nil && (u.WasReady || !isDown):
			held++
			if u.WasReady {
				zones[node.Labels[corev1.LabelTopologyZone]] = true
			}
		case isDown:
			down++
		}
		if u != nil && cluster.ControlPlane(node) {
			controlPlane++
		}
		if w.triesPins(m, plan) {
			canaries[w.kind(m)]++
		}
	}
	policy := policyOf(in.Pool.Spec.Rollout, registered)
	for _, m := range started {
		u, node := m.record.Spec.Update, seen[m.record.Name]
		switch {
		case cluster.ControlPlane(node) && controlPlane > 1:
			w.t.Fatalf("%s is one of %d control-plane nodes in an update", m.record.Name, controlPlane)
		case !u.WasReady:
		case held > policy.budget || len(zones) > 1:
			w.t.Fatalf("%d nodes hold a slot of %d, in zones %v", held, policy.budget, zones)
		case u.Cordon && held+down > policy.budget && !w.twoAtOnce:
			w.t.Fatalf("%s is taken out with %d nodes in an update, %d down, and a budget of %d", m.record.Name, held, down, policy.budget)
		}
	}
	// A pin that is tried a second time may be on more nodes already.
	trial := newTarget(in.Pool, plan.Status.Approved).Revision() != plan.Status.Revision
	if trial && plan.Status.Attempt <= 2 && !w.twoAtOnce {
		if slices.ContainsFunc(started, func(m *machine) bool { return canaries[w.kind(m)] > policy.canary }) {
			w.t.Fatalf("%v have a pin on trial, with %d canaries", canaries, policy.canary)
		}
	}
}

func (w *world) kind(m *machine) string {
	return string(m.record.Status.Image.Arch)
}

func (w *world) triesPins(m *machine, plan Plan) bool {
	if u := m.record.Spec.Update; u != nil && u.Order == fmt.Sprint(plan.Status.Revision, "-", plan.Status.Attempt) {
		if u.Step == api.StepPreparing || u.Step == api.StepDraining || u.Step == api.StepSwitching {
			return true
		}
	}
	return m.record.Spec.Switched == plan.Status.Revision && changes(&m.record.Status, TargetOf(w.pool)) == nil &&
		!hasSkipLabel(m.node.Labels)
}
