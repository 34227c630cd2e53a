// Package membership moves running nodes into nodekiln's care and out of it, as an administrator and with no controller.
package membership

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/rollout/leave"
)

// Step is what happens to one node.
type Step struct {
	Name    string   `json:"name"`
	Changes []string `json:"changes"`
	// Run is the command that is left to run on the machine, as root.
	Run string `json:"run,omitempty"`

	node   *corev1.Node
	record *api.KilnNode
}

// readStep finds a Node and its KilnNode. Either may be nil.
func readStep(ctx context.Context, kube client.Client, name string) (Step, error) {
	s := Step{Name: name, Changes: []string{}, node: &corev1.Node{}, record: &api.KilnNode{}}
	errNode, errRecord := kube.Get(ctx, client.ObjectKey{Name: name}, s.node), kube.Get(ctx, client.ObjectKey{Name: name}, s.record)
	if apierrors.IsNotFound(errNode) {
		s.node, errNode = nil, nil
	}
	if apierrors.IsNotFound(errRecord) {
		s.record, errRecord = nil, nil
	}
	if err := errors.Join(errNode, errRecord); err != nil {
		return s, fmt.Errorf("reading %s: %w", name, err)
	}
	return s, nil
}

// plan judges every node before any is changed.
func plan(ctx context.Context, kube client.Client, names []string, judge func(*Step) error) (steps []Step, refusals error) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		s, err := readStep(ctx, kube, name)
		if err != nil {
			return nil, err
		}
		if err := judge(&s); err != nil {
			refusals = errors.Join(refusals, exit.Refuse("%s: %w", name, err))
		}
		steps = append(steps, s)
	}
	return steps, refusals
}

// Adopt binds Nodes to a pool. The pool reaches each only once its agent reports.
func Adopt(ctx context.Context, kube client.Client, pool *api.KilnPool, names []string, dryRun bool) ([]Step, error) {
	steps, err := plan(ctx, kube, names, func(s *Step) error { return s.planAdoption(pool) })
	if err != nil || dryRun {
		return steps, err
	}
	for _, s := range steps {
		if s.record == nil {
			spec := api.KilnNodeSpec{
				Pool: pool.Name, Adopted: true, Identity: api.Identity{Key: cluster.KeyOf(s.node.UID), Admitted: metav1.Now()},
			}
			if err := kube.Create(ctx, &api.KilnNode{ObjectMeta: metav1.ObjectMeta{Name: s.Name}, Spec: spec}); err != nil {
				return nil, fmt.Errorf("binding %s: %w", s.Name, err)
			}
		}
		// For an agent that was told otherwise, by this Node or an earlier one of its name.
		if err := leave.EditNode(ctx, kube, s.Name, func(node *corev1.Node) {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, cluster.ManagedKey, "true")
		}); err != nil {
			return nil, err
		}
	}
	return steps, nil
}

func (s *Step) planAdoption(pool *api.KilnPool) error {
	switch {
	case s.node == nil:
		return errors.New("there is no such Node; see `kubectl get nodes`")
	case s.record != nil && s.record.Spec.Released:
		return errors.New("its release was cut short; run `nodekiln release` again")
	case s.record != nil && s.record.Spec.Pool != pool.Name:
		return fmt.Errorf("it is in pool %s; release it first", s.record.Spec.Pool)
	case s.record == nil || s.record.Status.Set == "":
		s.Run = "nodekiln-agent adopt --pool " + pool.Name
	}
	if s.record != nil {
		return nil
	}
	s.Changes = append(s.Changes, "joins pool "+pool.Name)
	for _, key := range slices.Sorted(maps.Keys(pool.Spec.Labels)) {
		if have, set := s.node.Labels[key]; !set {
			s.Changes = append(s.Changes, fmt.Sprintf("gets the label %s=%s", key, pool.Spec.Labels[key]))
		} else if have != pool.Spec.Labels[key] {
			s.Changes = append(s.Changes, fmt.Sprintf("keeps its own label %s=%s", key, have))
		}
	}
	for _, t := range pool.Spec.Taints {
		taint := corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)}
		switch {
		case slices.ContainsFunc(s.node.Spec.Taints, func(own corev1.Taint) bool { return own.MatchTaint(&taint) }):
		case taint.Effect == corev1.TaintEffectNoExecute:
			return fmt.Errorf("the pool's taint %s would evict its pods; taint the Node yourself first, or choose another pool",
				taint.ToString())
		default:
			s.Changes = append(s.Changes, "gets the taint "+taint.ToString())
		}
	}
	return nil
}
