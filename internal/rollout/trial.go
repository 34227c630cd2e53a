package rollout

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// trialOrder is the order in which operations get their trials. A pool has one trial at a time.
var trialOrder = []api.Operation{api.OperationSwitch, api.OperationReboot, api.OperationRecycle}

func (p *planner) trialID(op api.Operation) string {
	if op == api.OperationSwitch {
		return p.id
	}
	r, _ := operations[op].request(p) // it is on trial, so there is one
	return p.id + "-" + r.id
}

// chooseTrial finds the operation that has yet to pass its canaries.
func (p *planner) chooseTrial() {
	stored := p.Status.Trial
	p.Status.Trial = nil
	p.Status.Untried = slices.DeleteFunc(p.Status.Untried, func(u api.Untried) bool {
		if operations[u.Operation] == nil {
			return true
		}
		back := slices.ContainsFunc(p.members, func(m *member) bool {
			return p.needs(m, u.Operation) && m.canBeCanary() && m.group() == u.Group
		})
		if back {
			operations[u.Operation].setProven(&p.Status, false)
		}
		return back
	})
	for _, op := range trialOrder {
		if p.Pool == nil || p.proven(op) {
			continue
		}
		trial := stored
		if id := p.trialID(op); trial == nil || trial.ID != id {
			trial = &api.Trial{ID: id}
		}
		concerned := func(m *member) bool { return p.isCanary(m, op) || p.needs(m, op) && m.canBeCanary() }
		if p.unapproved || trial.Failure != "" || slices.ContainsFunc(p.members, concerned) {
			p.onTrial, p.Status.Trial = op, trial
			p.halted = p.halted || trial.Failure != ""
			return
		}
	}
}

// isCanary reports whether a node tries the operation ahead of the others. Any node that runs unapproved pins does.
func (p *planner) isCanary(m *member, op api.Operation) bool {
	if op == "" || !m.spec.Canary && !p.unapproved {
		return false
	}
	return p.finished(m, op) || p.underWay(m, op)
}

// canBeCanary is false for a node that the trial would wait for in vain.
func (m *member) canBeCanary() bool {
	return cluster.Ready(m.Node.Node) && !cluster.Leaving(m.Node.Node) && m.stall != api.StallAgentSilent
}

// judgeTrial passes an operation once its canaries have been healthy, with no restart, for the whole soak.
func (p *planner) judgeTrial() {
	s := &p.Status
	if p.onTrial == "" {
		s.SoakedSince, s.Canaries = nil, ""
		return
	}
	soak, count := p.watchCanaries(), p.countCanaries()
	// With no node there is nothing to wait for. The first that runs pods and lacks the pins will be a canary.
	untried := p.policy.canary == 0 || len(p.members) == 0 && s.Vanished == nil && s.Failed == nil
	switch {
	case p.stopped() || !untried && (!soak.healthy || !count.enough):
		s.SoakedSince, s.Canaries = nil, ""
		return
	case s.SoakedSince == nil || s.Canaries != soak.digest:
		s.SoakedSince, s.Canaries = new(metav1.NewTime(p.Now)), soak.digest
	}
	end := s.SoakedSince.Add(p.policy.soak)
	switch {
	case !untried && p.Now.Before(end):
		p.recheckAt(end)
	case !untried && !soak.podsSeen:
	case p.policy.promote == api.PromoteManual && !promoted(p.Pool, s.Trial) && (p.unapproved || count.waiting > 0):
		p.awaitsPromotion = true
	default:
		p.passTrial(count)
	}
}

// passTrial ends a trial. If it had no canary, or none of some group, it opens again as soon as a node can be one.
func (p *planner) passTrial(count canaryCount) {
	s := &p.Status
	if p.unapproved {
		s.OnTrial = nil
		s.Previous, s.Approved = new(s.Approved), p.target.stored()
	}
	operations[p.onTrial].setProven(s, count.canaries > 0)
	s.Untried = slices.DeleteFunc(s.Untried, func(u api.Untried) bool { return u.Operation == p.onTrial })
	for _, group := range slices.Sorted(slices.Values(count.untried)) {
		s.Untried = append(s.Untried, api.Untried{Operation: p.onTrial, Group: group})
	}
	for _, m := range p.members {
		m.spec.Canary = false
	}
	s.Trial, s.SoakedSince, s.Canaries, p.unapproved, p.onTrial = nil, nil, "", false, ""
}

type canaryCount struct {
	// enough is true once each group has its canaries, or has no node left that could be one.
	enough bool
	// untried names the groups that have no canary, since all their nodes are down.
	untried []string
	// waiting counts the nodes that the operation has yet to reach.
	canaries, waiting int
}

func (p *planner) countCanaries() (count canaryCount) {
	type tally struct{ canaries, able, unable, failed int }
	groups, healthyOnPins := map[string]tally{}, false
	for _, m := range p.members {
		g := groups[m.group()]
		switch {
		case p.isCanary(m, p.onTrial):
			g.canaries++
			count.canaries++
		case p.needs(m, p.onTrial) && m.canBeCanary():
			g.able++
		case p.needs(m, p.onTrial):
			g.unable++
		case m.State == Failed || m.State == Refused:
			g.failed++
		}
		groups[m.group()] = g
		healthyOnPins = healthyOnPins || (m.State == Current || m.State == OldShims) && m.unhealthyReason(true) == ""
	}
	// Pins that the nodes have from their image need no canary to be approved.
	count.enough = count.canaries > 0 || p.unapproved && healthyOnPins
	for name, g := range groups {
		count.enough = count.enough && (g.canaries >= p.policy.canary || g.able == 0)
		if g.canaries == 0 && g.unable > 0 {
			count.untried = append(count.untried, name)
		}
		count.waiting += g.able + g.unable
		if p.unapproved && p.policy.canary > 0 && g.canaries+g.able+g.unable == 0 && g.failed > 0 {
			p.groupWithoutCanary = max(p.groupWithoutCanary, name)
		}
	}
	return count
}

// countVanished takes a canary that was deleted or released for a sign that the change may have killed it.
func (p *planner) countVanished() {
	s := &p.Status
	if s.Trial != nil {
		s.Trial.Canaries = slices.DeleteFunc(s.Trial.Canaries, func(c api.Canary) bool {
			m := p.member(c.Node)
			gone := m == nil || m.Node.Node.UID != c.UID || m.Record.Status.Set == ""
			if gone {
				p.addVanished(c.Node)
			}
			return gone
		})
	}
	p.halted = p.halted || p.tooManyVanished()
}

func (p *planner) addVanished(name string) {
	if len(p.Status.Vanished) < maxFailedNames {
		p.Status.Vanished = append(p.Status.Vanished, name)
	}
}

// tooManyVanished allows one more than maxFailures does, since clouds also take machines away by chance.
func (p *planner) tooManyVanished() bool {
	return len(p.Status.Vanished) > min(p.policy.maxFailures, maxFailedNames-1)
}

// failCanary halts the pool whatever maxFailures says: the node has not gone back, and the next would fare the same.
func (p *planner) failCanary(m *member, why string) {
	if trial := p.Status.Trial; trial.Failure == "" {
		trial.Failure = fmt.Sprintf("the canary %s has failed: %s", m.Name, why)
	}
	p.halted = true
}
