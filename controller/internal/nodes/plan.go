package nodes

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

// plan is how a Node and its record should look.
type plan struct {
	labels      map[string]string
	taints      []corev1.Taint
	annotations map[string]string
	cordoned    bool
	spec        api.KilnNodeSpec
	// notes say what was wanted and left undone.
	notes []string
}

func makePlan(pool *api.KilnPool, record *api.KilnNode, node *corev1.Node) plan {
	p := plan{spec: *record.Spec.DeepCopy()}
	if record.Spec.Enrolled {
		p.takeOverruled(pool.Spec.Labels, record.Status.Labels, node.Labels)
	}
	for _, label := range pool.Status.NewLabels {
		if covers(label, record) && hasLabel(node.Labels, label) {
			p.spec.Owned.Labels = append(p.spec.Owned.Labels, label.Key)
		}
	}
	p.planLabels(p.wantedLabels(pool, record.Status.Labels), node.Labels)
	p.claimLater(pool.Status.NewLabels, record, node)
	p.planTaints(pool.Spec.Taints, record.Status, node.Spec.Taints, rollout.MayStart(pool, &record.Status, p.labels))
	return p
}

// claimLater leaves a new label to the pool's claim while it is set. The Node's next event brings the KilnNode's own.
func (p *plan) claimLater(labels []api.NewLabel, record *api.KilnNode, node *corev1.Node) {
	for _, label := range labels {
		_, isSet := node.Labels[label.Key]
		if !isSet && covers(label, record) && hasLabel(p.labels, label) && !slices.Contains(record.Spec.Owned.Labels, label.Key) {
			p.spec.Owned.Labels = slices.DeleteFunc(p.spec.Owned.Labels, func(key string) bool { return key == label.Key })
		}
	}
}

// takeOverruled lets the pool win over a label that the kubelet has registered with, as it does over any other of the node's own.
func (p *plan) takeOverruled(pool, reported, present map[string]string) {
	for key, wanted := range pool {
		if own, isOwn := reported[key]; isOwn && own != wanted && present[key] == own && api.KubeletMaySet(key) {
			p.spec.Owned.Labels = append(p.spec.Owned.Labels, key)
		}
	}
}

func (p *plan) wantedLabels(pool *api.KilnPool, reported map[string]string) map[string]string {
	wanted := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(reported)) {
		if api.KubeletMaySet(key) && validation.IsQualifiedName(key) == nil && validation.IsValidLabelValue(reported[key]) == nil {
			wanted[key] = reported[key]
		} else {
			p.notes = append(p.notes, fmt.Sprintf("refused the reported label %q, which no kubelet could set", key))
		}
	}
	maps.Copy(wanted, pool.Spec.Labels)
	wanted[api.PoolLabel] = pool.Name
	return wanted
}

func (p *plan) planLabels(wanted, present map[string]string) {
	owned := append([]string{api.PoolLabel}, p.spec.Owned.Labels...)
	p.labels, p.spec.Owned.Labels = map[string]string{}, nil
	for key, value := range present {
		if !slices.Contains(owned, key) {
			p.labels[key] = value
		}
	}
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		if foreign, taken := p.labels[key]; !taken {
			p.labels[key] = wanted[key]
			p.spec.Owned.Labels = append(p.spec.Owned.Labels, key)
		} else if foreign != wanted[key] {
			p.notes = append(p.notes,
				fmt.Sprintf("kept the label %s=%s, which someone else set; remove it to get %q", key, foreign, wanted[key]))
		}
	}
}

func (p *plan) planTaints(wanted []api.Taint, report api.KilnNodeStatus, present []corev1.Taint, mayStart bool) {
	reported := report.Set != ""
	// A node's word on its taints counts only as it registers, when it could set any.
	if reported && slices.ContainsFunc(present, func(t corev1.Taint) bool { return api.IsStartingTaint(t.Key) }) {
		p.spec.RegisteredTaints = slices.Clone(report.Taints)
	}
	overruled := func(t api.Taint) bool {
		return slices.ContainsFunc(wanted, func(w api.Taint) bool { return w.Key == t.Key })
	}
	owned := p.spec.Owned.Taints
	p.spec.Owned.Taints = nil
	for _, taint := range present {
		t := api.Taint{Key: taint.Key, Value: taint.Value, Effect: string(taint.Effect)}
		ours := slices.Contains(owned, taintID(t)) || slices.Contains(p.spec.RegisteredTaints, t) && overruled(t)
		switch {
		case api.IsStartingTaint(t.Key) && reported && mayStart:
		case !ours:
			p.taints = append(p.taints, taint)
		case slices.Contains(wanted, t):
			// It keeps its place and its time, which tolerations count from.
			p.taints = append(p.taints, taint)
			p.spec.Owned.Taints = append(p.spec.Owned.Taints, taintID(t))
		}
	}
	for _, t := range wanted {
		taint := corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)}
		if i := slices.IndexFunc(p.taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) }); i < 0 {
			p.taints = append(p.taints, taint)
			p.spec.Owned.Taints = append(p.spec.Owned.Taints, taintID(t))
		} else if p.taints[i].Value != t.Value {
			p.notes = append(p.notes,
				fmt.Sprintf("kept the taint %s, which someone else set; remove it to get %s", p.taints[i].ToString(), taint.ToString()))
		}
	}
	slices.Sort(p.spec.Owned.Taints)
	p.spec.RegisteredTaints = slices.DeleteFunc(p.spec.RegisteredTaints, overruled)
}

func taintID(t api.Taint) string { return t.Key + ":" + t.Effect }
