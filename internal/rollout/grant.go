package rollout

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// keepSlots drops a slot once its KilnNode has changed since the grant and shows no update. The write
// that begins an update has a precondition, so from then on not even a controller with stale knowledge can begin it.
func (p *planner) keepSlots() {
	p.Status.Slots = slices.DeleteFunc(p.Status.Slots, func(slot api.Slot) bool {
		if m := p.member(slot.Node); m != nil && m.Record.UID == slot.UID {
			m.granted = m.Record.Generation <= slot.Generation
			if m.granted || m.spec.Update != nil {
				return false
			}
		}
		// An update that ends by itself clears Begun first.
		if slot.Begun != "" {
			p.addVanished(slot.Node)
			if op, known := operations[slot.Begun]; known {
				op.setProven(&p.Status, false)
			}
		}
		return true
	})
}

// markSlots notes which nodes are in the middle of a change, for when one of them vanishes.
func (p *planner) markSlots() {
	for i := range p.Status.Slots {
		slot := &p.Status.Slots[i]
		slot.Begun = ""
		if u := p.member(slot.Node).spec.Update; u != nil && u.Begun && u.WasReady && u.Retire == "" && p.current(u) {
			slot.Begun = OperationOf(u)
		}
	}
}

// The order in which nodes get a slot.
const (
	rankHealthy = iota
	rankUnhealthy
	rankRetire
	rankReboot
	rankRecycle
	rankDeferred
	rankNone
)

func (p *planner) rank(m *member) int {
	op := m.next()
	if op == "" || p.stopped() || cluster.Leaving(m.Node.Node) {
		return rankNone
	}
	healthy := m.unhealthyReason(true) == ""
	switch {
	case healthy && op != p.onTrial && !p.proven(op):
		return rankNone
	case healthy:
	case op != api.OperationSwitch || p.unapproved, op == p.onTrial && !IsDown(m.Node.Node):
		return rankNone // it would prove nothing as a canary, and only a pin can mend it
	case m.silent() && !m.answeredWhileSilent() && !p.isUndo:
		return rankNone // it may be dead, and would switch at its return, whatever else is under way then
	}
	switch d := m.deferral(p.id); {
	case d != nil && p.isStillAhead(d.Until.Time):
		return rankNone
	case d != nil:
		return rankDeferred
	case op == api.OperationRetire:
		return rankRetire
	case op == api.OperationReboot:
		return rankReboot
	case op == api.OperationRecycle:
		return rankRecycle
	case !healthy:
		return rankUnhealthy
	}
	return rankHealthy
}

// answeredWhileSilent is true for a staged node whose agent has outlived its kubelet.
func (m *member) answeredWhileSilent() bool {
	o := m.Record.Spec.Order
	return o != nil && o.Given.After(m.readiness().LastTransitionTime.Time)
}

func (p *planner) grant() {
	l := p.measure()
	var free []*member
	for _, m := range p.members {
		switch {
		case m.inUpdate():
			p.resume(l, m)
		case IsDown(m.Node.Node):
			if p.rank(m) != rankNone {
				p.start(l, m) // a repair waits for no other node
			}
		case m.next() != p.onTrial || l.canaries[m.group()] < p.policy.canary:
			free = append(free, m)
		}
	}
	for _, m := range p.queue(free) {
		p.start(l, m)
	}
}

// start gives a node a slot, if there is room for it.
func (p *planner) start(l *budgetUse, m *member) {
	op := m.next()
	if !p.hasRoomFor(l, m, op) || !p.windowOpen(m, op) {
		return
	}
	p.Status.Slots = append(p.Status.Slots, api.Slot{Node: m.Name, UID: m.Record.UID, Generation: m.Record.Generation})
	p.begin(l, m)
	l.take(m)
	if !m.inRepair() {
		p.Status.Zone = m.zone()
	}
}

// resume begins an update in a slot that the node already has.
func (p *planner) resume(l *budgetUse, m *member) {
	switch u := m.spec.Update; {
	case u == nil && m.granted && p.rank(m) != rankNone && p.hasRoomFor(l, m, m.next()):
		p.begin(l, m)
		if m.inRepair() && m.spec.Update.Cordon {
			l.repairDrains++
		}
	case u == nil && m.granted:
		// Only a write can give the slot back.
		m.spec.Update = &api.Update{Order: p.id, Node: m.Node.Node.UID, Step: api.StepSettling, Since: metav1.NewTime(p.Now)}
	case u != nil && u.Step == api.StepChecking && u.Order != p.id && m.State == Staged && !p.stopped() &&
		m.unhealthyReason(u.WasReady) != "":
		// An earlier pin left it unhealthy, and this one may be the cure.
		if u.WasReady || p.rank(m) != rankNone && p.hasRoomFor(l, m, api.OperationSwitch) {
			p.begin(l, m)
		}
	}
}

// queue returns the nodes of the best rank that any has, the present zone first.
func (p *planner) queue(free []*member) (queue []*member) {
	best := rankNone - 1
	// Pods that are moved too early would land on nodes that have yet to be patched.
	early := slices.ContainsFunc(p.members, func(m *member) bool {
		return m.due && m.State != Blocked && m.stall == "" && !cluster.Leaving(m.Node.Node)
	})
	for _, m := range free {
		rank := p.rank(m)
		if rank > best || early && !m.due {
			continue
		} else if rank < best {
			best, queue = rank, nil
		}
		queue = append(queue, m)
	}
	elsewhere := func(m *member) int {
		if m.zone() == p.Status.Zone {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(queue, func(a, b *member) int {
		if best == rankDeferred {
			return a.spec.Deferred.Until.Compare(b.spec.Deferred.Until.Time)
		}
		return cmp.Or(elsewhere(a)-elsewhere(b), cmp.Compare(a.zone(), b.zone()))
	})
	return queue
}

func (p *planner) windowOpen(m *member, op api.Operation) bool {
	if p.opening.IsZero() {
		p.opening = nextOpening(p.policy.windows, p.Now)
	}
	start := p.opening
	if start.Equal(p.Now) || p.ignoresWindows(m, op) {
		return true
	}
	p.waitsFor = start
	p.recheckAt(start)
	return false
}
