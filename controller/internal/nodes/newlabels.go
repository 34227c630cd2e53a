package nodes

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

const (
	// manyNodes is the fewest that gain from a claim for the whole pool.
	manyNodes = 32
	// lingers is how long a claim outlasts the pool's wish, since the cache may not show a patch that was under way.
	lingers      = time.Minute
	lookInterval = 500 * time.Millisecond
)

// announcer claims a new label once, in the pool's status, so that it reaches each Node before that Node's own claim is written.
type announcer struct {
	client client.Client
	now    func() time.Time
}

// member shares its objects with the cache.
type member struct {
	record *api.KilnNode
	labels map[string]string
}

// covers leaves out a node that has come since, and may have brought the label along.
func covers(label api.NewLabel, record *api.KilnNode) bool {
	return record.CreationTimestamp.Before(&label.Since)
}

func hasLabel(labels map[string]string, label api.NewLabel) bool {
	value, isSet := labels[label.Key]
	return isSet && value == label.Value
}

func (a announcer) Reconcile(ctx context.Context, pool *api.KilnPool) (ctrl.Result, error) {
	if len(pool.Validate()) > 0 {
		return ctrl.Result{}, nil
	}
	members, err := a.members(ctx, pool.Name)
	if err != nil {
		return ctrl.Result{}, err
	}
	labels, isSpreading := planNewLabels(pool, members, metav1.NewTime(a.now().Truncate(time.Second)))
	if !equality.Semantic.DeepEqual(labels, pool.Status.NewLabels) {
		pool.Status.NewLabels, isSpreading = labels, true
		if err := a.client.Status().Update(ctx, pool); apierrors.IsConflict(err) {
			return ctrl.Result{RequeueAfter: lookInterval / 10}, nil
		} else if err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(fmt.Errorf("claiming the pool's new labels: %w", err))
		}
	}
	if isSpreading {
		return ctrl.Result{RequeueAfter: lookInterval}, nil
	}
	return ctrl.Result{}, nil
}

func (a announcer) members(ctx context.Context, pool string) (members []member, err error) {
	var records api.KilnNodeList
	if err := a.client.List(ctx, &records, client.MatchingFields{ByPool: pool}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing the pool's KilnNodes: %w", err)
	}
	for i := range records.Items {
		var node corev1.Node
		record := &records.Items[i]
		err := a.client.Get(ctx, client.ObjectKey{Name: record.Name}, &node, client.UnsafeDisableDeepCopy)
		if client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("reading Node %s: %w", record.Name, err)
		}
		if err == nil && !record.Spec.Released && cluster.Binds(record, node.UID) {
			members = append(members, member{record, node.Labels})
		}
	}
	return members, nil
}

// planNewLabels returns the pool's claims, and whether they need another look.
func planNewLabels(pool *api.KilnPool, members []member, now metav1.Time) (labels []api.NewLabel, isSpreading bool) {
	for _, label := range pool.Status.NewLabels {
		lacking, unclaimed := count(label, members)
		if hasLabel(pool.Spec.Labels, label) {
			label.Withdrawn = nil
		} else if label.Withdrawn == nil {
			label.Withdrawn = &now
		}
		if unclaimed > 0 || label.Withdrawn == nil && lacking > 0 || label.Withdrawn != nil && now.Sub(label.Withdrawn.Time) < lingers {
			labels = append(labels, label)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(pool.Spec.Labels)) {
		label := api.NewLabel{Key: key, Value: pool.Spec.Labels[key], Since: now}
		if slices.ContainsFunc(labels, func(other api.NewLabel) bool { return other.Key == key }) {
			continue
		}
		// One that is unclaimed is someone else's, or the cache has yet to show its claim.
		lacking, unclaimed := count(label, members)
		if lacking >= manyNodes && unclaimed == 0 {
			labels = append(labels, label)
		}
		isSpreading = isSpreading || lacking >= manyNodes
	}
	return labels, isSpreading || labels != nil
}

// count looks at the nodes whose KilnNodes do not claim the key: those that are yet to get it, and those that have the label.
func count(label api.NewLabel, members []member) (lacking, unclaimed int) {
	for _, m := range members {
		_, isSet := m.labels[label.Key]
		switch {
		case !covers(label, m.record), slices.Contains(m.record.Spec.Owned.Labels, label.Key):
		case hasLabel(m.labels, label):
			unclaimed++
		case !isSet && !isLeftAlone(m.record):
			lacking++
		}
	}
	return lacking, unclaimed
}
