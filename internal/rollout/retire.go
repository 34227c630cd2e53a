package rollout

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

const nothingRemovesIt = "it is drained, and nothing has removed it. It has no NodeClaim and no Machine, and the Cluster Autoscaler " +
	"leaves a group that is at its minimum size. Raise the group's size or end the machine, or run `nodekiln rollout retire --cancel`"

func (p *planner) retireAsks(word string) bool {
	return slices.Contains(splitAnnotation(p.Pool.Annotations[RetireKey]), word)
}

func (p *planner) hasWantedBuild(m *member) bool {
	build := m.Record.Status.Image.Build
	return build != "" && p.retireAsks(RetireBuild+build)
}

// isReplacement is true for a node that was launched during this attempt.
func (p *planner) isReplacement(m *member) bool {
	return !m.spec.Adopted && m.spec.Identity.Admitted.After(p.Status.Retire.Since.Time)
}

// readRetire finds the nodes that the pool's request has yet to replace, and halts for a new one that has an old image.
func (p *planner) readRetire() {
	if p.Pool == nil || p.Pool.Annotations[RetireKey] == "" {
		p.Status.Retire = nil
		return
	}
	request, r := digest(p.Pool.Annotations[RetireKey]), p.Status.Retire
	if r == nil || r.Request != request || r.Attempt != p.Status.Attempt && !r.Done {
		r = &api.RetireStatus{Request: request, Since: metav1.NewTime(p.Now), Attempt: p.Status.Attempt}
		p.Status.Retire = r
	}
	for _, m := range p.members {
		node := m.Node.Node
		switch {
		case r.Done, m.Record.Status.Set == "", p.hasWantedBuild(m), hasSkipLabel(node.Labels):
		case cluster.ControlPlane(node):
			m.Message = cmp.Or(m.Message, "it is of the control plane, and so is not retired")
		case !p.isReplacement(m):
			m.retires = m.coveredSince(r.Since)
			p.explainRetire(m)
		case !slices.Contains(r.OldImage, m.Name) && len(r.OldImage) < maxFailedNames:
			r.OldImage = append(r.OldImage, m.Name)
		}
	}
	p.halted = p.halted || r.OldImage != nil
}

func (p *planner) explainRetire(m *member) {
	switch d, why := m.deferral(p.id), m.unhealthyReason(true); {
	case !m.mayRetire():
	case cluster.Leaving(m.Node.Node):
		m.set(m.State, "", "it is being deleted")
	case d != nil:
		m.set(m.State, api.StallDrainBlocked, d.Message)
	case why != "":
		m.set(m.State, api.StallNodeUnhealthy, "it is not retired while "+why)
	case m.stall == "":
		m.set(m.State, "", "it waits to be retired")
	}
}

// mayRetire lets a node get its pins first, since it may stay for days yet.
func (m *member) mayRetire() bool { return m.retires && !m.due && m.State != Starting }

// retiring waits for a drained node to go. Once its owner has been told, that cannot be called off.
func (p *planner) retiring(m *member, u *api.Update) (wait string, stall api.StallReason) {
	p.recheckAt(p.Now.Add(PodsInterval))
	pods := cmp.Or(m.Pods, &Pods{Obstacle: "its owner could not be read; see the controller's log"})
	isLate := !p.isStillAhead(u.Since.Add(p.removalPatience()))
	switch {
	case pods.IsRemoved || cluster.Leaving(m.Node.Node):
		if isLate {
			return "its owner has begun to remove it, and has not finished; see that controller's log", api.StallNotRemoved
		}
		return "its owner is removing it", ""
	case m.Pods != nil && !p.stillWanted(m, u):
		u.Step = api.StepChecking
		return "", ""
	case m.Pods != nil:
		p.Remove = append(p.Remove, m.Name)
	}
	if isLate || m.Pods != nil && pods.Obstacle != "" {
		return cmp.Or(pods.Obstacle, nothingRemovesIt), api.StallNotRemoved
	}
	return "waiting for its owner to remove it", ""
}

// removalPatience is by default twice the time that the Cluster Autoscaler lets a node stand empty.
func (p *planner) removalPatience() time.Duration { return 2 * p.policy.drainTimeout }

