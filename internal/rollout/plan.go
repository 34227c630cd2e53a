// Package rollout decides each next step of a pool's rollout, as a pure function of what the cluster holds.
package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
)

// Input is one pool, as observed. Make changes none of it.
type Input struct {
	// Pool is nil if it is gone or invalid. Its nodes then only finish what they have begun.
	Pool  *api.KilnPool
	Nodes []Node
	// Unmanaged holds the Nodes that have the pool's label, and no KilnNode in it.
	Unmanaged []*corev1.Node
	// ControlPlane describes the control-plane nodes outside this pool.
	ControlPlane ControlPlane
	// Displaced counts the workloads of retired nodes that are not ready again. It is nil if they have not been looked at.
	Displaced *Pods
	// Server is the API server's version.
	Server string
	Now    time.Time
	// ViewOnly gives out no slot, so that Nodes shows what is, and not what comes next.
	ViewOnly bool
}

// ControlPlane names one node that is in an update, and one that is down. Either may be empty.
type ControlPlane struct{ Updating, Down string }

// Plan is what to write and do. Status must be stored first, and nothing else done if that fails.
type Plan struct {
	Status     api.RolloutStatus
	Conditions []metav1.Condition
	// Specs holds the KilnNodes that change, by name.
	Specs map[string]api.KilnNodeSpec
	// Evict names the nodes whose pods may be evicted now.
	Evict []string
	// Remove names the drained nodes whose owners may be told to remove them now.
	Remove []string
	// Nodes says where each node stands, in order of name. Of the absent ones, it holds those that keep Patched false.
	Nodes []Standing
	// Budget is maxUnavailable as a number.
	Budget int
	// Recheck is when time alone may change the plan, or zero.
	Recheck time.Duration
}

type planner struct {
	Input
	Plan

	policy    policy
	target    Target
	members   []*member
	absent    []Node
	verdicts  map[verdictKey]error
	kept      map[setsKey][]Change
	estimates map[estimateKey]api.Cost
	// approved is Status.Approved, as it was at the start of the pass.
	approved Target
	// invalid says what is wrong with the pool's config. No node is then sent to the target.
	invalid string
	// id is that of an order for the pins in this attempt.
	id             string
	paused, halted bool
	// groupWithoutCanary names a group in which every node has failed or is refused, so that the trial cannot end.
	groupWithoutCanary string
	// isUndo is true while the pool goes back to its previous pins.
	isUndo bool
	// unapproved is true until the pins have passed their first trial.
	unapproved bool
	// onTrial is the operation that only canaries may begin, if there is one.
	onTrial api.Operation
	// awaitsPromotion is true once that trial has passed its soak, in a pool that is promoted by hand.
	awaitsPromotion bool
	// unconfirmed is true if a reboot with no drain was asked for, and not confirmed.
	unconfirmed bool
	// shortfall says why a retired node is not made up for, once that has taken too long.
	shortfall string
	// blockingNodes names the nodes that are down, if they keep another from its drain or reboot.
	blockingNodes []string
	// opening is when the next window opens, once that was asked. waitsFor is the same, if a node waits for it.
	opening, waitsFor time.Time
}

// member is a registered node. The pointers in its spec are replaced, never written through.
type member struct {
	Node
	Standing

	spec api.KilnNodeSpec
	// target is the pool's, less the pins that would take the node below its image.
	target Target
	// unverified says why it is not known to run the pins, even with nothing to change.
	unverified string
	// granted is a slot that the pool's status has given, and that the KilnNode does not show yet.
	granted bool
	// slotStanding is how the node is shown while it has a slot.
	slotStanding Standing
}

const maxFailedNames = 256

// Make plans one pass.
func Make(in Input) Plan {
	p := &planner{
		Input: in, Plan: Plan{Specs: map[string]api.KilnNodeSpec{}}, verdicts: map[verdictKey]error{}, kept: map[setsKey][]Change{},
		estimates: map[estimateKey]api.Cost{},
	}
	p.Now = in.Now.Truncate(time.Second) // as the API server stores it
	p.collectMembers()
	p.readPool()
	for _, m := range p.members {
		p.classify(m)
	}
	p.countFailures()
	p.readRequests()
	p.readReboot()
	p.readRetire()
	p.keepSlots()
	p.countVanished()
	p.chooseTrial()
	for _, m := range p.members {
		p.advance(m)
	}
	p.judgeTrial()
	p.followDepartures()
	for _, m := range p.members {
		p.assignOrder(m)
	}
	if !p.ViewOnly {
		p.grant()
	}
	p.markSlots()
	for _, m := range p.members {
		p.dateOrder(m)
		p.write(m.Record, m.spec)
	}
	p.summarize()
	return p.Plan
}

