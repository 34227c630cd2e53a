package rollout

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/compat"
	"github.com/nodekiln/nodekiln/internal/order"
)

// The steps of a slot: Draining if need be and Switching or Rebooting, or else Recycling; then Checking and Settling.
const (
	Draining  = "Draining"
	Switching = "Switching"
	Recycling = "Recycling"
	Rebooting = "Rebooting"
	// Checking keeps any cordon until the node is healthy.
	Checking = "Checking"
	// Settling waits for the cordon to lift, and for evicted workloads.
	Settling = "Settling"
)

const (
	// PodsInterval is how often the pods of a slot are looked at.
	PodsInterval = 2 * time.Second
	// patience is how long a step may wait before it counts as stalled.
	patience = 5 * time.Minute
)

// begin starts a node's slot.
func (p *planner) begin(m *member) {
	u := api.Update{Order: p.id, Node: m.Node.Node.UID, Since: metav1.NewTime(p.Now), WasReady: cluster.Ready(m.Node.Node)}
	if old := m.spec.Update; old != nil {
		u.Cordon, u.WasReady = old.Cordon, old.WasReady
	}
	switch {
	case m.reboots && !m.due:
		if u.Step, u.Cordon, u.Reboot = Draining, true, p.Status.Reboot.Request; p.policy.drain == "Never" {
			m.beginReboot(&u)
		}
	case m.State == OldShims:
		u.Step = Recycling
	case m.Takes == compat.Drain:
		u.Step, u.Cordon = Draining, true
	default:
		u.Step, m.spec.Order = Switching, p.order(m, order.Switch, false)
	}
	m.spec.Update = &u
}

// advance moves a node at most one step, so that each is stored before the next is acted on.
func (p *planner) advance(m *member) {
	if m.spec.Update == nil {
		return
	}
	u := *m.spec.Update
	before := u.Step
	m.spec.Update = &u
	var wait, stall string
	switch u.Step {
	case Draining, Recycling:
		wait = p.evicting(m, &u)
	case Switching:
		wait, stall = p.switching(m, &u), "NodeSilent"
	case Rebooting:
		wait, stall = p.rebooting(m, &u), "NodeSilent"
	case Checking:
		u.Cordon = u.Cordon || m.Record.Status.Broken != ""
		if wait, stall = m.ailment(u.WasReady), "NodeUnhealthy"; wait == "" {
			u.Step, u.Cordon = Settling, false
		}
	default:
		wait, stall = p.settling(m, &u), "WorkloadsNotReady"
	}
	if u.Step != before {
		u.Since, wait = metav1.NewTime(p.Now), ""
	}
	if p.overdue(m, &u) {
		m.held = Standing{State: Updating, stall: "NodeFailed", Message: "it has not come back from its reboot: " + wait}
		return
	}
	if m.spec.Update == nil || m.State == Failed && m.Record.Status.Broken == "" {
		return
	}
	m.held = Standing{State: Updating, Message: u.Step}
	if wait != "" {
		m.held.Message += ": " + wait
	}
	if late := u.Since.Add(patience); p.Now.Before(late) && !m.silent() && m.Record.Status.Broken == "" {
		p.wake(late)
	} else if wait != "" && !p.awaitsReturn(m, &u) {
		m.held.stall = stall
	}
}

func (p *planner) evicting(m *member, u *api.Update) (wait string) {
	wanted := u.Step == Draining && m.due || u.Step == Recycling && p.recycles(m)
	if u.Reboot != "" {
		wanted = m.reboots && u.Reboot == p.Status.Reboot.Request
	}
	if !wanted || u.Order != p.id || p.stopped() {
		u.Step = Checking
		return ""
	}
	p.wake(p.Now.Add(PodsInterval))
	pods := cmp.Or(m.Pods, &Pods{Left: 1, Obstacle: "its pods could not be read; see the controller's log"})
	switch {
	case u.Reboot != "" && pods.Left == 0:
		m.beginReboot(u)
	case u.Step == Draining && pods.Left == 0:
		u.Step, m.spec.Order = Switching, p.order(m, order.Switch, true)
	case pods.Hopeless || !p.Now.Before(u.Since.Add(p.policy.drainTimeout)):
		message := cmp.Or(pods.Obstacle, "its pods did not go in time; raise rollout.drainTimeout")
		m.spec.Deferred = &api.Deferral{Order: p.id, Until: metav1.NewTime(p.Now.Add(p.policy.drainTimeout)), Message: message}
		// Others must not wait for the very workload that blocked this node.
		u.Step, u.Workloads = Checking, without(u.Workloads, pods.Workloads)
	case m.Pods == nil:
	case len(without(pods.Workloads, u.Workloads)) > 0:
		u.Workloads = slices.Concat(u.Workloads, without(pods.Workloads, u.Workloads))
	default:
		p.Evict = append(p.Evict, m.Name)
		return pods.Obstacle
	}
	return ""
}

func without(all, some []api.Workload) []api.Workload {
	return slices.DeleteFunc(slices.Clone(all), func(w api.Workload) bool {
		return slices.ContainsFunc(some, func(other api.Workload) bool {
			other.Ready = w.Ready
			return other == w
		})
	})
}

func (p *planner) switching(m *member, u *api.Update) (wait string) {
	// An agent takes one order at a time, so its answer to a recall shows that no switch is under way.
	recall := "recall-" + u.Order
	switch phase := m.progress(u.Order).Phase; {
	case phase == order.Done && u.Order == p.id:
		u.Step, m.spec.Switched, m.spec.Deferred = Checking, p.Status.Revision, nil
	case phase == order.Done, order.Lost(phase), m.progress(recall).Phase != "":
		u.Step = Checking
	case u.Order != p.id:
		m.spec.Order = &api.Order{ID: recall, Action: order.Stage}
	}
	if m.silent() {
		return m.ailment(true)
	}
	return cmp.Or(m.progress(u.Order).Message, "waiting for its agent")
}

func (p *planner) settling(m *member, u *api.Update) (wait string) {
	if m.spec.Owned.Cordon {
		return "waiting for its cordon to lift"
	}
	// Workloads that an earlier pin broke must not hold up the next.
	if len(u.Workloads) == 0 || u.Order != p.id || m.Pods != nil && m.Pods.Left == 0 {
		m.spec.Update = nil
		return ""
	}
	p.wake(p.Now.Add(PodsInterval))
	return cmp.Or(m.Pods, &Pods{Obstacle: "waiting for the evicted workloads"}).Obstacle
}

func (p *planner) recycles(m *member) bool {
	return m.State == OldShims && p.Pool.Annotations[RecycleKey] == p.Status.Revision && !skips(m.Node.Node.Labels)
}
