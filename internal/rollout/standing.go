package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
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

	// Unverified has nothing left to change, but is not known to run the pins.
	Unverified State = "Unverified"
	// Unmanaged has the pool's label and no KilnNode, and Absent has a KilnNode and no Node.
	Unmanaged State = "Unmanaged"
	Absent    State = "Absent"
)

// States lists them all.
var States = []State{Current, OldShims, Starting, Pending, Retrying, Staged, Updating, Blocked, Failed, Refused, Skipped,
	Unverified, Unmanaged, Absent}

// Standing is one node's place in the rollout.
type Standing struct {
	Name    string        `json:"name"`
	State   State         `json:"state"`
	Changes []Change      `json:"changes,omitempty"`
	Needs   versions.Step `json:"takes,omitempty"`
	// Keeps lists the pins that the node does not take, since its image has a later version.
	Keeps []Change `json:"keeps,omitempty"`
	// Message may hold text that the node wrote.
	Message string `json:"message,omitempty"`

	// stall is the reason for the pool's Stalled condition, if this node gives one.
	stall api.StallReason
	// due is true if the node is to be brought to the pins through a slot.
	due bool
	// reboots is true if the pool's request has yet to reboot the node.
	reboots bool
	// recycles is true if the pool's request has yet to replace the node's pods.
	recycles bool
	// retires is true if the pool's request has yet to have the node replaced.
	retires bool
	// goal is what is approved, for a new node that lacks it.
	goal *Target
}

// Due reports whether the rollout has yet to bring the node to the pins, and may.
func (s Standing) Due() bool { return s.due }

// Reboots reports whether the pool's request has yet to reboot the node.
func (s Standing) Reboots() bool { return s.reboots }

// Recycles reports whether the pool's request has yet to replace the node's pods.
func (s Standing) Recycles() bool { return s.recycles }

// Retires reports whether the pool's request has yet to have the node replaced.
func (s Standing) Retires() bool { return s.retires }

func (s *Standing) set(state State, stall api.StallReason, message string) {
	s.State, s.stall, s.Message = state, stall, message
}

func (p *planner) classify(m *member) {
	report, labels := &m.Record.Status, m.Node.Node.Labels
	if p.Pool == nil {
		m.State = Skipped
		return
	}
	m.Keeps = p.keptVersions(report)
	m.target = p.target.withPins(withoutKept(forImage(report, p.target.Pins), m.Keeps))
	m.Changes = changes(report, m.target)
	if m.Changes != nil {
		m.Needs = neededStep(m.Changes, p.policy.drain)
	}
	if slices.ContainsFunc(m.Changes, isConfig) || m.Changes != nil && m.progress(p.id).Cost != "" {
		m.Needs = versions.Greater(m.Needs, p.configStep(m))
	}
	if slices.ContainsFunc(m.Changes, isPackages) {
		m.Needs = versions.Greater(m.Needs, p.packagesStep(m))
	}
	progress := m.progress(p.id)
	switch {
	case report.Set == "":
		m.Changes, m.Needs = nil, ""
		m.set(Starting, "", "its agent has not reported yet")
	case m.spec.Update == nil && cluster.Starting(m.Node.Node):
		p.classifyNew(m)
	case progress.Phase.IsFailure() && !hasSkipLabel(labels):
		m.set(Failed, api.StallNodeFailed, string(progress.Phase)+": "+progress.Message)
	case m.Changes == nil && !inSwitch(report):
		p.classifyCurrent(m)
	case hasSkipLabel(labels):
		m.set(Skipped, "", "it has the label "+SkipLabel)
	default:
		p.classifyDue(m, progress)
	}
}

func (p *planner) classifyNew(m *member) {
	report, approved := &m.Record.Status, p.approved
	m.State = Starting
	if MayStart(p.Pool, report, m.Node.Node.Labels) || hasSkipLabel(report.Labels) {
		return
	}
	if err := p.refusal(m, approved.withPins(PinsFor(p.Pool, report, approved.Pins)), true); err != nil {
		m.set(Refused, api.StallRefused, err.Error())
		return
	}
	m.goal = &approved
	if progress := m.progress(p.idOf(approved)); progress.Phase.IsFailure() {
		m.set(Failed, api.StallNodeFailed, "it keeps its startup taint. "+string(progress.Phase)+": "+progress.Message)
	} else if progress.Phase == api.OrderRetrying {
		m.set(Starting, api.StallRetrying, progress.Message)
	} else {
		p.awaitAnswer(m, p.idOf(approved))
	}
}

func (p *planner) classifyCurrent(m *member) {
	m.State = Current
	if old := m.Record.Status.OldShims; old != nil {
		m.set(OldShims, "", fmt.Sprintf("pods on an old shim: %d", old.Count))
		if d := m.deferral(p.id); d != nil {
			m.set(OldShims, api.StallRecycleBlocked, d.Message)
		}
	}
}

func (p *planner) classifyDue(m *member, progress api.Progress) {
	if err := p.refusal(m, m.target, false); err != nil {
		m.set(Refused, api.StallRefused, err.Error())
		return
	}
	m.due, m.State = true, Pending
	switch d := m.deferral(p.id); {
	case progress.Phase == api.OrderRetrying:
		m.set(Retrying, api.StallRetrying, progress.Message)
	case progress.Phase == api.OrderStaged && d != nil:
		m.set(Blocked, api.StallDrainBlocked, d.Message)
	case progress.Phase == api.OrderStaged:
		m.State = Staged
	default:
		p.awaitAnswer(m, p.id)
	}
	if m.silent() {
		m.set(m.State, api.StallNodeSilent, m.unhealthyReason(true))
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
	if phase := m.progress(id).Phase; phase == api.OrderStaging {
		limit, what = stagingPatience, "finished its download"
	} else if phase != "" {
		return
	}
	if o == nil || o.ID != id || o.Given.IsZero() {
		return
	}
	if !p.isStillAhead(o.Given.Add(limit)) {
		m.set(m.State, api.StallAgentSilent, "its agent has not "+what+"; see `systemctl status nodekiln-agent` there")
	}
}

func (m *member) deferral(id string) *api.Deferral {
	if d := m.spec.Deferred; d != nil && d.Order == id {
		return d
	}
	return nil
}
