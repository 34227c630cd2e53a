package rollout

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
)

// evicting is the step Draining, or Recycling.
func (p *planner) evicting(m *member, u *api.Update) (wait string) {
	// A recycle goes on until the replacements run, though the last old shim has gone before that.
	cleared := u.Recycle != "" && p.current(u) && m.Record.Status.OldShims == nil && !p.stopped()
	if !cleared && !p.stillWanted(m, u) {
		u.Step = api.StepChecking
		return ""
	}
	p.recheckAt(p.Now.Add(PodsInterval))
	pods := cmp.Or(m.Pods, &Pods{Left: 1, Obstacle: podsUnread})
	p.allowForGrace(u, pods)
	switch {
	case pods.Left == 0 && u.Step == api.StepDraining:
		p.beginOperation(m, u)
	case pods.Left == 0 && cleared:
		u.Step, m.spec.Recycled, m.spec.Deferred = api.StepChecking, u.Recycle, nil
	case pods.Hopeless || !p.Now.Before(u.Since.Add(p.policy.drainTimeout)) && !p.Now.Before(u.Until.Time):
		p.giveUp(m, u, pods)
	case m.Pods == nil:
	case len(without(pods.Workloads, u.Workloads)) > 0:
		u.Workloads = slices.Concat(u.Workloads, without(pods.Workloads, u.Workloads))
	default:
		p.Evict = append(p.Evict, m.Name)
		return pods.Obstacle
	}
	return ""
}

// allowForGrace keeps a drain going while a pod takes the time that it asked for, and a little longer for what that frees.
func (p *planner) allowForGrace(u *api.Update, pods *Pods) {
	margin := min(p.policy.drainTimeout/2, time.Minute)
	soon := p.Now.Add(margin)
	if p.Now.Before(pods.EndsBy) && u.Since.Add(p.policy.drainTimeout).Before(soon) && u.Until.Time.Before(soon) {
		u.Until = metav1.NewTime(soon.Add(margin))
	}
}

// giveUp puts a node off until later.
func (p *planner) giveUp(m *member, u *api.Update, pods *Pods) {
	message := cmp.Or(pods.Obstacle, "its pods did not go in time; raise rollout.drainTimeout")
	m.spec.Deferred = &api.Deferral{Order: p.id, Until: metav1.NewTime(p.Now.Add(p.policy.drainTimeout)), Message: message}
	if u.Step == api.StepRecycling {
		m.spec.Recycled = u.Recycle // all that can be replaced has been, so it serves as a canary
	}
	// Others must not wait for the very workload that blocked this node.
	u.Step, u.Workloads = api.StepChecking, without(u.Workloads, pods.Workloads)
}

func without(all, some []api.Workload) []api.Workload {
	return slices.DeleteFunc(slices.Clone(all), func(w api.Workload) bool {
		return slices.ContainsFunc(some, func(other api.Workload) bool {
			other.Ready = w.Ready
			return other == w
		})
	})
}
