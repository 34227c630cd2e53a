package rollout

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
)

const unconfirmedReboot = "the pool has `drain: Never`, so a reboot would end its pods where they run; " +
	"confirm that with `nodekiln rollout reboot`, or withdraw it with `--cancel`"

func (p *planner) rebootAsks(word string) bool {
	return slices.Contains(splitAnnotation(p.Pool.Annotations[RebootKey]), word)
}

// readReboot finds the nodes that the pool's request has yet to reboot, and halts for one that is not back.
func (p *planner) readReboot() {
	if p.Pool == nil || p.Pool.Annotations[RebootKey] == "" {
		p.Status.Reboot = nil
		return
	}
	if request := digest(p.Pool.Annotations[RebootKey]); p.Status.Reboot == nil || p.Status.Reboot.Request != request {
		p.Status.Reboot = &api.RebootStatus{Request: request, Since: metav1.NewTime(p.Now)}
	}
	r, all := p.Status.Reboot, p.rebootAsks(RebootAll)
	for _, m := range p.members {
		if p.overdue(m, m.spec.Update) && !slices.Contains(r.Lost, m.Name) && len(r.Lost) < maxFailedNames {
			r.Lost = append(r.Lost, m.Name)
		}
		if p.downSinceReboot(m) {
			m.set(m.State, api.StallNodeUnhealthy, "it has gone down since its reboot; mend it, or delete its Node")
		}
		report := &m.Record.Status
		asked := report.RebootPending && m.coveredSince(r.Since) || all && !m.spec.Identity.Admitted.After(r.Since.Time)
		if r.Done || !asked || m.spec.Rebooted == r.Request || m.State == Starting || hasSkipLabel(m.Node.Node.Labels) {
			continue
		}
		if p.policy.drain == api.DrainNever && !p.rebootAsks(RebootUndrained) {
			p.unconfirmed = true
		} else {
			m.reboots = true
		}
		if m.mayReboot() {
			p.explainReboot(m)
		}
	}
	p.halted = p.halted || r.Lost != nil
}

func (p *planner) explainReboot(m *member) {
	if d := m.deferral(p.id); d != nil {
		m.set(m.State, api.StallDrainBlocked, d.Message)
	} else if why := m.unhealthyReason(true); why != "" {
		m.set(m.State, api.StallNodeUnhealthy, "it is not rebooted while "+why)
	} else {
		m.set(m.State, "", "it waits for its reboot")
	}
}

// mayReboot lets a node get its pins first.
func (m *member) mayReboot() bool { return m.reboots && (m.State == Current || m.State == OldShims) }

// downSinceReboot keeps a request open for a node that came back, and then died.
func (p *planner) downSinceReboot(m *member) bool {
	return p.finished(m, api.OperationReboot) && !p.Status.Reboot.Done && m.spec.Update == nil && IsDown(m.Node.Node)
}

func rebootID(u *api.Update) string { return "reboot-" + digest(u.Reboot, u.Order) }

// rebooting cannot be called off: the machine may be on its way down.
func (p *planner) rebooting(m *member, u *api.Update) (wait string) {
	progress := m.progress(rebootID(u))
	if progress.Phase == api.OrderDone {
		u.Step, m.spec.Rebooted, m.spec.Deferred = api.StepChecking, u.Reboot, nil
	}
	return cmp.Or(progress.Message, "waiting for its agent")
}

// awaitsReturn is true from the order to reboot until the node is healthy again. After a retry, it is a node like any that ails.
func (p *planner) awaitsReturn(m *member, u *api.Update) bool {
	return u != nil && u.Reboot != "" && u.Order == p.id &&
		(u.Step == api.StepRebooting || u.Step == api.StepChecking && m.spec.Rebooted == u.Reboot)
}

func (p *planner) overdue(m *member, u *api.Update) bool {
	// What has come back while no controller ran is not late.
	if !p.awaitsReturn(m, u) || u.Step == api.StepRebooting && m.progress(rebootID(u)).Phase == api.OrderDone ||
		u.Step == api.StepChecking && m.unhealthyReason(u.WasReady) == "" {
		return false
	}
	return !p.isStillAhead(u.Since.Add(p.policy.rebootTimeout))
}
