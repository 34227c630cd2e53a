package rollout

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
)

// splitAnnotation splits the value of an annotation.
func splitAnnotation(value string) []string {
	return strings.Split(strings.ReplaceAll(value, " ", ""), ",")
}

// readRequests finds the nodes whose pods the pool's request has yet to replace.
func (p *planner) readRequests() {
	if p.Pool == nil {
		return
	}
	s := &p.Status
	s.Now, s.Recycle = p.readRequest(NowKey, s.Now), p.readRequest(RecycleKey, s.Recycle)
	if !p.isOpen(RecycleKey, s.Recycle) {
		return
	}
	for _, m := range p.members {
		m.recycles = m.State == OldShims && m.coveredSince(s.Recycle.Since) && !hasSkipLabel(m.Node.Node.Labels)
	}
}

func (p *planner) readRequest(key string, stored *api.Request) *api.Request {
	value := p.Pool.Annotations[key]
	switch {
	case value == "":
		return nil
	case stored == nil || stored.ID != digest(value):
		return &api.Request{ID: digest(value), Since: metav1.NewTime(p.Now)}
	}
	return stored
}

// isOpen reports whether a request is for the present pins, and has not been carried out.
func (p *planner) isOpen(key string, r *api.Request) bool {
	return r != nil && !r.Done && splitAnnotation(p.Pool.Annotations[key])[0] == p.Status.Revision
}

// coveredSince reports whether a request of that time covers the node. One that an autoscaler adds meanwhile takes the place
// of the nodes that it was made for. One that is adopted brings pods that nobody had in mind.
func (m *member) coveredSince(since metav1.Time) bool {
	return !m.spec.Adopted || !m.spec.Identity.Admitted.After(since.Time)
}

// ignoresWindows reports whether a node may begin outside the windows.
func (p *planner) ignoresWindows(m *member, op api.Operation) bool {
	// The hurry of a patch must not carry over to a later reboot.
	switch op {
	case api.OperationReboot:
		return p.rebootAsks(RebootNow)
	case api.OperationRetire:
		return p.retireAsks(RetireNow)
	}
	return p.isOpen(NowKey, p.Status.Now) && m.coveredSince(p.Status.Now.Since)
}

// closeRequests marks those that have been carried out, so that they reach no later node.
func (p *planner) closeRequests(left work) {
	if p.Pool == nil {
		return
	}
	s := &p.Status
	if s.Reboot != nil && left.reboots == 0 && s.Reboot.Lost == nil && !p.unconfirmed {
		s.Reboot.Done = true
	}
	if s.Retire != nil && left.retires == 0 && s.Retire.OldImage == nil {
		s.Retire.Done = true
	}
	// Until the pins have reached every node, more pods may be left on an old shim.
	if p.unapproved || left.switches > 0 || left.failed > 0 || left.recycles > 0 {
		return
	}
	for key, r := range map[string]*api.Request{NowKey: s.Now, RecycleKey: s.Recycle} {
		if p.isOpen(key, r) {
			r.Done = true
		}
	}
}
