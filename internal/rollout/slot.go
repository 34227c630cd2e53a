package rollout

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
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
func (p *planner) begin(l *budgetUse, m *member) {
	op := m.next()
	u := api.Update{
		Order: p.id, Node: m.Node.Node.UID, Since: metav1.NewTime(p.Now), WasReady: cluster.Ready(m.Node.Node), Step: api.StepPreparing,
	}
	if old := m.spec.Update; old != nil {
		u.Cordon, u.WasReady = old.Cordon, old.WasReady
	}
	kind := operations[op]
	u.Cordon = u.Cordon || kind.disrupts(m)
	if kind.drains(p, m) {
		u.Step = api.StepDraining
	}
	r, _ := kind.request(p) // the node is due for it
	kind.setSlotRequest(&u, r.id)
	m.spec.Update, m.spec.Watched, m.spec.Canary = &u, nil, op == p.onTrial && u.WasReady
	if m.spec.Canary {
		l.canaries[m.group()]++
	}
	m.slotStanding = Standing{State: Updating, Message: string(u.Step)}
}

// advance moves a node one step, so that each is stored before the next is acted on. The steps after a switch that went well only
// look, so it takes those that need no wait at once.
func (p *planner) advance(m *member) {
	wasSwitching := m.spec.Update != nil && m.spec.Update.Step == api.StepSwitching
	p.step(m)
	if !wasSwitching || m.progress(p.id).Phase != api.OrderDone {
		return
	}
	for _, step := range []api.UpdateStep{api.StepChecking, api.StepSettling} {
		if u := m.spec.Update; u != nil && u.Step == step {
			m.slotStanding = Standing{}
			p.step(m)
		}
	}
}

func (p *planner) step(m *member) {
	if m.spec.Update == nil {
		return
	}
	u := *m.spec.Update
	before := u.Step
	m.spec.Update = &u
	var (
		wait  string
		stall api.StallReason
	)
	switch u.Step {
	case api.StepPreparing:
		wait, stall = p.preparing(m, &u), api.StallPodsNotReady
	case api.StepDraining, api.StepRecycling:
		wait = p.evicting(m, &u)
	case api.StepSwitching:
		wait, stall = p.switching(m, &u)
	case api.StepRebooting:
		wait, stall = p.rebooting(m, &u), api.StallNodeSilent
	case api.StepRetiring:
		wait, stall = p.retiring(m, &u)
	case api.StepChecking:
		wait, stall = p.checking(m, &u), api.StallNodeUnhealthy
	default:
		wait, stall = p.settling(m, &u)
	}
	if u.Step != before {
		u.Since, u.Until, wait = metav1.NewTime(p.Now), metav1.Time{}, ""
		if u.Step == api.StepSettling && u.Begun && m.spec.Watched != nil {
			u.Until = metav1.NewTime(p.Now.Add(min(harmShowsIn, p.policy.soak)))
		}
	}
	if p.overdue(m, &u) {
		m.slotStanding = Standing{State: Updating, stall: api.StallNodeFailed, Message: "it has not come back from its reboot: " + wait}
		return
	}
	if m.spec.Update == nil || m.State == Failed && m.Record.Status.Broken == "" && u.Retire == "" {
		return
	}
	m.slotStanding = Standing{State: Updating, Message: string(u.Step)}
	if wait != "" {
		m.slotStanding.Message += ": " + wait
	}
	if wait != "" && !p.isPatient(m, &u) {
		m.slotStanding.stall = stall
	}
}

// isPatient reports whether a step that waits does not count as stalled yet.
func (p *planner) isPatient(m *member, u *api.Update) bool {
	switch {
	case u.Step == api.StepRetiring:
		return false // it keeps its own time
	case p.awaitsReturn(m, u):
		return true
	case m.Record.Status.Broken != "":
		return false
	case u.Reboots && u.Step == api.StepSwitching:
		return p.isStillAhead(u.Since.Add(Patience + p.policy.rebootTimeout))
	}
	return !m.silent() && p.isStillAhead(u.Since.Add(Patience))
}

