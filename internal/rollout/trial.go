package rollout

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
)

// tried reports whether a rollout brought the node to the pins.
func (p *planner) tried(m *member) bool {
	return p.Pool != nil && m.spec.Switched == p.Status.Revision && m.Changes == nil && !skips(m.Node.Node.Labels)
}

// judgeTrial approves the pins once the canaries have been healthy, with no restart, for the whole soak.
func (p *planner) judgeTrial() {
	s := &p.Status
	health, complete := p.canaries()
	switch {
	case !p.trial || p.stopped() || !complete && p.policy.canary > 0:
		s.SoakedSince, s.Canaries = nil, ""
		return
	case s.SoakedSince == nil || s.Canaries != health:
		s.SoakedSince, s.Canaries = new(metav1.NewTime(p.Now)), health
	}
	if end := s.SoakedSince.Add(p.policy.soak); p.Now.Before(end) && p.policy.canary > 0 {
		p.wake(end)
		return
	}
	s.Previous, s.Approved = new(s.Approved), api.Pins{Components: p.pins}
	s.SoakedSince, s.Canaries, p.trial = nil, "", false
}

// canaries returns a digest of their health, and whether every group has its own and all are well.
func (p *planner) canaries() (health string, complete bool) {
	type tally struct{ done, due, lost int }
	groups, marks := map[string]tally{}, []string{p.Status.Revision}
	complete = slices.ContainsFunc(p.members, func(m *member) bool {
		return (m.State == Current || m.State == OldShims || m.State == OldAgent && p.tried(m)) && m.ailment(true) == ""
	})
	for _, m := range p.members {
		g := groups[p.group(m)]
		switch {
		case p.tried(m):
			g.done++
			if p.trial {
				marks = append(marks, fmt.Sprint(m.Name, " ", m.Record.Status.Restarts, " ", m.readiness().LastTransitionTime.Unix()))
			}
			if why := m.ailment(true); why != "" && m.spec.Update == nil {
				m.set(m.State, "NodeUnhealthy", why)
			}
			complete = complete && m.spec.Update == nil && m.stall != "NodeUnhealthy"
		case m.due:
			g.due++
		case m.State == Failed || m.State == Refused:
			g.lost++
		}
		groups[p.group(m)] = g
	}
	for name, g := range groups {
		complete = complete && (g.done >= p.policy.canary || g.due == 0)
		if p.trial && p.policy.canary > 0 && g.done+g.due == 0 && g.lost > 0 {
			p.barren = max(p.barren, name)
		}
	}
	return digest(marks...), complete
}
