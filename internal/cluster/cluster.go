// Package cluster holds facts about Kubernetes that several programs need.
package cluster

import (
	"crypto/x509"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

// Ready reports whether a Node's Ready condition is true.
func Ready(node *corev1.Node) bool {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}

// Pin returns a CA's hash as kubeadm prints it.
func Pin(ca *x509.Certificate) string { return "sha256:" + fetch.Sum(ca.RawSubjectPublicKeyInfo) }

// Starting reports whether a Node still has its startup taint.
func Starting(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return api.IsStartingTaint(t.Key) })
}

// Leaving reports whether a Node is being deleted, or an autoscaler has begun to remove it.
func Leaving(node *corev1.Node) bool {
	return node.DeletionTimestamp != nil || slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == "ToBeDeletedByClusterAutoscaler" || t.Key == "karpenter.sh/disrupted"
	})
}

// Cluster API names a Node's Machine in these two annotations.
const (
	MachineKey          = "cluster.x-k8s.io/machine"
	MachineNamespaceKey = "cluster.x-k8s.io/cluster-namespace"
)

// ControlPlane reports whether a Node runs the API server or etcd.
func ControlPlane(node *corev1.Node) bool {
	_, has := node.Labels[api.ControlPlaneLabel]
	return has
}

// Controller names its DaemonSet, service account and Lease, and Namespace is where those are by default.
const (
	Controller = "nodekiln-controller"
	Namespace  = "nodekiln-system"
)

// PodReady reports whether a pod is Ready, and is not being deleted.
func PodReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
