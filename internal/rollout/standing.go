package rollout

import (
	"fmt"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/order"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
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

	// Unverified has nothing left to change, but is not known to run the pins.
	Unverified State = "Unverified"
	// Unmanaged has the pool's label and no KilnNode, and Absent has a KilnNode and no Node.
	Unmanaged State = "Unmanaged"
	Absent    State = "Absent"
)

// States lists them all.
var States = []State{Current, OldShims, Starting, Pending, Retrying, Staged, Updating, Blocked, Failed, Refused, Skipped, OldAgent,
	Unverified, Unmanaged, Absent}

// Standing is one node's place in the rollout.
type Standing struct {
	Name    string        `json:"name"`
	State   State         `json:"state"`
	Changes []Change      `json:"changes,omitempty"`
	Takes   versions.Step `json:"takes,omitempty"`
	// Keeps lists the pins that the node does not take, since its image has a later version.
	Keeps []Change `json:"keeps,omitempty"`
	// Message may hold text that the node wrote.
	Message string `json:"message,omitempty"`

	// stall is the reason for the pool's Stalled condition, if this node gives one.
	stall string
	// due is true if the node is to be brought to the pins through a slot.
	due bool
	// reboots is true if the pool's request has yet to reboot the node.
	reboots bool
	// recycles is true if the pool's request has yet to replace the node's pods.
	recycles bool
	// goal holds the approved pins, for a new node that lacks them.
	goal *Pins
}

// Due reports whether the rollout has yet to bring the node to the pins, and may.
func (s Standing) Due() bool { return s.due }

// Reboots reports whether the pool's request has yet to reboot the node.
func (s Standing) Reboots() bool { return s.reboots }

// Recycles reports whether the pool's request has yet to replace the node's pods.
func (s Standing) Recycles() bool { return s.recycles }

func (s *Standing) set(state State, stall, message string) {
	s.State, s.stall, s.Message = state, stall, message
}

func (p *planner) classify(m *member) {
	report, labels := &m.Record.Status, m.Node.Node.Labels
	if p.Pool == nil {
		m.State = Skipped
		return
	}
	m.Keeps = p.keeps(report)
	m.pins = except(p.pins, m.Keeps)
	if m.Changes = changes(report, m.pins); m.Changes != nil {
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
	if err := p.refusal(m, PinsFor(p.Pool, report, approved), true); err != nil {
		m.set(Refused, "Refused", err.Error())
		return
	}
	m.goal = &approved
	if progress := m.progress(p.idOf(approved)); order.Lost(progress.Phase) {
		m.set(Failed, "NodeFailed", "it keeps its startup taint. "+progress.Phase+": "+progress.Message)
	} else if progress.Phase == order.Retrying {
		m.set(Starting, "Retrying", progress.Message)
	} else {
		p.awaitAnswer(m, p.idOf(approved))
	}
}

func (p *planner) classifyCurrent(m *member) {
	if m.State = Current; !can(&m.Record.Status, order.ReplaceAgent) && lacksAgent(&m.Record.Status, m.pins) {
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
	if err := p.refusal(m, m.pins, false); err != nil {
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
	default:
		p.awaitAnswer(m, p.id)
	}
	if m.silent() {
		m.set(m.State, "NodeSilent", m.unhealthyReason(true))
	} else if cluster.Leaving(m.Node.Node) {
		m.set(m.State, m.stall, "it is being deleted, and so is not updated")
	}
}

// An agent has answerPatience to take up an order, and stagingPatience to fetch and check its files.
const (
	answerPatience  = 2 * time.Minute
	stagingPatience = 20 * time.Minute
)

// awaitAnswer stalls on an agent that may be dead, though its kubelet is not.
func (p *planner) awaitAnswer(m *member, id string) {
	o, limit, what := m.spec.Order, answerPatience, "answered its order"
	if phase := m.progress(id).Phase; phase == order.Staging {
		limit, what = stagingPatience, "finished its download"
	} else if phase != "" {
		return
	}
	if o == nil || o.ID != id || o.Given.IsZero() {
		return
	}
	if !p.before(o.Given.Add(limit)) {
		m.set(m.State, "AgentSilent", "its agent has not "+what+"; see `systemctl status nodekiln-agent` there")
	}
}

func (m *member) deferral(id string) *api.Deferral {
	if d := m.spec.Deferred; d != nil && d.Order == id {
		return d
	}
	return nil
}
