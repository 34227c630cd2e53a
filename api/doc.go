// Package api holds nodekiln's kinds, with their decoding and validation.
//
// +groupName=nodekiln.dev
// +versionName=v1
package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Version is the apiVersion of every kind.
const Version = "nodekiln.dev/v1"

// Names that nodekiln gives to things in a cluster.
const (
	// PoolLabel names a Node's pool. No kubelet can set it.
	PoolLabel = "nodekiln.node-restriction.kubernetes.io/pool"
	// StartingTaint keeps workloads off a Node until its pool's labels and taints are in place.
	// The cluster autoscaler knows by the prefix that it will be lifted.
	StartingTaint = "startup-taint.cluster-autoscaler.kubernetes.io/nodekiln"
	// ControlPlaneLabel is the role of the nodes that run the API server and etcd, and so the controller.
	ControlPlaneLabel = "node-role.kubernetes.io/control-plane"
	// DisposableLabel marks a KilnPackageSet that the controller deletes once no pool names it.
	DisposableLabel = "nodekiln.dev/disposable"
	// PoolGroupPrefix, followed by a pool's name, is the group of that pool's tokens.
	PoolGroupPrefix = "system:bootstrappers:nodekiln:"
)

// IsStartingTaint also knows the key that agents of 0.1.0 register with. Their images go on making nodes.
func IsStartingTaint(key string) bool { return key == StartingTaint || key == "nodekiln.dev/starting" }

// AddToScheme registers the kinds that a cluster holds.
func AddToScheme(scheme *runtime.Scheme) error {
	version := schema.GroupVersion{Group: "nodekiln.dev", Version: "v1"}
	scheme.AddKnownTypes(version, &KilnPool{}, &KilnPoolList{}, &KilnNode{}, &KilnNodeList{},
		&KilnPackageSet{}, &KilnPackageSetList{}, &KilnInventory{}, &KilnInventoryList{})
	metav1.AddToGroupVersion(scheme, version)
	return nil
}
