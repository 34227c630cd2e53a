package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// The phases of a pool.
const (
	PhaseStaging           = "Staging"
	PhaseCanary            = "Canary"
	PhaseSoaking           = "Soaking"
	PhaseAwaitingPromotion = "AwaitingPromotion"
	PhaseWaves             = "Waves"
	PhaseRecycling         = "Recycling"
	PhaseRebooting         = "Rebooting"
	PhaseWaiting           = "Waiting"
	PhasePaused            = "Paused"
	PhaseHalted            = "Halted"
	PhaseComplete          = "Complete"
)

// Phases lists them all.
var Phases = []string{
	PhaseStaging, PhaseCanary, PhaseSoaking, PhaseAwaitingPromotion, PhaseWaves, PhaseRecycling, PhaseRebooting,
	PhaseWaiting, PhasePaused, PhaseHalted, PhaseComplete,
}

// AtRest reports whether a phase lasts until someone acts.
func AtRest(phase string) bool {
	return phase == PhasePaused || phase == PhaseAwaitingPromotion || phase == PhaseHalted || phase == PhaseComplete
}

// Stalls lists the reasons of a true Stalled condition, the gravest first.
var Stalls = []string{
	"NodeFailed", "Refused", "NodesDown", "NodeUnhealthy", "PodsNotReady", "NodeSilent", "AgentSilent",
	"WorkloadsNotReady", "DrainBlocked", "RecycleBlocked", "Retrying",
}

// work counts the nodes that each operation is not finished with, and those that have failed or are refused.
type work struct{ switches, reboots, recycles, failed int }

func (p *planner) workLeft() (left work) {
	for _, m := range p.members {
		var busyWith api.Operation
		if m.spec.Update != nil {
			busyWith = OperationOf(m.spec.Update)
		} else if m.spec.Canary {
			busyWith = p.onTrial
		}
		if m.due || busyWith == api.OperationSwitch {
			left.switches++
		}
		if m.reboots || busyWith == api.OperationReboot || p.downSinceReboot(m) {
			left.reboots++
		}
		if m.recycles || busyWith == api.OperationRecycle {
			left.recycles++
		}
		if m.State == Failed || m.State == Refused {
			left.failed++
		}
	}
	return left
}

func (p *planner) summarize() {
	s, left, outsiders := &p.Status, p.workLeft(), p.outsiders()
	rebootsGoOn := slices.ContainsFunc(p.members, (*member).mayReboot)
	s.Nodes, s.Switching = map[string]int32{}, 0
	for _, m := range p.members {
		if u := m.spec.Update; u != nil && (u.Step == Switching || u.Step == Rebooting) && m.held.stall == "" {
			s.Switching++
		}
		p.show(m)
		p.Plan.Nodes = append(p.Plan.Nodes, m.Standing)
	}
	p.Plan.Nodes = append(p.Plan.Nodes, outsiders...)
	if outsiders != nil {
		slices.SortStableFunc(p.Plan.Nodes, func(a, b Standing) int { return cmp.Compare(a.Name, b.Name) })
	}
	for _, node := range p.Plan.Nodes {
		s.Nodes[string(node.State)]++
	}
	p.closeRequests(left)
	phase, message := p.phase(left, rebootsGoOn)
	s.Phase = phase
	if phase == PhaseComplete {
		s.Vanished = nil
	}
	p.Conditions = []metav1.Condition{condition(api.ConditionProgressing, !AtRest(phase), phase, message), p.stalled(message), p.patched(outsiders)}
}

// show settles how a node is shown, once no decision depends on its state any more.
func (p *planner) show(m *member) {
	m.doubt = p.doubt(m.Node, m.Keeps)
	switch {
	case m.held.State != "" && m.State != Failed:
		m.set(m.held.State, m.held.stall, m.held.Message)
	case m.doubt != "" && (m.State == Current || m.State == OldShims):
		m.State = Unverified
		if m.stall == "" {
			m.Message = m.doubt
		}
	case m.Record.Status.Set == "" && m.State == Starting && !cluster.Starting(m.Node.Node):
		m.State = Unverified // it takes pods, with no agent to speak for it
	case m.Keeps != nil:
		m.Message = cmp.Or(m.Message, DescribeKept(m.Keeps))
	}
}

func (p *planner) count(states ...State) (n int) {
	for _, state := range states {
		n += int(p.Status.Nodes[string(state)])
	}
	return n
}

