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

// work counts the nodes that each operation is not finished with, and those that have failed or are refused.
type work struct{ switches, reboots, recycles, retires, failed int }

func (p *planner) workLeft() (left work) {
	left.retires = p.gone()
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
		if m.retires || busyWith == api.OperationRetire {
			left.retires++
		}
		if m.State == Failed || m.State == Refused {
			left.failed++
		}
	}
	return left
}

func (p *planner) summarize() {
	s, left, outsiders := &p.Status, p.workLeft(), p.unreachableNodes()
	rebootsGoOn := slices.ContainsFunc(p.members, (*member).mayReboot)
	s.Nodes, s.Switching = map[string]int32{}, 0
	for _, m := range p.members {
		if u := m.spec.Update; u != nil && (u.Step == api.StepSwitching || u.Step == api.StepRebooting) && m.slotStanding.stall == "" {
			s.Switching++
		}
		p.setShownState(m)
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
	if phase == api.PhaseComplete {
		s.Vanished = nil
	}
	p.Conditions = []metav1.Condition{
		condition(api.ConditionProgressing, !phase.AtRest(), string(phase), message), p.stalled(message), p.patched(outsiders),
	}
}

// setShownState settles how a node is shown, once no decision depends on its state any more.
func (p *planner) setShownState(m *member) {
	m.unverified = p.unverifiedReason(m.Node, m.Keeps)
	switch {
	case m.slotStanding.State != "" && m.State != Failed:
		m.set(m.slotStanding.State, m.slotStanding.stall, m.slotStanding.Message)
	case m.unverified != "" && (m.State == Current || m.State == OldShims):
		m.State = Unverified
		if m.stall == "" {
			m.Message = m.unverified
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
func (p *planner) phase(left work, rebootsGoOn bool) (phase api.RolloutPhase, message string) {
	s := &p.Status
	done := fmt.Sprintf("%d of %d nodes run the %s", p.count(Current, OldShims), len(p.Plan.Nodes), p.targetInWords())
	if len(p.Plan.Nodes) == 0 {
		done = "the pool has no nodes"
	}
	idle := left.switches == 0 && left.recycles == 0 && left.retires == 0
	switch {
	case p.invalid != "":
		return api.PhaseHalted, p.invalid
	case s.Reboot != nil && s.Reboot.Lost != nil:
		return api.PhaseHalted,
			"not back from a reboot in time: " + firstFew(s.Reboot.Lost, ", ") + ". Mend or delete those, and run `nodekiln rollout retry`"
	case s.Retire != nil && s.Retire.OldImage != nil:
		return api.PhaseHalted, "new nodes came with another build than the wanted one: " + firstFew(s.Retire.OldImage, ", ") +
			". Point what launches them at the new image, and run `nodekiln rollout retry`"
	case s.Trial != nil && s.Trial.Failure != "":
		return api.PhaseHalted, s.Trial.Failure + ". Mend the cause, and run `nodekiln rollout retry`; or `undo` a pin"
	case p.tooManyVanished():
		return api.PhaseHalted, "deleted or released in the middle of a change: " + firstFew(s.Vanished, ", ") +
			". If it did not kill them, run `nodekiln rollout retry`"
	case p.unconfirmed && !p.unapproved && idle && left.reboots == 0:
		return api.PhaseHalted, unconfirmedReboot
	case !p.unapproved && idle && left.reboots == 0 && left.failed == 0:
		return api.PhaseComplete, done
	case p.halted:
		return api.PhaseHalted,
			fmt.Sprintf("%s; failed: %s. Change the pin, or run `nodekiln rollout retry` or `undo`", done, firstFew(s.Failed, ", "))
	case p.paused:
		return api.PhasePaused, done + "; `nodekiln rollout resume` goes on"
	case p.awaitsPromotion:
		return api.PhaseAwaitingPromotion, done + "; `nodekiln rollout promote` lets the others follow the canaries"
	case s.SoakedSince != nil:
		return api.PhaseSoaking, "the canaries must stay healthy until " + s.SoakedSince.Add(p.policy.soak).UTC().Format(time.RFC3339)
	case idle && left.failed > 0 && !rebootsGoOn:
		return api.PhaseHalted, fmt.Sprintf("%s, and %d failed or were refused", done, left.failed)
	case p.groupWithoutCanary != "":
		return api.PhaseHalted,
			fmt.Sprintf("%s; no %s node can be a canary. Change the pin, run `nodekiln rollout retry`, or label those nodes %s", done,
				p.groupWithoutCanary, SkipLabel)
	case !p.waitsFor.IsZero() && p.count(Updating) == 0:
		return api.PhaseWaiting, done + "; the next window opens at " + p.waitsFor.UTC().Format(time.RFC3339)
	case p.unapproved && p.count(Pending, Retrying) > 0 && p.count(Staged, Updating, Blocked, Current, OldShims, Unverified) == 0:
		return api.PhaseStaging, "the nodes are fetching and checking the pins"
	case p.onTrial == api.OperationSwitch:
		return api.PhaseCanary, done + "; each distro and architecture needs its Ready canaries"
	case left.switches > 0:
		return api.PhaseWaves, done
	case left.retires > 0:
		return api.PhaseRetiring, fmt.Sprintf("nodes left to replace: %d", left.retires)
	case left.reboots > 0:
		return api.PhaseRebooting, fmt.Sprintf("nodes left to reboot: %d", left.reboots)
	}
	return api.PhaseRecycling, fmt.Sprintf("nodes left to recycle: %d", left.recycles)
}

func (p *planner) stalled(progress string) metav1.Condition {
	lines := map[api.StallReason][]string{}
	if trial := p.Status.Trial; trial != nil && trial.Failure != "" {
		lines[api.StallNodeFailed] = []string{trial.Failure}
	}
	if p.invalid != "" {
		lines[api.StallRefused] = []string{p.invalid}
	} else if p.unconfirmed {
		lines[api.StallRefused] = []string{unconfirmedReboot}
	}
	if p.shortfall != "" {
		lines[api.StallNotReplaced] = []string{p.shortfall}
	}
	if p.blockingNodes != nil {
		lines[api.StallNodesDown] = []string{fmt.Sprintf(
			"no node is drained or rebooted while these fill maxUnavailable by being down: %s. "+
				"Mend or delete them, or label them %s", firstFew(slices.Sorted(slices.Values(p.blockingNodes)), ", "), SkipLabel)}
	}
	for _, m := range p.members {
		if m.stall != "" {
			lines[m.stall] = append(lines[m.stall], m.Name+": "+m.Message)
		}
	}
	for _, reason := range api.StallReasons {
		if lines[reason] != nil {
			return condition(api.ConditionStalled, true, string(reason), firstFew(lines[reason], " | "))
		}
	}
	if p.Status.Phase == api.PhaseHalted {
		return condition(api.ConditionStalled, true, string(api.StallNodeFailed), progress)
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

// firstFew lists the first three.
func firstFew(items []string, separator string) string {
	if len(items) > 3 {
		items = append(slices.Clone(items[:3]), fmt.Sprintf("and %d more", len(items)-3))
	}
	return strings.Join(items, separator)
}
