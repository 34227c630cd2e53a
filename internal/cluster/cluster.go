// Package cluster holds facts about Kubernetes that several programs need.
package cluster

import (
	"crypto/x509"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/fetch"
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
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == api.StartingTaint })
}

// Controller names its DaemonSet, service account and Lease, and Namespace is where those are by default.
const (
	Controller = "nodekiln-controller"
	Namespace  = "nodekiln-system"
)
