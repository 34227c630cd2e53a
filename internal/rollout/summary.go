package rollout

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
)

// The phases of a pool.
const (
	PhaseStaging   = "Staging"
	PhaseCanary    = "Canary"
	PhaseSoaking   = "Soaking"
	PhaseWaves     = "Waves"
	PhaseRecycling = "Recycling"
	PhaseRebooting = "Rebooting"
	PhaseWaiting   = "Waiting"
	PhasePaused    = "Paused"
	PhaseHalted    = "Halted"
	PhaseComplete  = "Complete"
)

// Phases lists them all.
var Phases = []string{PhaseStaging, PhaseCanary, PhaseSoaking, PhaseWaves, PhaseRecycling, PhaseRebooting, PhaseWaiting, PhasePaused, PhaseHalted, PhaseComplete}

// AtRest reports whether a phase lasts until someone acts.
func AtRest(phase string) bool {
	return phase == PhasePaused || phase == PhaseHalted || phase == PhaseComplete
}

// Stalls lists the reasons of a true Stalled condition, the gravest first.
var Stalls = []string{"NodeFailed", "Refused", "NodeUnhealthy", "NodeSilent", "WorkloadsNotReady", "DrainBlocked", "RecycleBlocked", "Retrying"}

func (p *planner) summarize() {
	p.Status.Nodes = map[string]int32{}
	recycling, updating, rebooting := false, false, 0
	for _, m := range p.members {
		u := m.spec.Update
		recycling = recycling || p.recycles(m)
		updating = updating || m.due || u != nil && u.Reboot == "" && !p.recycles(m)
		if m.reboots || u != nil && u.Reboot != "" {
			rebooting++
		}
		if m.held.State != "" && m.State != Failed {
			m.set(m.held.State, m.held.stall, m.held.Message)
		}
		p.Status.Nodes[string(m.State)]++
		p.Plan.Nodes = append(p.Plan.Nodes, m.Standing)
	}
	if r := p.Status.Reboot; r != nil && rebooting == 0 && r.Lost == nil {
		r.Done = true
	}
	phase, message := p.phase(updating, recycling, rebooting)
	p.Status.Phase = phase
	p.Conditions = []metav1.Condition{condition(api.ConditionProgressing, !AtRest(phase), phase, message), p.stalled(message), p.patched()}
}

func (p *planner) count(states ...State) (n int) {
	for _, state := range states {
		n += int(p.Status.Nodes[string(state)])
	}
	return n
}

func (p *planner) phase(updating, recycling bool, rebooting int) (phase, message string) {
	s := &p.Status
	done := fmt.Sprintf("%d of %d nodes run the pins", p.count(Current, OldShims), len(p.members))
	lost := p.count(Failed, Refused)
	switch {
	case s.Reboot != nil && s.Reboot.Lost != nil:
		return PhaseHalted, fmt.Sprintf("not back from a reboot in time: %s. Mend or delete those, and run `nodekiln rollout retry`", some(s.Reboot.Lost, ", "))
	case !p.trial && !updating && !recycling && rebooting == 0 && lost == 0:
		return PhaseComplete, done
	case p.halted:
		return PhaseHalted, fmt.Sprintf("%s; failed: %s. Change the pin, or run `nodekiln rollout retry` or `undo`", done, some(s.Failed, ", "))
	case p.paused:
		return PhasePaused, done + "; `nodekiln rollout resume` goes on"
	case s.SoakedSince != nil:
		return PhaseSoaking, "the canaries must stay healthy until " + s.SoakedSince.Add(p.policy.soak).UTC().Format(time.RFC3339)
	case !updating && !recycling && lost > 0 && !slices.ContainsFunc(p.members, (*member).mayReboot):
		return PhaseHalted, fmt.Sprintf("%s, and %d failed or were refused", done, lost)
	case p.barren != "":
		return PhaseHalted, fmt.Sprintf("%s; no %s node can be a canary. Change the pin, run `nodekiln rollout retry`, or label those nodes %s", done, p.barren, SkipLabel)
	case !p.waitsFor.IsZero() && p.count(Updating) == 0:
		return PhaseWaiting, done + "; the next window opens at " + p.waitsFor.UTC().Format(time.RFC3339)
	case p.trial && p.count(Pending, Retrying) > 0 && p.count(Staged, Updating, Blocked, Current, OldShims) == 0:
		return PhaseStaging, "the nodes are fetching and checking the pins"
	case p.trial:
		return PhaseCanary, done + "; each distro and architecture needs its Ready canaries"
	case updating:
		return PhaseWaves, done
	case rebooting > 0:
		return PhaseRebooting, fmt.Sprintf("nodes left to reboot: %d", rebooting)
	}
	return PhaseRecycling, fmt.Sprintf("nodes with pods on an old shim: %d", p.count(OldShims, Updating))
}

func (p *planner) stalled(progress string) metav1.Condition {
	for _, reason := range Stalls {
		var lines []string
		for _, m := range p.members {
			if m.stall == reason {
				lines = append(lines, m.Name+": "+m.Message)
			}
		}
		if lines != nil {
			return condition(api.ConditionStalled, true, reason, some(lines, " | "))
		}
	}
	if p.Status.Phase == PhaseHalted {
		return condition(api.ConditionStalled, true, "NodeFailed", progress)
	}
	return condition(api.ConditionStalled, false, "NothingInTheWay", "no node is held up")
}

func (p *planner) patched() metav1.Condition {
	var behind, old []string
	for _, m := range p.members {
		report := &m.Record.Status
		// Only a containerd that answers can say which pods it has.
		if m.Changes != nil || lacksAgent(report, p.pins) || busy(report) || report.Broken != "" || report.Running[api.Containerd].SHA256 == "" {
			behind = append(behind, m.Name)
		} else if report.OldShims != nil {
			old = append(old, m.Name)
		}
	}
	switch {
	case behind != nil:
		return condition(api.ConditionPatched, false, "NodesBehind", "not known to run the pins: "+some(behind, ", "))
	case old != nil:
		return condition(api.ConditionPatched, false, "OldShims", "pods still run on an old shim on "+some(old, ", ")+"; `nodekiln rollout recycle` evicts them")
	}
	return condition(api.ConditionPatched, true, "AllCurrent", "every node and pod runs the pins")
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
