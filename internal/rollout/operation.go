package rollout

import (
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

// OperationOf returns what a slot was given for.
func OperationOf(u *api.Update) api.Operation {
	switch {
	case u.Reboot != "":
		return api.OperationReboot
	case u.Recycle != "":
		return api.OperationRecycle
	}
	return api.OperationSwitch
}

// next returns what a node would do with a slot now, if anything. Pins go first, and a reboot also ends the old shims.
func (m *member) next() api.Operation {
	switch {
	case m.State == Staged || m.State == Blocked:
		return api.OperationSwitch
	case m.mayReboot():
		return api.OperationReboot
	case m.recycles:
		return api.OperationRecycle
	}
	return ""
}

// disrupts reports whether an operation takes a node's pods away.
func (m *member) disrupts(op api.Operation) bool {
	return op != api.OperationSwitch || m.Takes == versions.Drain
}

// needs reports whether an operation has yet to reach the node.
func (p *planner) needs(m *member, op api.Operation) bool {
	switch op {
	case api.OperationReboot:
		return m.reboots && !p.finished(m, op)
	case api.OperationRecycle:
		return m.recycles && !p.finished(m, op)
	}
	return m.due
}

// finished reports whether the present pins, or the present request, have been carried out on the node.
func (p *planner) finished(m *member, op api.Operation) bool {
	s := &p.Status
	switch {
	case p.Pool == nil || skips(m.Node.Node.Labels):
		return false
	case op == api.OperationReboot:
		return s.Reboot != nil && m.spec.Rebooted == s.Reboot.Request
	case op == api.OperationRecycle:
		return s.Recycle != nil && m.spec.Recycled == s.Recycle.ID
	}
	return m.spec.Switched == s.Revision && m.Changes == nil
}

// current reports whether a slot was given for the present attempt, and the present request.
func (p *planner) current(u *api.Update) bool {
	s := &p.Status
	return u.Order == p.id && (u.Reboot == "" || s.Reboot != nil && u.Reboot == s.Reboot.Request) &&
		(u.Recycle == "" || s.Recycle != nil && u.Recycle == s.Recycle.ID)
}

// underWay reports whether a node is in a slot for the operation, and has not finished it or given it up.
func (p *planner) underWay(m *member, op api.Operation) bool {
	u := m.spec.Update
	return u != nil && OperationOf(u) == op && p.current(u) && u.Step != Checking && u.Step != Settling
}

// proven reports whether an operation needs no more canaries.
func (p *planner) proven(op api.Operation) bool {
	s := &p.Status
	switch {
	case p.unapproved:
		return false
	case p.policy.canary == 0:
		return true
	case op == api.OperationReboot:
		return s.Reboot == nil || s.Reboot.Proven || s.Reboot.Done
	case op == api.OperationRecycle:
		return s.Recycle == nil || s.Recycle.Proven || s.Recycle.Done
	}
	return !s.Unproven || undoing(p.Pool)
}

func (p *planner) setProven(op api.Operation, proven bool) {
	switch s := &p.Status; {
	case op == api.OperationSwitch:
		s.Unproven = !proven
	case op == api.OperationReboot && s.Reboot != nil:
		s.Reboot.Proven = proven
	case op == api.OperationRecycle && s.Recycle != nil:
		s.Recycle.Proven = proven
	}
}
