package rollout

import (
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

// switchOperation brings a node to the pool's pins.
type switchOperation struct{}

func (switchOperation) request(p *planner) (request, bool) {
	return request{id: p.Status.Revision, proven: !p.Status.Unproven || p.isUndo}, true
}

func (switchOperation) isDue(m *member) bool { return m.due }

func (switchOperation) isDone(m *member, revision string) bool {
	return m.spec.Switched == revision && m.Changes == nil
}

func (switchOperation) disrupts(m *member) bool { return m.Needs == versions.Drain }

func (switchOperation) drains(_ *planner, m *member) bool { return m.Needs == versions.Drain }

// The id of the update's order already names the revision.
func (switchOperation) slotRequest(p *planner, _ *api.Update) string { return p.Status.Revision }

func (switchOperation) setSlotRequest(*api.Update, string) {}

func (switchOperation) setProven(s *api.RolloutStatus, proven bool) { s.Unproven = !proven }

func (switchOperation) begin(p *planner, m *member, u *api.Update) {
	m.spec.Order = p.order(m, api.ActionSwitch, u.Step == api.StepDraining)
	u.Step, u.Reboots = api.StepSwitching, p.mayRebootForPackages(m)
}

// rebootOperation restarts a node's machine.
type rebootOperation struct{}

func (rebootOperation) request(p *planner) (request, bool) {
	r := p.Status.Reboot
	if r == nil {
		return request{}, false
	}
	return request{id: r.Request, proven: r.Proven || r.Done}, true
}

func (rebootOperation) isDue(m *member) bool { return m.reboots }

func (rebootOperation) isDone(m *member, request string) bool { return m.spec.Rebooted == request }

func (rebootOperation) disrupts(*member) bool { return true }

func (rebootOperation) drains(p *planner, _ *member) bool { return p.policy.drain != api.DrainNever }

func (rebootOperation) slotRequest(_ *planner, u *api.Update) string { return u.Reboot }

func (rebootOperation) setSlotRequest(u *api.Update, request string) { u.Reboot = request }

func (rebootOperation) setProven(s *api.RolloutStatus, proven bool) {
	if s.Reboot != nil {
		s.Reboot.Proven = proven
	}
}

func (rebootOperation) begin(_ *planner, m *member, u *api.Update) {
	m.spec.Order = &api.Order{ID: rebootID(u), Action: api.ActionReboot}
	u.Step = api.StepRebooting
}

// recycleOperation replaces the pods that run on an old shim.
type recycleOperation struct{}

func (recycleOperation) request(p *planner) (request, bool) {
	r := p.Status.Recycle
	if r == nil {
		return request{}, false
	}
	return request{id: r.ID, proven: r.Proven || r.Done}, true
}

func (recycleOperation) isDue(m *member) bool { return m.recycles }

func (recycleOperation) isDone(m *member, request string) bool { return m.spec.Recycled == request }

func (recycleOperation) disrupts(*member) bool { return true }

func (recycleOperation) drains(*planner, *member) bool { return true }

func (recycleOperation) slotRequest(_ *planner, u *api.Update) string { return u.Recycle }

func (recycleOperation) setSlotRequest(u *api.Update, request string) { u.Recycle = request }

func (recycleOperation) setProven(s *api.RolloutStatus, proven bool) {
	if s.Recycle != nil {
		s.Recycle.Proven = proven
	}
}

func (recycleOperation) begin(_ *planner, _ *member, u *api.Update) { u.Step = api.StepRecycling }

// retireOperation has a node's owner replace it. Its trial is the first replacement, which followDepartures judges.
type retireOperation struct{}

func (retireOperation) request(p *planner) (request, bool) {
	if p.Status.Retire == nil {
		return request{}, false
	}
	return request{id: p.Status.Retire.Request, proven: true}, true
}

func (retireOperation) isDue(m *member) bool { return m.retires }

// A node that is still there has not been retired.
func (retireOperation) isDone(*member, string) bool { return false }

func (retireOperation) disrupts(*member) bool { return true }

func (retireOperation) drains(*planner, *member) bool { return true }

func (retireOperation) slotRequest(_ *planner, u *api.Update) string { return u.Retire }

func (retireOperation) setSlotRequest(u *api.Update, request string) { u.Retire = request }

func (retireOperation) setProven(*api.RolloutStatus, bool) {}

func (retireOperation) begin(_ *planner, _ *member, u *api.Update) { u.Step = api.StepRetiring }