// followDepartures keeps the slot of each retired node until it is made up for.
func (p *planner) followDepartures() {
	r := p.Status.Retire
	if r == nil {
		return
	}
	// Those that are still here are listed anew, before their owners hear of them.
	r.Leaving = slices.DeleteFunc(r.Leaving, func(d api.Departure) bool {
		m := p.member(d.Node)
		return m != nil && m.Node.Node.UID == d.UID
	})
	var left []api.Departure
	spare, isBuildProven := p.countReplacements()
	for _, d := range r.Leaving {
		// Its workloads are looked at from the next pass on.
		if d.Gone == nil {
			d.Gone = new(metav1.NewTime(p.Now))
			left = append(left, d)
			p.recheckAt(p.Now)
			continue
		}
		if !p.isMadeUpFor(d, spare > 0, isBuildProven) {
			left = append(left, d)
			continue
		}
		r.Proven = true
		if spare > 0 {
			spare, r.Replaced = spare-1, r.Replaced+1
		}
	}
	for _, m := range p.members {
		if u := m.spec.Update; u != nil && u.Step == api.StepRetiring {
			left = append(left,
				api.Departure{Node: m.Name, UID: u.Node, Workloads: u.Workloads, OneForOne: m.Pods != nil && m.Pods.OneForOne})
		}
	}
	r.Leaving = left
}

// countReplacements returns how many healthy ones have not made up for a node yet, and whether the wanted build is known to work.
func (p *planner) countReplacements() (spare int, isBuildProven bool) {
	r, all := p.Status.Retire, int32(0)
	for _, m := range p.members {
		if p.isReplacement(m) {
			all++
		}
		if !p.hasWantedBuild(m) || m.State == Starting || m.State == Failed || m.unhealthyReason(true) != "" {
			continue
		}
		if p.retiresAlone() && p.isStillAhead(m.readiness().LastTransitionTime.Add(p.policy.soak)) {
			continue
		}
		isBuildProven = true
		if p.isReplacement(m) {
			spare++
		}
	}
	// One that has gone again, as by a scale-down, must not be owed for ever.
	r.Replaced = min(r.Replaced, all)
	return spare - int(r.Replaced), isBuildProven
}

// retiresAlone is true until the first replacement has passed its soak.
func (p *planner) retiresAlone() bool { return !p.Status.Retire.Proven && p.policy.canary > 0 }

// isMadeUpFor needs no replacement where an autoscaler has found room for the pods without one.
func (p *planner) isMadeUpFor(d api.Departure, hasReplacement, isBuildProven bool) bool {
	p.recheckAt(p.Now.Add(soakInterval))
	isLate := !p.isStillAhead(d.Gone.Add(p.removalPatience() + p.policy.soak))
	var lack string
	switch {
	case !hasReplacement && (d.OneForOne || !isBuildProven || !isLate):
		lack = "no new node of the wanted build is healthy; see what launches this pool's machines"
	case d.Workloads != nil && p.Displaced == nil:
		lack = podsUnread
	case d.Workloads != nil && p.Displaced.Left > 0:
		lack = p.Displaced.Obstacle
	default:
		return !p.retiresAlone() || p.isRetirementPromoted()
	}
	if isLate {
		p.shortfall = d.Node + " is gone, and " + lack + ". `nodekiln rollout retry` goes on without that"
	}
	return false
}

func (p *planner) isRetirementPromoted() bool {
	if p.policy.promote != api.PromoteManual || !slices.ContainsFunc(p.members, (*member).mayRetire) {
		return true
	}
	trial := &api.Trial{ID: p.trialID(api.OperationRetire)}
	if promoted(p.Pool, trial) {
		return true
	}
	if p.Status.Trial == nil {
		p.Status.Trial, p.awaitsPromotion = trial, true
	}
	return false
}

// gone counts the retired nodes that are not made up for yet.
func (p *planner) gone() (n int) {
	if r := p.Status.Retire; r != nil {
		for _, d := range r.Leaving {
			if d.Gone != nil {
				n++
			}
		}
	}
	return n
}