// phase takes whether any node may yet be rebooted, which failed pins do not hold up.
func (p *planner) phase(left work, rebootsGoOn bool) (phase, message string) {
	s := &p.Status
	done := fmt.Sprintf("%d of %d nodes run the pins", p.count(Current, OldShims), len(p.Plan.Nodes))
	if len(p.Plan.Nodes) == 0 {
		done = "the pool has no nodes"
	}
	idle := left.switches == 0 && left.recycles == 0
	switch {
	case s.Reboot != nil && s.Reboot.Lost != nil:
		return PhaseHalted, "not back from a reboot in time: " + some(s.Reboot.Lost, ", ") + ". Mend or delete those, and run `nodekiln rollout retry`"
	case s.Trial != nil && s.Trial.Failure != "":
		return PhaseHalted, s.Trial.Failure + ". Mend the cause, and run `nodekiln rollout retry`; or `undo` a pin"
	case p.tooManyVanished():
		return PhaseHalted, "deleted or released in the middle of a change: " + some(s.Vanished, ", ") + ". If it did not kill them, run `nodekiln rollout retry`"
	case p.unconfirmed && !p.unapproved && idle && left.reboots == 0:
		return PhaseHalted, unconfirmedReboot
	case !p.unapproved && idle && left.reboots == 0 && left.failed == 0:
		return PhaseComplete, done
	case p.halted:
		return PhaseHalted, fmt.Sprintf("%s; failed: %s. Change the pin, or run `nodekiln rollout retry` or `undo`", done, some(s.Failed, ", "))
	case p.paused:
		return PhasePaused, done + "; `nodekiln rollout resume` goes on"
	case p.awaitsPromotion:
		return PhaseAwaitingPromotion, done + "; `nodekiln rollout promote` lets the others follow the canaries"
	case s.SoakedSince != nil:
		return PhaseSoaking, "the canaries must stay healthy until " + s.SoakedSince.Add(p.policy.soak).UTC().Format(time.RFC3339)
	case idle && left.failed > 0 && !rebootsGoOn:
		return PhaseHalted, fmt.Sprintf("%s, and %d failed or were refused", done, left.failed)
	case p.barren != "":
		return PhaseHalted, fmt.Sprintf("%s; no %s node can be a canary. Change the pin, run `nodekiln rollout retry`, or label those nodes %s", done, p.barren, SkipLabel)
	case !p.waitsFor.IsZero() && p.count(Updating) == 0:
		return PhaseWaiting, done + "; the next window opens at " + p.waitsFor.UTC().Format(time.RFC3339)
	case p.unapproved && p.count(Pending, Retrying) > 0 && p.count(Staged, Updating, Blocked, Current, OldShims, Unverified) == 0:
		return PhaseStaging, "the nodes are fetching and checking the pins"
	case p.onTrial == api.OperationSwitch:
		return PhaseCanary, done + "; each distro and architecture needs its Ready canaries"
	case left.switches > 0:
		return PhaseWaves, done
	case left.reboots > 0:
		return PhaseRebooting, fmt.Sprintf("nodes left to reboot: %d", left.reboots)
	}
	return PhaseRecycling, fmt.Sprintf("nodes left to recycle: %d", left.recycles)
}

func (p *planner) stalled(progress string) metav1.Condition {
	lines := map[string][]string{}
	if trial := p.Status.Trial; trial != nil && trial.Failure != "" {
		lines["NodeFailed"] = []string{trial.Failure}
	}
	if p.unconfirmed {
		lines["Refused"] = []string{unconfirmedReboot}
	}
	if p.heldBy != nil {
		lines["NodesDown"] = []string{fmt.Sprintf("no node is drained or rebooted while these fill maxUnavailable by being down: %s. "+
			"Mend or delete them, or label them %s", some(slices.Sorted(slices.Values(p.heldBy)), ", "), SkipLabel)}
	}
	for _, m := range p.members {
		if m.stall != "" {
			lines[m.stall] = append(lines[m.stall], m.Name+": "+m.Message)
		}
	}
	for _, reason := range Stalls {
		if lines[reason] != nil {
			return condition(api.ConditionStalled, true, reason, some(lines[reason], " | "))
		}
	}
	if p.Status.Phase == PhaseHalted {
		return condition(api.ConditionStalled, true, "NodeFailed", progress)
	}
	return condition(api.ConditionStalled, false, "NothingInTheWay", "no node is held up")
}

func condition(kind string, holds bool, reason, message string) metav1.Condition {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	return metav1.Condition{Type: kind, Status: status, Reason: reason, Message: message}
}

// some lists the first three.
func some(items []string, separator string) string {
	if len(items) > 3 {
		items = append(slices.Clone(items[:3]), fmt.Sprintf("and %d more", len(items)-3))
	}
	return strings.Join(items, separator)
}
