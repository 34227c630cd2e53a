package rollouts

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

// announcePool gives an event for a new phase, and for a new reason to stall.
func (r *reconciler) announcePool(before, after *api.KilnPool) {
	for kind, severity := range map[string]string{
		api.ConditionProgressing: corev1.EventTypeNormal, api.ConditionStalled: corev1.EventTypeWarning,
	} {
		was, is := meta.FindStatusCondition(before.Status.Conditions, kind), meta.FindStatusCondition(after.Status.Conditions, kind)
		if was != nil && was.Reason != is.Reason && (kind == api.ConditionProgressing || is.Status == metav1.ConditionTrue) {
			r.events.Eventf(after, nil, severity, is.Reason, "Rollout", "%s", eventMessage(is.Message))
		}
	}
}

func (r *reconciler) announceNode(n rollout.Node, spec api.KilnNodeSpec) {
	if n.Node == nil {
		return
	}
	say := func(severity, reason, message string) {
		r.events.Eventf(n.Node, nil, severity, reason, "Rollout", "%s", eventMessage(message))
	}
	was, is := cmp.Or(n.Record.Spec.Update, &api.Update{}), cmp.Or(spec.Update, &api.Update{})
	progress := cmp.Or(n.Record.Status.Progress, &api.Progress{})
	if is.Cordon && !was.Cordon {
		say(corev1.EventTypeNormal, "Cordoned",
			"for order "+is.Order+"; to keep the cordon afterwards, annotate the Node "+cluster.KeepCordonKey+"=true")
	}
	switch {
	case was.Step == api.StepSwitching && is.Step != was.Step && progress.Phase == api.OrderDone:
		say(corev1.EventTypeNormal, "Switched", "runs set "+n.Record.Status.Set)
	case was.Step == is.Step, is.Step == "", is.Step == api.StepPreparing, is.Step == api.StepSettling:
	case is.Step != api.StepChecking:
		say(corev1.EventTypeNormal, string(is.Step), "for order "+is.Order)
	case was.Step == api.StepSwitching && progress.Phase.IsFailure():
		say(corev1.EventTypeWarning, string(progress.Phase), progress.Message)
	case was.Step == api.StepRebooting:
		say(corev1.EventTypeNormal, "Rebooted", "runs kernel "+n.Record.Status.Kernel)
	case spec.Deferred != nil && spec.Deferred != n.Record.Spec.Deferred:
		say(corev1.EventTypeWarning, "Blocked", spec.Deferred.Message)
	}
}

// eventMessage keeps within the 1,024 bytes of an event, whatever a node wrote.
func eventMessage(message string) string {
	if len(message) > 1024 {
		return fmt.Sprintf("%.255s", message)
	}
	return message
}

type gauges struct{ nodes, phase, stalled, patched, oldShims *prometheus.GaugeVec }

func newGauges(registry prometheus.Registerer) (gauges, error) {
	var errs []error
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		g := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, append(labels, "pool"))
		errs = append(errs, registry.Register(g))
		return g
	}
	g := gauges{
		nodes:    gauge("nodekiln_rollout_nodes", "Nodes of a pool, by their state in its rollout.", "state"),
		phase:    gauge("nodekiln_rollout_phase", "1 for the phase that a pool's rollout is in.", "phase"),
		stalled:  gauge("nodekiln_rollout_stalled", "1 for the gravest reason that holds up a pool's rollout.", "reason"),
		patched:  gauge("nodekiln_pool_patched", "1 if every node and pod of a pool runs its pins."),
		oldShims: gauge("nodekiln_pool_old_shim_pods", "Pods of a pool that run on the shim of an earlier containerd."),
	}
	return g, errors.Join(errs...)
}

// set never drops a series that it then brings back: a scrape in between would reset an alert's clock.
func (g gauges) set(pool string, in rollout.Input, plan rollout.Plan) {
	if in.Pool == nil {
		for _, vector := range []*prometheus.GaugeVec{g.nodes, g.phase, g.stalled, g.patched, g.oldShims} {
			vector.DeletePartialMatch(prometheus.Labels{"pool": pool})
		}
		return
	}
	for _, state := range rollout.States {
		g.nodes.WithLabelValues(string(state), pool).Set(float64(plan.Status.Nodes[string(state)]))
	}
	for _, phase := range api.RolloutPhases {
		g.phase.WithLabelValues(string(phase), pool).Set(oneIf(phase == plan.Status.Phase))
	}
	stalled := meta.FindStatusCondition(plan.Conditions, api.ConditionStalled)
	for _, reason := range api.StallReasons {
		g.stalled.WithLabelValues(string(reason), pool).Set(oneIf(string(reason) == stalled.Reason))
	}
	g.patched.WithLabelValues(pool).Set(oneIf(meta.IsStatusConditionTrue(plan.Conditions, api.ConditionPatched)))
	pods := 0.0
	for _, n := range in.Nodes {
		if old := n.Record.Status.OldShims; old != nil && n.Node != nil {
			pods += float64(old.Count)
		}
	}
	g.oldShims.WithLabelValues(pool).Set(pods)
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
