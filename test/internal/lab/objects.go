package lab

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// Await returns an object once it passes check. Only a Pod is looked for in a namespace, the default one.
func Await[V any, P interface {
	*V
	client.Object
}](t T, c *Cluster, name, what string, check func(P) bool) P {
	t.Helper()
	var object P
	Eventually(t, fmt.Sprintf("%s %s", name, what), func() error {
		object = new(V)
		if err := c.Get(context.Background(), client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: name}, object); err != nil {
			return err
		}
		if !check(object) {
			object.SetManagedFields(nil)
			return fmt.Errorf("it is %+v", object)
		}
		return nil
	})
	return object
}

// AwaitReady waits for a Node that is Ready and no longer starting.
func (c *Cluster) AwaitReady(t T, name string) *corev1.Node {
	t.Helper()
	return Await(t, c, name, "to be Ready", func(node *corev1.Node) bool {
		return cluster.Ready(node) && !HasTaint(node, api.StartingTaint) && !HasTaint(node, corev1.TaintNodeNotReady)
	})
}

// HasTaint looks for a taint by its key.
func HasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

// RunPod has the scheduler place the workload on a node, and waits until it runs.
func (c *Cluster) RunPod(t T, name, node string, edits ...func(*corev1.PodSpec)) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec: corev1.PodSpec{
			NodeSelector: map[string]string{corev1.LabelHostname: node},
			Containers:   []corev1.Container{{Name: "workload", Image: WorkloadImage}},
		},
	}
	for _, edit := range edits {
		edit(&pod.Spec)
	}
	// It is refused until the namespace has its service account.
	Eventually(t, "the creation of pod "+name, func() error { return c.Create(context.Background(), pod) })
	return Await(t, c, name, "to run", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
}