// collectMembers frees what deleted Nodes held.
func (p *planner) collectMembers() {
	for _, n := range p.Input.Nodes {
		spec := n.Record.Spec
		if spec.Released {
			continue
		}
		if n.Node == nil || spec.Update != nil && spec.Update.Node != n.Node.UID {
			Release(&spec)
		}
		if n.Node != nil {
			spec.AbsentSince = nil
			p.members = append(p.members, &member{Node: n, spec: spec, Standing: Standing{Name: n.Record.Name}})
			continue
		}
		// One that has not reported is still joining, and counts from its admission.
		if spec.AbsentSince == nil && n.Record.Status.Set != "" {
			spec.AbsentSince = new(metav1.NewTime(p.Now))
		}
		p.write(n.Record, spec)
		p.absent = append(p.absent, n)
	}
	slices.SortFunc(p.members, func(a, b *member) int { return cmp.Compare(a.Name, b.Name) })
}

// Release takes all that a rollout has written out of a spec.
func Release(spec *api.KilnNodeSpec) {
	spec.Order, spec.Update, spec.Deferred, spec.Watched = nil, nil, nil, nil
	spec.Switched, spec.Rebooted, spec.Recycled, spec.Canary = "", "", "", false
}

// write compares pointers first, which settles it for most of a large pool.
func (p *planner) write(record *api.KilnNode, spec api.KilnNodeSpec) {
	was := &record.Spec
	untouched := spec.Order == was.Order && spec.Update == was.Update && spec.Deferred == was.Deferred && spec.Watched == was.Watched &&
		spec.AbsentSince == was.AbsentSince && spec.Canary == was.Canary &&
		spec.Switched == was.Switched && spec.Rebooted == was.Rebooted && spec.Recycled == was.Recycled
	if !untouched && !equality.Semantic.DeepEqual(spec, record.Spec) {
		p.Specs[record.Name] = spec
	}
}

// member returns nil for a name that is not registered in the pool.
func (p *planner) member(name string) *member {
	i, found := slices.BinarySearchFunc(p.members, name, func(m *member, name string) int { return cmp.Compare(m.Name, name) })
	if !found {
		return nil
	}
	return p.members[i]
}

func (p *planner) readPool() {
	if p.Pool == nil {
		p.policy, p.paused = policyOf(nil, 0), true
		return
	}
	if _, problems := p.Pool.Spec.Config.Checked(); problems != nil {
		p.invalid = problems[0].Brief()
	}
	p.policy, p.target, p.paused = policyOf(p.Pool.Spec.Rollout, len(p.members)), TargetOf(p.Pool), Paused(p.Pool)
	p.Budget = p.policy.budget
	s := &p.Status
	if old := p.Pool.Status.Rollout; old != nil {
		old.DeepCopyInto(s)
	}
	s.Revision, s.Observed = p.target.Revision(), Observed(p.Pool)
	if next := trigger(p.Pool, p.target); next != s.Trigger {
		s.Trigger, s.Attempt, s.Failed, s.Vanished, s.Trial = next, s.Attempt+1, nil, nil, nil
		for i := range s.Slots {
			s.Slots[i].Begun = ""
		}
		if s.Reboot != nil {
			s.Reboot.Lost = nil
		}
	}
	p.id = p.idOf(p.target)
	p.isUndo = undoing(p.Pool)
	if p.isUndo && s.Previous != nil && newTarget(p.Pool, *s.Previous).Revision() == s.Revision {
		// These pins have passed a soak before, and the undone ones must pass another.
		s.Approved, s.Previous = *s.Previous, nil
	}
	p.unapproved = p.invalid != "" || newTarget(p.Pool, s.Approved).Revision() != s.Revision
	if !p.unapproved {
		s.Approved = p.target.stored() // a new mirror or signature needs no trial
	} else if p.invalid == "" && p.target.Config != nil {
		s.OnTrial = p.target.Config
	}
	p.approved = newTarget(p.Pool, s.Approved)
}

