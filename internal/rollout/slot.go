package rollout

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/order"
)

// The steps of a slot: Preparing or Draining; Switching, Rebooting or Recycling; then Checking and Settling.
const (
	// Preparing notes which pods are Ready, on a node that keeps them.
	Preparing = "Preparing"
	Draining  = "Draining"
	Switching = "Switching"
	// Recycling replaces the pods of DaemonSets, on a node that the others have left.
	Recycling = "Recycling"
	Rebooting = "Rebooting"
	// Checking keeps any cordon until the node is healthy.
	Checking = "Checking"
	// Settling waits for the cordon to lift, for the node's own pods, and for evicted workloads.
	Settling = "Settling"
)

const (
	// PodsInterval is how often the pods of a slot are looked at.
	PodsInterval = 2 * time.Second
	// Patience is how long a step may wait before it counts as stalled.
	Patience = 5 * time.Minute
	// harmShowsIn is the time that a readiness probe takes to fail, by default.
	harmShowsIn = 30 * time.Second

	podsUnread = "its pods could not be read; see the controller's log"
)

// begin starts a node's slot.
func (p *planner) begin(l *load, m *member) {
	op := m.next()
	u := api.Update{Order: p.id, Node: m.Node.Node.UID, Since: metav1.NewTime(p.Now), WasReady: cluster.Ready(m.Node.Node), Step: Preparing}
	if old := m.spec.Update; old != nil {
		u.Cordon, u.WasReady = old.Cordon, old.WasReady
	}
	if m.disrupts(op) {
		u.Step, u.Cordon = Draining, true
	}
	switch op {
	case api.OperationReboot:
		u.Reboot = p.Status.Reboot.Request
		if p.policy.drain == "Never" {
			u.Step = Preparing
		}
	case api.OperationRecycle:
		u.Recycle = p.Status.Recycle.ID
	}
	m.spec.Update, m.spec.Watched, m.spec.Canary = &u, nil, op == p.onTrial && u.WasReady
	if m.spec.Canary {
		l.canaries[p.group(m)]++
	}
	m.held = Standing{State: Updating, Message: u.Step}
}

// advance moves a node at most one step, so that each is stored before the next is acted on.
func (p *planner) advance(m *member) {
	if m.spec.Update == nil {
		return
	}
	u := *m.spec.Update
	before := u.Step
	m.spec.Update = &u
	var wait, stall string
	switch u.Step {
	case Preparing:
		wait, stall = p.preparing(m, &u), "PodsNotReady"
	case Draining, Recycling:
		wait = p.evicting(m, &u)
	case Switching:
		wait, stall = p.switching(m, &u)
	case Rebooting:
		wait, stall = p.rebooting(m, &u), "NodeSilent"
	case Checking:
		wait, stall = p.checking(m, &u), "NodeUnhealthy"
	default:
		wait, stall = p.settling(m, &u)
	}
	if u.Step != before {
		u.Since, u.Until, wait = metav1.NewTime(p.Now), metav1.Time{}, ""
		if u.Step == Settling && u.Begun && m.spec.Watched != nil {
			u.Until = metav1.NewTime(p.Now.Add(min(harmShowsIn, p.policy.soak)))
		}
	}
	if p.overdue(m, &u) {
		m.held = Standing{State: Updating, stall: "NodeFailed", Message: "it has not come back from its reboot: " + wait}
		return
	}
	if m.spec.Update == nil || m.State == Failed && m.Record.Status.Broken == "" {
		return
	}
	m.held = Standing{State: Updating, Message: u.Step}
	if wait != "" {
		m.held.Message += ": " + wait
	}
	patient := !m.silent() && m.Record.Status.Broken == "" && p.before(u.Since.Add(Patience))
	if !patient && wait != "" && !p.awaitsReturn(m, &u) {
		m.held.stall = stall
	}
}