// stillWanted reports whether an update that has not changed its node yet should go on.
func (p *planner) stillWanted(m *member, u *api.Update) bool {
	op := OperationOf(u)
	if !p.current(u) || p.stopped() || u.Cordon && p.controlPlaneDown(m) != "" {
		return false
	}
	// Release 0.1.0 has stored recycles that name no request.
	return operations[op].isDue(m) && (u.Step != api.StepRecycling || op == api.OperationRecycle)
}

func (p *planner) preparing(m *member, u *api.Update) (wait string) {
	switch {
	case !p.stillWanted(m, u), operations[OperationOf(u)].drains(p, m):
		u.Step = api.StepChecking // the pool may have come to want a drain, which needs a slot of its own
	case m.Pods == nil:
		p.recheckAt(p.Now.Add(PodsInterval))
		return podsUnread
	default:
		p.beginOperation(m, u)
	}
	return ""
}

// beginOperation begins the operation itself, on a node whose pods have just been looked at.
func (p *planner) beginOperation(m *member, u *api.Update) {
	if len(m.Pods.Ready) > 0 {
		m.spec.Watched = &api.WatchedPods{UIDs: m.Pods.Ready}
	}
	operations[OperationOf(u)].begin(p, m, u)
	u.Begun = true
}

func (p *planner) switching(m *member, u *api.Update) (wait string, stall api.StallReason) {
	// An agent takes one order at a time, so its answer to a recall shows that no switch is under way.
	recall := "recall-" + u.Order
	switch progress := m.progress(u.Order); {
	case progress.Phase == api.OrderDone && u.Order == p.id && p.awaitsNewAgent(m):
	case progress.Phase == api.OrderDone && u.Order == p.id:
		u.Step, m.spec.Deferred = api.StepChecking, nil
		// A node that was down before says nothing of the pins, whether or not it comes up.
		if u.WasReady {
			m.spec.Switched = p.Status.Revision
		}
	case progress.Phase == api.OrderDone, progress.Phase.IsFailure(), m.progress(recall).Phase != "":
		u.Step = api.StepChecking
	case u.Order != p.id:
		m.spec.Order = &api.Order{ID: recall, Action: api.ActionStage}
	case progress.Phase == api.OrderRetrying && !m.silent():
		return progress.Message, api.StallRetrying
	}
	if m.silent() {
		return m.unhealthyReason(true), api.StallNodeSilent
	}
	return cmp.Or(m.progress(u.Order).Message, "waiting for its agent"), api.StallAgentSilent
}

func (p *planner) checking(m *member, u *api.Update) (wait string) {
	u.Cordon = u.Cordon || m.Record.Status.Broken != ""
	// Pods are judged only after the cordon has lifted: one may depend on another that has no other node to run on.
	wait = m.unhealthyReason(u.WasReady)
	if wait == "" {
		u.Step, u.Cordon = api.StepSettling, false
	}
	return wait
}

func (p *planner) settling(m *member, u *api.Update) (wait string, stall api.StallReason) {
	switch {
	case m.spec.Owned.Cordon:
		return "waiting for its cordon to lift", api.StallWorkloadsNotReady
	case u.Order != p.id, len(u.Workloads) == 0 && m.spec.Watched == nil:
		// What an earlier pin broke must not hold up the next.
	case p.isStillAhead(u.Until.Time):
		return "watching its pods", ""
	case m.Pods == nil:
		wait, stall = "waiting for its pods", api.StallWorkloadsNotReady
	case m.Pods.Harm != "":
		wait, stall = m.Pods.Harm, api.StallPodsNotReady
	case m.Pods.Left > 0:
		wait, stall = m.Pods.Obstacle, api.StallWorkloadsNotReady
	case u.Begun && u.WasReady && m.unhealthyReason(true) != "":
		wait, stall = m.unhealthyReason(true), api.StallNodeUnhealthy
	}
	if stall == "" {
		m.spec.Update = nil
	} else {
		p.recheckAt(p.Now.Add(PodsInterval))
	}
	return wait, stall
}
