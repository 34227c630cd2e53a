package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/rollout/leave"
)

const releaseOnNode = "nodekiln-agent release"

// Release takes nodes out of their pools, and takes back all that the controller put on their Nodes. Cut short, it can run again.
func Release(ctx context.Context, kube client.Client, names []string, dryRun bool) ([]Step, error) {
	steps, err := plan(ctx, kube, names, (*Step).planRelease)
	if err != nil || dryRun {
		return steps, err
	}
	for _, s := range steps {
		if s.record == nil {
			continue
		}
		if err := release(ctx, kube, s.record); err != nil {
			return nil, fmt.Errorf("releasing %s: %w; run this again", s.Name, err)
		}
	}
	return steps, nil
}

var errUpdating = errors.New(
	"a rollout is at work on it; run `nodekiln rollout pause`, and wait until `rollout status` no longer shows it as Updating")

func (s *Step) planRelease() error {
	switch {
	case s.record == nil && s.node != nil && s.node.Annotations[cluster.ManagedKey] == "false":
		return nil
	case s.record == nil:
		return errors.New("it is in no pool; see `nodekiln fleet`")
	case s.record.Spec.Update != nil:
		return errUpdating
	case s.record.Status.Image.Name == store.AdoptedName:
		s.Run = releaseOnNode
	}
	s.Changes = append(s.Changes, "leaves pool "+s.record.Spec.Pool)
	for _, key := range s.record.Spec.Owned.Labels {
		s.Changes = append(s.Changes, "loses the label "+key)
	}
	for _, id := range s.record.Spec.Owned.Taints {
		s.Changes = append(s.Changes, "loses the taint "+id)
	}
	return nil
}

// release deletes the record last, since it alone says what is ours.
func release(ctx context.Context, kube client.Client, record *api.KilnNode) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if err := kube.Get(ctx, client.ObjectKeyFromObject(record), record); err != nil {
			return err
		} else if record.Spec.Update != nil {
			return errUpdating
		}
		next := record.DeepCopy()
		next.Spec.Released, next.Spec.Order = true, nil
		return kube.Patch(ctx, next, client.MergeFromWithOptions(record, client.MergeFromWithOptimisticLock{}))
	})
	if err != nil {
		return err
	}
	owned := record.Spec.Owned
	err = leave.EditNode(ctx, kube, record.Name, func(node *corev1.Node) {
		leave.RemoveHolds(node, owned)
		for _, key := range owned.Labels {
			delete(node.Labels, key)
		}
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
			return slices.Contains(owned.Taints, t.Key+":"+string(t.Effect))
		})
	})
	if err != nil {
		return err
	}
	return client.IgnoreNotFound(kube.Delete(ctx, record))
}