// wanted reports whether an update that has not changed its node yet should go on.
func (p *planner) wanted(m *member, u *api.Update) bool {
	switch op := OperationOf(u); {
	case !p.current(u) || p.stopped() || u.Cordon && p.controlPlaneDown(m) != "":
		return false
	case op == api.OperationReboot:
		return m.reboots
	case op == api.OperationRecycle:
		return m.recycles
	}
	return m.due && u.Step != Recycling
}

func (p *planner) preparing(m *member, u *api.Update) (wait string) {
	switch op := OperationOf(u); {
	case !p.wanted(m, u), op == api.OperationSwitch && m.disrupts(op), op == api.OperationReboot && p.policy.drain != "Never":
		u.Step = Checking // the pool may have come to want a drain, which needs a slot of its own
	case m.Pods == nil:
		p.wake(p.Now.Add(PodsInterval))
		return podsUnread
	default:
		p.change(m, u)
	}
	return ""
}

// change begins the operation itself, on a node whose pods have just been looked at.
func (p *planner) change(m *member, u *api.Update) {
	if len(m.Pods.Ready) > 0 {
		m.spec.Watched = &api.WatchedPods{UIDs: m.Pods.Ready}
	}
	switch OperationOf(u) {
	case api.OperationReboot:
		u.Step, m.spec.Order = Rebooting, &api.Order{ID: rebootID(u), Action: order.Reboot}
	case api.OperationRecycle:
		u.Step = Recycling
	default:
		u.Step, m.spec.Order = Switching, p.order(m, order.Switch, u.Step == Draining)
	}
	u.Begun = true
}

func (p *planner) switching(m *member, u *api.Update) (wait, stall string) {
	// An agent takes one order at a time, so its answer to a recall shows that no switch is under way.
	recall := "recall-" + u.Order
	switch progress := m.progress(u.Order); {
	case progress.Phase == order.Done && u.Order == p.id:
		u.Step, m.spec.Deferred = Checking, nil
		// A node that was down before says nothing of the pins, whether or not it comes up.
		if u.WasReady {
			m.spec.Switched = p.Status.Revision
		}
	case progress.Phase == order.Done, order.Lost(progress.Phase), m.progress(recall).Phase != "":
		u.Step = Checking
	case u.Order != p.id:
		m.spec.Order = &api.Order{ID: recall, Action: order.Stage}
	case progress.Phase == order.Retrying && !m.silent():
		return progress.Message, "Retrying"
	}
	if m.silent() {
		return m.unhealthyReason(true), "NodeSilent"
	}
	return cmp.Or(m.progress(u.Order).Message, "waiting for its agent"), "AgentSilent"
}

func (p *planner) checking(m *member, u *api.Update) (wait string) {
	u.Cordon = u.Cordon || m.Record.Status.Broken != ""
	// Pods are judged only after the cordon has lifted: one may depend on another that has no other node to run on.
	if wait = m.unhealthyReason(u.WasReady); wait == "" {
		u.Step, u.Cordon = Settling, false
	}
	return wait
}

func (p *planner) settling(m *member, u *api.Update) (wait, stall string) {
	switch {
	case m.spec.Owned.Cordon:
		return "waiting for its cordon to lift", "WorkloadsNotReady"
	case u.Order != p.id, len(u.Workloads) == 0 && m.spec.Watched == nil:
		// What an earlier pin broke must not hold up the next.
	case p.before(u.Until.Time):
		return "watching its pods", ""
	case m.Pods == nil:
		wait, stall = "waiting for its pods", "WorkloadsNotReady"
	case m.Pods.Harm != "":
		wait, stall = m.Pods.Harm, "PodsNotReady"
	case m.Pods.Left > 0:
		wait, stall = m.Pods.Obstacle, "WorkloadsNotReady"
	case u.Begun && u.WasReady && m.unhealthyReason(true) != "":
		wait, stall = m.unhealthyReason(true), "NodeUnhealthy"
	}
	if stall == "" {
		m.spec.Update = nil
	} else {
		p.wake(p.Now.Add(PodsInterval))
	}
	return wait, stall
}