func (p *planner) idOf(t Target) string { return fmt.Sprint(t.Revision(), "-", p.Status.Attempt) }

func (p *planner) stopped() bool {
	return p.paused || p.halted || p.invalid != "" || p.groupWithoutCanary != ""
}

// countFailures keeps names in the status, so that deleting a failed node does not restart a bad rollout.
func (p *planner) countFailures() {
	failed := slices.Clone(p.Status.Failed)
	for _, m := range p.members {
		if m.progress(p.id).Phase.IsFailure() && !hasSkipLabel(m.Node.Node.Labels) {
			failed = append(failed, m.Name)
		}
	}
	slices.Sort(failed)
	failed = slices.Compact(failed)
	p.halted, p.Status.Failed = len(failed) >= p.policy.maxFailures, failed[:min(len(failed), maxFailedNames)]
}

// assignOrder gives its order to a node that is not in a drain or a switch.
func (p *planner) assignOrder(m *member) {
	m.spec.Canary = p.isCanary(m, p.onTrial)
	if m.spec.Update == nil && !m.spec.Canary {
		m.spec.Watched = nil
	}
	if d := m.spec.Deferred; d != nil && (d.Order != p.id || m.State == Current && !m.reboots && !m.retires) {
		m.spec.Deferred = nil
	}
	if u := m.spec.Update; m.granted || u != nil && u.Step != api.StepChecking && u.Step != api.StepSettling {
		return
	}
	switch {
	case m.goal != nil:
		// Nothing runs on a new node yet, so it needs no slot.
		m.spec.Order = p.order(m, api.ActionSwitch, true)
		m.spec.Order.ID, m.spec.Order.Config = p.idOf(*m.goal), m.goal.Config
		m.spec.Order.Components = PinsFor(p.Pool, &m.Record.Status, m.goal.Pins)
		p.orderPackages(m.spec.Order, m, *m.goal)
	case m.State == Failed, m.State == Refused && m.progress(p.id).Cost != "":
		// The agent reports a failure, or a cost that the pool refuses, for as long as it sees the id.
		m.spec.Order = p.order(m, api.ActionStage, false)
	case m.due && (!p.stopped() || m.spec.Order != nil && m.spec.Order.ID == p.id):
		m.spec.Order = p.order(m, api.ActionStage, false)
	default:
		m.spec.Order = nil
	}
}

func (p *planner) order(m *member, action api.Action, drained bool) *api.Order {
	o := &api.Order{
		ID: p.id, Action: action, Components: m.target.Pins, Config: m.target.Config,
		RetryFor: metav1.Duration{Duration: p.policy.retryFor}, Drained: drained,
		Canary: action == api.ActionSwitch && m.spec.Canary,
	}
	p.orderPackages(o, m, m.target)
	return o
}

func (p *planner) orderPackages(o *api.Order, m *member, t Target) {
	o.Packages = t.PackagesFor(m.Record.Status.Image)
	o.AllowDowngrade, o.KernelTrial = o.Packages != nil && t.allowDowngrade, metav1.Duration{}
	if o.Packages != nil || m.Record.Status.Packages.Pin != "" {
		// The rest is for the old kernel to come back in.
		o.KernelTrial.Duration = p.policy.rebootTimeout * 2 / 3
	}
}

// dateOrder notes when an order was first given, so that an agent's silence shows with no heartbeat.
func (p *planner) dateOrder(m *member) {
	if m.spec.Order == nil || !m.spec.Order.Given.IsZero() {
		return
	}
	dated := *m.spec.Order
	dated.Given = metav1.NewTime(p.Now)
	if was := m.Record.Spec.Order; was != nil && was.ID == dated.ID && !was.Given.IsZero() {
		dated.Given = was.Given
	} else {
		p.recheckAt(p.Now.Add(answerPatience))
	}
	m.spec.Order = &dated
}

// recheckAt asks for another pass at a time.
func (p *planner) recheckAt(at time.Time) {
	if d := max(at.Sub(p.Now), time.Second); p.Recheck == 0 || d < p.Recheck {
		p.Recheck = d
	}
}

// isStillAhead reports whether a time is still to come, and if so asks for a pass then.
func (p *planner) isStillAhead(deadline time.Time) bool {
	if !p.Now.Before(deadline) {
		return false
	}
	p.recheckAt(deadline)
	return true
}
