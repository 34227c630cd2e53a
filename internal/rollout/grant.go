package rollout

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
)

// keepSlots drops a slot once its KilnNode has changed since the grant and shows no update. The write
// that begins an update has a precondition, so from then on not even a controller with stale knowledge can begin it.
func (p *planner) keepSlots() {
	p.Status.Slots = slices.DeleteFunc(p.Status.Slots, func(slot api.Slot) bool {
		i, found := slices.BinarySearchFunc(p.members, slot.Node, func(m *member, name string) int { return cmp.Compare(m.Name, name) })
		if !found || p.members[i].Record.UID != slot.UID {
			return true
		}
		m := p.members[i]
		m.granted = m.Record.Generation <= slot.Generation
		return !m.granted && m.spec.Update == nil
	})
}

// The order in which nodes get a slot.
const (
	rankHealthy = iota
	rankUnhealthy
	rankReboot
	rankRecycle
	rankDeferred
	rankNone
)

func (p *planner) rank(m *member) int {
	staged := m.State == Staged || m.State == Blocked
	if p.stopped() || !staged && (p.trial || !p.recycles(m) && !m.mayReboot()) {
		return rankNone
	}
	healthy := m.ailment(true) == ""
	// An unhealthy node proves nothing as a canary. A silent one may be dead, or what an undo is meant to mend.
	if !healthy && (p.trial || !staged || m.silent() && !undoing(p.Pool)) {
		return rankNone
	}
	switch d := m.deferral(p.id); {
	case d != nil && p.Now.Before(d.Until.Time):
		p.wake(d.Until.Time)
		return rankNone
	case d != nil:
		return rankDeferred
	case !staged && m.reboots:
		return rankReboot
	case !staged:
		return rankRecycle
	case !healthy:
		return rankUnhealthy
	}
	return rankHealthy
}

// load is what the nodes in slots take up.
type load struct {
	used  int
	zones map[string]bool
	// canaries counts, by group, the nodes that have the pins or are on their way.
	canaries map[string]int
}

func (l *load) add(m *member) {
	l.used++
	l.zones[m.zone()] = true
}

func (p *planner) grant() {
	l := load{zones: map[string]bool{}, canaries: map[string]int{}}
	var free []*member
	for _, m := range p.members {
		p.resume(m)
		u := m.spec.Update
		if p.tried(m) || m.granted || u != nil && u.Order == p.id && (u.Step == Draining || u.Step == Switching) {
			l.canaries[p.group(m)]++
		}
		switch {
		case u != nil:
			l.add(m)
		case m.Record.Spec.Update != nil:
			l.add(m) // its slot is free once that is stored
		case p.tried(m) && m.ailment(true) != "":
			l.used++ // the pins may be what ails it
		default:
			free = append(free, m)
		}
	}
	reboots := p.countReboots()
	wanted := func(m *member) bool {
		if m.mayReboot() {
			return reboots.allow(p.group(m), p.policy.canary)
		}
		return !p.trial || l.canaries[p.group(m)] < p.policy.canary
	}
	queue := p.queue(slices.DeleteFunc(free, func(m *member) bool { return !wanted(m) }))
	if len(queue) == 0 {
		return
	}
	for _, m := range queue {
		if l.used < p.policy.budget && wanted(m) && (len(l.zones) == 0 || len(l.zones) == 1 && l.zones[m.zone()]) && p.windowOpen(m) {
			l.add(m)
			l.canaries[p.group(m)]++
			reboots.begun[p.group(m)]++
			p.Status.Slots, p.Status.Zone = append(p.Status.Slots, api.Slot{Node: m.Name, UID: m.Record.UID, Generation: m.Record.Generation}), m.zone()
			p.begin(m)
			m.held = Standing{State: Updating, Message: m.spec.Update.Step}
		}
	}
}

// resume begins an update in a slot that the node already has.
func (p *planner) resume(m *member) {
	switch u := m.spec.Update; {
	case u == nil && m.granted && p.rank(m) != rankNone:
		p.begin(m)
	case u == nil && m.granted:
		// Only a write can give the slot back.
		m.spec.Update = &api.Update{Order: p.id, Node: m.Node.Node.UID, Step: Settling, Since: metav1.NewTime(p.Now)}
	case u != nil && u.Step == Checking && u.Order != p.id && m.State == Staged && !p.stopped():
		// An earlier pin left it unhealthy, and this one may be the cure.
		p.begin(m)
	}
}

// queue returns the nodes of the best rank that any has, the present zone first.
func (p *planner) queue(free []*member) (queue []*member) {
	best := rankNone - 1
	// Pods that are moved too early would land on nodes that have yet to be patched.
	early := slices.ContainsFunc(p.members, func(m *member) bool { return m.due && m.State != Blocked && m.stall == "" })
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

func (p *planner) windowOpen(m *member) bool {
	// The hurry of a patch must not carry over to a later reboot.
	hurried := p.Pool.Annotations[NowKey] == p.Status.Revision
	if m.mayReboot() {
		hurried = p.rebootAsks(RebootNow)
	}
	if p.opening.IsZero() {
		p.opening = opens(p.policy.windows, p.Now)
	}
	start := p.opening
	if start.Equal(p.Now) || hurried {
		return true
	}
	p.waitsFor = start
	p.wake(start)
	return false
}
