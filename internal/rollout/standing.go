package rollout

import (
	"fmt"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/compat"
	"github.com/nodekiln/nodekiln/internal/order"
)

// State is where one node stands.
type State string

// The states.
const (
	Current  State = "Current"
	OldShims State = "OldShims"
	Starting State = "Starting"
	Pending  State = "Pending"
	Retrying State = "Retrying"
	Staged   State = "Staged"
	Updating State = "Updating"
	Blocked  State = "Blocked"
	Failed   State = "Failed"
	Refused  State = "Refused"
	Skipped  State = "Skipped"
	OldAgent State = "OldAgent"
)

// States lists them all.
var States = []State{Current, OldShims, Starting, Pending, Retrying, Staged, Updating, Blocked, Failed, Refused, Skipped, OldAgent}

// Standing is one node's place in the rollout.
type Standing struct {
	Name    string      `json:"name"`
	State   State       `json:"state"`
	Changes []Change    `json:"changes,omitempty"`
	Takes   compat.Step `json:"takes,omitempty"`
	// Message may hold text that the node wrote.
	Message string `json:"message,omitempty"`

	// stall is the reason for the pool's Stalled condition, if this node gives one.
	stall string
	// due is true if the node is to be brought to the pins through a slot.
	due bool
	// reboots is true if the pool's request has yet to reboot the node.
	reboots bool
	// goal holds the approved pins, for a new node that lacks them.
	goal *Pins
}

// Due reports whether the rollout has yet to bring the node to the pins, and may.
func (s Standing) Due() bool { return s.due }

func (s *Standing) set(state State, stall, message string) {
	s.State, s.stall, s.Message = state, stall, message
}

func (p *planner) classify(m *member) {
	report, labels := &m.Record.Status, m.Node.Node.Labels
	if p.Pool == nil {
		m.State = Skipped
		return
	}
	if m.Changes = changes(report, p.pins); m.Changes != nil {
		m.Takes = takes(m.Changes, p.policy.drain)
	}
	progress := m.progress(p.id)
	switch {
	case report.Set == "":
		m.Changes, m.Takes = nil, ""
		m.set(Starting, "", "its agent has not reported yet")
	case m.spec.Update == nil && cluster.Starting(m.Node.Node):
		p.classifyNew(m)
	case order.Lost(progress.Phase) && !skips(labels):
		m.set(Failed, "NodeFailed", progress.Phase+": "+progress.Message)
	case m.Changes == nil && !busy(report):
		p.classifyCurrent(m)
	case !capable(report):
		m.set(OldAgent, "", "its agent cannot patch; replace the node with one from a new image")
	case skips(labels):
		m.set(Skipped, "", "it has the label "+SkipLabel)
	default:
		p.classifyDue(m, progress)
	}
}

func (p *planner) classifyNew(m *member) {
	report, approved := &m.Record.Status, p.Status.Approved.Components
	m.State = Starting
	if MayStart(p.Pool, report, m.Node.Node.Labels) || skips(report.Labels) {
		return
	}
	if err := p.refusal(m, approved, true); err != nil {
		m.set(Refused, "Refused", err.Error())
		return
	}
	m.goal = &approved
	if progress := m.progress(p.idOf(approved)); order.Lost(progress.Phase) {
		m.set(Failed, "NodeFailed", "it keeps its startup taint. "+progress.Phase+": "+progress.Message)
	} else if progress.Phase == order.Retrying {
		m.set(Starting, "Retrying", progress.Message)
	}
}

func (p *planner) classifyCurrent(m *member) {
	if m.State = Current; !can(&m.Record.Status, order.ReplaceAgent) && lacksAgent(&m.Record.Status, p.pins) {
		m.set(OldAgent, "", "its agent cannot replace itself; replace the node with one from a new image")
	}
	if old := m.Record.Status.OldShims; old != nil {
		m.set(OldShims, "", fmt.Sprintf("pods on an old shim: %d", old.Count))
		if d := m.deferral(p.id); d != nil {
			m.set(OldShims, "RecycleBlocked", d.Message)
		}
	}
}

func (p *planner) classifyDue(m *member, progress api.Progress) {
	if err := p.refusal(m, p.pins, false); err != nil {
		m.set(Refused, "Refused", err.Error())
		return
	}
	m.due, m.State = true, Pending
	switch d := m.deferral(p.id); {
	case progress.Phase == order.Retrying:
		m.set(Retrying, "Retrying", progress.Message)
	case progress.Phase == order.Staged && d != nil:
		m.set(Blocked, "DrainBlocked", d.Message)
	case progress.Phase == order.Staged:
		m.State = Staged
	}
	if m.silent() {
		m.set(m.State, "NodeSilent", m.ailment(true))
	}
}

func (m *member) deferral(id string) *api.Deferral {
	if d := m.spec.Deferred; d != nil && d.Order == id {
		return d
	}
	return nil
}
