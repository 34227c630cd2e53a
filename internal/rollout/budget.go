package rollout

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// controlPlaneInterval is how often a pool looks whether another has finished with its control-plane node.
const controlPlaneInterval = 5 * time.Second

// budgetUse is what a pool has out of service.
type budgetUse struct {
	// used counts the slots that are taken, and zones holds their zones.
	used  int
	zones map[string]bool
	// down names the nodes that are down and hold no slot.
	down []string
	// repairDrains counts those of them that are drained for their repair.
	repairDrains int
	// canaries counts them by group, those on their way included.
	canaries map[string]int
	// controlPlane names the pool's control-plane nodes that are in an update.
	controlPlane []string
}

// inUpdate is true until the end of an update is stored.
func (m *member) inUpdate() bool {
	return m.granted || m.spec.Update != nil || m.Record.Spec.Update != nil
}

// inRepair is true for a node that was down before its update, and still is. It takes nothing more from the pool.
func (m *member) inRepair() bool {
	u := cmp.Or(m.spec.Update, m.Record.Spec.Update)
	return u != nil && !u.WasReady && IsDown(m.Node.Node)
}

func (p *planner) measure() *budgetUse {
	l := &budgetUse{zones: map[string]bool{}, canaries: map[string]int{}, used: p.gone()}
	for _, m := range p.members {
		if p.isCanary(m, p.onTrial) {
			l.canaries[m.group()]++
		}
		switch {
		case m.inUpdate():
			l.take(m)
		case p.finished(m, api.OperationSwitch) && m.unhealthyReason(true) != "" && !cluster.Leaving(m.Node.Node):
			l.used++ // the pins may be the cause
		case IsDown(m.Node.Node):
			l.down = append(l.down, m.Name)
			continue
		}
		if m.inRepair() {
			l.down = append(l.down, m.Name)
		}
	}
	for _, node := range p.Unmanaged {
		if IsDown(node) {
			l.down = append(l.down, node.Name)
		}
	}
	return l
}

// take counts a node that is in an update.
func (l *budgetUse) take(m *member) {
	if cluster.ControlPlane(m.Node.Node) {
		l.controlPlane = append(l.controlPlane, m.Name)
	}
	if !m.inRepair() {
		l.used++
		l.zones[m.zone()] = true
	} else if u := m.spec.Update; u != nil && u.Cordon {
		l.repairDrains++
	}
}

// hasRoomFor reports whether a node may begin an operation now. It notes the reason if that is one to tell.
func (p *planner) hasRoomFor(l *budgetUse, m *member, op api.Operation) bool {
	used := l.used
	if m.granted {
		used--
	}
	switch {
	case !p.controlPlaneAllows(l, m, op):
		return false
	case IsDown(m.Node.Node):
		// The pods of a node that is not Ready may still serve, so such drains have a limit of their own.
		return !operations[op].disrupts(m) || l.repairDrains < p.policy.budget
	case op == p.onTrial && l.canaries[m.group()] >= p.policy.canary:
		return false
	case used >= p.policy.budget, op == api.OperationRetire && p.retiresAlone() && used > 0:
		return false
	case operations[op].disrupts(m) && used+len(l.down) >= p.policy.budget:
		if used == 0 {
			p.blockingNodes = l.down
		}
		return false
	}
	return len(l.zones) == 0 || len(l.zones) == 1 && l.zones[m.zone()]
}

// controlPlaneAllows lets one such node at a time update in the whole cluster, and takes none out while another is down.
func (p *planner) controlPlaneAllows(l *budgetUse, m *member, op api.Operation) bool {
	if !cluster.ControlPlane(m.Node.Node) {
		return true
	}
	updating := p.ControlPlane.Updating
	if i := slices.IndexFunc(l.controlPlane, func(name string) bool { return name != m.Name }); i >= 0 {
		updating = l.controlPlane[i]
	}
	if updating != "" {
		m.set(m.State, m.stall, "it waits for the update of the control-plane node "+updating)
	} else if down := p.controlPlaneDown(m); down != "" && operations[op].disrupts(m) {
		m.set(m.State, api.StallNodesDown, "it waits while the control-plane node "+down+" is down")
	} else {
		return true
	}
	p.recheckAt(p.Now.Add(controlPlaneInterval))
	return false
}

// controlPlaneDown names a node whose absence makes this one needed for etcd's quorum.
func (p *planner) controlPlaneDown(m *member) string {
	if !cluster.ControlPlane(m.Node.Node) || IsDown(m.Node.Node) {
		return ""
	}
	for _, other := range p.members {
		if cluster.ControlPlane(other.Node.Node) && IsDown(other.Node.Node) {
			return other.Name
		}
	}
	return p.ControlPlane.Down
}
