// Package leave lets Nodes go that no controller will look after any more, for `nodekiln release` and both ways to uninstall.
package leave

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	conflict "k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// Node is one that is in a pool or waits for one. If it only waits, its Record is empty.
type Node struct {
	Node   *corev1.Node
	Record *api.KilnNode
}

// Survey returns them all.
func Survey(ctx context.Context, kube client.Client) (found []Node, err error) {
	var (
		records api.KilnNodeList
		nodes   corev1.NodeList
	)
	if err := kube.List(ctx, &records); client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("listing KilnNodes: %w", err)
	}
	if err := kube.List(ctx, &nodes); err != nil {
		return nil, fmt.Errorf("listing Nodes: %w", err)
	}
	byName := map[string]*api.KilnNode{}
	for i := range records.Items {
		byName[records.Items[i].Name] = &records.Items[i]
	}
	for i := range nodes.Items {
		node := &nodes.Items[i]
		if record := byName[node.Name]; record != nil {
			found = append(found, Node{node, record})
		} else if cluster.Starting(node) {
			found = append(found, Node{node, &api.KilnNode{}})
		}
	}
	return found, nil
}

// IsUpdating is true from an order that disturbs a node until the agent has ended it, or has found that it cannot begin.
func (n Node) IsUpdating() bool {
	o, progress := n.Record.Spec.Order, n.Record.Status.Progress
	if progress != nil && progress.Phase.InSwitch() {
		return true
	}
	return o != nil && o.Action != api.ActionStage &&
		(progress == nil || progress.Order != o.ID ||
			progress.Phase != api.OrderDone && progress.Phase != api.OrderRetrying && !progress.Phase.IsFailure())
}

// Await keeps pods off a node that is about to clear them, or to go down. It returns those that it has given up on.
func Await(ctx context.Context, kube client.Client, patience time.Duration, say func(string)) (busy []string, err error) {
	err = retry.Poll(ctx, retry.RealClock, retry.Every(2*time.Second), patience, func() (bool, error) {
		nodes, err := Survey(ctx, kube)
		var now []string
		for _, n := range nodes {
			if n.IsUpdating() {
				now = append(now, n.Node.Name)
			}
		}
		if now != nil && !slices.Equal(now, busy) {
			say("waiting for the end of the update of " + strings.Join(now, ", "))
		}
		busy = now
		return busy == nil, err
	})
	if errors.Is(err, retry.ErrTimeout) {
		return busy, nil
	}
	return nil, err
}

// MustStayCordoned is true for a node that must get no pods: it is broken, in a switch, or not Ready after one.
func (n Node) MustStayCordoned() bool {
	u := n.Record.Spec.Update
	return n.Record.Status.Broken != "" || n.IsUpdating() || u != nil && u.Begun && !cluster.Ready(n.Node)
}

// Free edits a copy of the Node. One that is unfit keeps its cordon, or gets one in place of its startup taint.
// The pool's labels and taints stay, since workloads depend on them.
func (n Node) Free(node *corev1.Node) {
	closed := node.Spec.Unschedulable || cluster.Starting(node)
	RemoveHolds(node, n.Record.Spec.Owned)
	if n.Record.Status.Broken != "" || closed && n.MustStayCordoned() {
		node.Spec.Unschedulable = true
	}
}

// FreeAll does that in the cluster.
func FreeAll(ctx context.Context, kube client.Client, nodes []Node) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, n := range nodes {
		group.Go(func() error { return EditNode(ctx, kube, n.Node.Name, n.Free) })
	}
	return group.Wait()
}

// RemoveHolds lifts what only a controller would lift later, and tells the agent that there is none.
func RemoveHolds(node *corev1.Node, owned api.Owned) {
	if _, marked := node.Annotations[cluster.CordonMark]; marked && owned.Cordon {
		node.Spec.Unschedulable = node.Spec.Unschedulable && cluster.KeepsCordon(node.Annotations)
		delete(node.Annotations, cluster.KeepCordonKey)
	}
	if _, marked := node.Annotations[cluster.ScaleDownMark]; marked {
		delete(node.Annotations, cluster.ScaleDownKey)
	}
	delete(node.Annotations, cluster.CordonMark)
	delete(node.Annotations, cluster.ScaleDownMark)
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, cluster.ManagedKey, "false")
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return api.IsStartingTaint(t.Key) })
}

// EditNode loses no taint that another writer adds meanwhile. A Node that is gone needs no edit.
func EditNode(ctx context.Context, kube client.Client, name string, edit func(*corev1.Node)) error {
	err := conflict.RetryOnConflict(conflict.DefaultBackoff, func() error {
		var node corev1.Node
		if err := kube.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
			return err
		}
		next := node.DeepCopy()
		edit(next)
		if equality.Semantic.DeepEqual(&node, next) {
			return nil
		}
		return kube.Patch(ctx, next, client.MergeFromWithOptions(&node, client.MergeFromWithOptimisticLock{}))
	})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("changing Node %s: %w", name, err)
	}
	return nil
}
