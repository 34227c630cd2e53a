package rollout

import "github.com/nodekiln/nodekiln/api"

// OperationOf returns what a slot was given for.
func OperationOf(u *api.Update) api.Operation {
	switch {
	case u.Reboot != "":
		return api.OperationReboot
	case u.Recycle != "":
		return api.OperationRecycle
	case u.Retire != "":
		return api.OperationRetire
	}
	return api.OperationSwitch
}

// next returns what a node would do with a slot now, if anything. Pins go first, and a reboot also ends the old shims.
func (m *member) next() api.Operation {
	switch {
	case m.State == Staged || m.State == Blocked:
		return api.OperationSwitch
	case m.mayRetire():
		return api.OperationRetire
	case m.mayReboot():
		return api.OperationReboot
	case m.recycles:
		return api.OperationRecycle
	}
	return ""
}

// underWay reports whether a node is in a slot for the operation, and has not finished it or given it up.
func (p *planner) underWay(m *member, op api.Operation) bool {
	u := m.spec.Update
	return u != nil && OperationOf(u) == op && p.current(u) && u.Step != api.StepChecking && u.Step != api.StepSettling
}

// operation is what a slot is given for. Budgets, health checks and canaries are the same for all, and ask this for the rest.
type operation interface {
	// request returns the pool's present request, if it has one.
	request(p *planner) (r request, found bool)
	// isDue reports whether the request covers the node.
	isDue(m *member) bool
	// isDone reports whether the request has been carried out on the node.
	isDone(m *member, request string) bool
	// disrupts reports whether the node loses its pods.
	disrupts(m *member) bool
	// drains reports whether they are evicted first.
	drains(p *planner, m *member) bool
	// slotRequest returns the request that an update was begun for, and setSlotRequest notes it.
	slotRequest(p *planner, u *api.Update) string
	setSlotRequest(u *api.Update, request string)
	// setProven records whether the request has passed its canaries.
	setProven(s *api.RolloutStatus, proven bool)
	// begin gives the node its next step, once it is drained or its pods have been looked at.
	begin(p *planner, m *member, u *api.Update)
}

// request is what a pool has been asked to do.
type request struct {
	id string
	// proven is true if it needs no more canaries.
	proven bool
}

var operations = map[api.Operation]operation{
	api.OperationSwitch:  switchOperation{},
	api.OperationReboot:  rebootOperation{},
	api.OperationRecycle: recycleOperation{},
	api.OperationRetire:  retireOperation{},
}

// needs reports whether an operation has yet to reach the node.
func (p *planner) needs(m *member, op api.Operation) bool {
	return operations[op].isDue(m) && (op == api.OperationSwitch || !p.finished(m, op))
}

// finished reports whether the present pins, or the present request, have been carried out on the node.
func (p *planner) finished(m *member, op api.Operation) bool {
	if p.Pool == nil || hasSkipLabel(m.Node.Node.Labels) {
		return false
	}
	r, found := operations[op].request(p)
	return found && operations[op].isDone(m, r.id)
}

// current reports whether a slot was given for the present attempt, and the present request.
func (p *planner) current(u *api.Update) bool {
	op := operations[OperationOf(u)]
	r, found := op.request(p)
	return u.Order == p.id && found && op.slotRequest(p, u) == r.id
}

// proven reports whether an operation needs no more canaries.
func (p *planner) proven(op api.Operation) bool {
	if p.unapproved {
		return false
	}
	if p.policy.canary == 0 {
		return true
	}
	r, found := operations[op].request(p)
	return !found || r.proven
}
