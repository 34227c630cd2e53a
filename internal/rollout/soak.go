package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
)

const (
	// A canary fails at its third setback, or once it has been unhealthy for canaryPatience.
	maxSetbacks    = 3
	canaryPatience = 15 * time.Minute
	// soakInterval is how often a canary's pods are looked at. They keep the time of a restart, so none is missed.
	soakInterval = 10 * time.Second
)

// soak is how the canaries of a trial stand.
type soak struct {
	// digest changes with each setback.
	digest string
	// healthy is true if all have finished their update, and are well.
	healthy bool
	// podsSeen is false if the pods of one could not be read.
	podsSeen bool
}

func (p *planner) watchCanaries() soak {
	trial := p.Status.Trial
	result, marks, earlier := soak{healthy: true, podsSeen: true}, []string{trial.ID}, trial.Canaries
	trial.Canaries = nil
	for _, m := range p.members {
		if !p.isCanary(m, p.onTrial) {
			continue
		}
		if u := m.spec.Update; u != nil {
			result.healthy = false
			if (m.slotStanding.stall == api.StallNodeUnhealthy || m.slotStanding.stall == api.StallPodsNotReady) && p.current(u) &&
				!p.isStillAhead(u.Since.Add(canaryPatience)) {
				p.failCanary(m, m.slotStanding.Message)
			}
			continue
		}
		if m.spec.Watched != nil {
			result.podsSeen = result.podsSeen && m.Pods != nil
			p.recheckAt(p.Now.Add(soakInterval))
		}
		var before *api.Canary
		if i, found := slices.BinarySearchFunc(earlier, m.Name,
			func(c api.Canary, name string) int { return cmp.Compare(c.Node, name) }); found {
			before = &earlier[i]
		}
		c := p.watchCanary(m, before)
		result.healthy = result.healthy && c.UnhealthySince.IsZero()
		trial.Canaries = append(trial.Canaries, c)
		marks = append(marks, fmt.Sprint(c.Node, " ", c.Restarts, " ", c.Disturbed.Unix()))
	}
	result.digest = digest(marks...)
	return result
}

// watchCanary compares a canary with how it was in the pass before, if it was one then.
func (p *planner) watchCanary(m *member, before *api.Canary) api.Canary {
	c := *cmp.Or(before, &api.Canary{Node: m.Name, UID: m.Node.Node.UID})
	pods := cmp.Or(m.Pods, &Pods{})
	var setback string
	if changed := m.readiness().LastTransitionTime; changed.After(c.Disturbed.Time) {
		c.Disturbed, setback = changed, "its Node changed its readiness"
	}
	if pods.Disturbed.After(c.Disturbed.Time) {
		c.Disturbed, setback = metav1.NewTime(pods.Disturbed), "pod "+pods.DisturbedPod+" restarted or changed its readiness"
	}
	if restarts := m.Record.Status.Restarts; restarts != c.Restarts {
		c.Restarts, setback = restarts, "its containerd, kubelet or agent crashed"
	}

	why, stall := m.unhealthyReason(true), api.StallNodeUnhealthy
	if why == "" {
		why, stall = pods.Harm, api.StallPodsNotReady
	}
	switch {
	case why == "" && (m.Pods != nil || m.spec.Watched == nil):
		c.UnhealthySince = metav1.Time{}
	case why == "":
	case c.UnhealthySince.IsZero():
		c.UnhealthySince, setback = metav1.NewTime(p.Now), cmp.Or(setback, why)
	}
	if why != "" {
		m.set(m.State, stall, why)
		if !p.isStillAhead(c.UnhealthySince.Add(canaryPatience)) {
			p.failCanary(m, why)
		}
	}

	// One crash shows in several ways within moments, and counts once.
	if before != nil && setback != "" && !p.Now.Before(c.LastSetback.Add(min(p.policy.soak/5, time.Minute))) && c.Setbacks < maxSetbacks {
		c.Setbacks, c.LastSetback = c.Setbacks+1, metav1.NewTime(p.Now)
	}
	if c.Setbacks >= maxSetbacks {
		p.failCanary(m, fmt.Sprintf("its soak was broken off %d times, last because %s", c.Setbacks, setback))
	}
	return c
}
