package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// RolloutStatus is where a pool's rollout stands. With the KilnNodes, it is all that a controller needs to resume.
//
// +kubebuilder:object:generate=true
type RolloutStatus struct {
	// Phase is Staging, Canary, Soaking, Waves, Recycling, Rebooting, Waiting, Paused, Halted or Complete.
	Phase string `json:"phase"`
	// Revision names the pinned versions and digests.
	Revision string `json:"revision"`
	// Observed is a digest of the generation and the annotations that this status answers.
	Observed string `json:"observed"`
	// Attempt rises with each change of Trigger, which is a digest of the pins and the retry annotation.
	Attempt int64  `json:"attempt"`
	Trigger string `json:"trigger"`
	// Nodes counts the pool's nodes by their state.
	Nodes map[string]int32 `json:"nodes,omitempty"`
	// Failed names the nodes that failed in this attempt, deleted ones too.
	Failed []string `json:"failed,omitempty"`
	// Approved is what new nodes get.
	// +optional
	Approved Pins `json:"approved,omitzero"`
	// Previous was approved before that.
	Previous *Pins `json:"previous,omitempty"`
	// SoakedSince starts again with each change of Canaries, which is a digest of their health.
	SoakedSince *metav1.Time `json:"soakedSince,omitempty"`
	Canaries    string       `json:"canaries,omitempty"`
	// Zone is that of the latest node to start.
	Zone string `json:"zone,omitempty"`
	// Slots are written before the KilnNodes, so that no two controllers give out the same one.
	Slots []Slot `json:"slots,omitempty"`
	// Reboot is set while the pool has the reboot annotation.
	Reboot *RebootStatus `json:"reboot,omitempty"`
}

// RebootStatus is where one request to reboot a pool's nodes stands.
//
// +kubebuilder:object:generate=true
type RebootStatus struct {
	// Request is a digest of the annotation.
	Request string `json:"request"`
	// Since is when the controller first saw it. A node that was admitted later has booted later.
	Since metav1.Time `json:"since"`
	// Done is true once no node was left to reboot. An update that is staged after that waits for another request.
	Done bool `json:"done,omitempty"`
	// Lost names the nodes that did not come back in this attempt.
	Lost []string `json:"lost,omitempty"`
}

// Pins is what a pool pinned at one time.
//
// +kubebuilder:object:generate=true
type Pins struct {
	Components map[ComponentName]Component `json:"components,omitempty"`
}

// Slot lets one node update. UID and Generation are those of its KilnNode at the grant.
type Slot struct {
	Node       string    `json:"node"`
	UID        types.UID `json:"uid"`
	Generation int64     `json:"generation"`
}

// Update is a node's way through its slot.
//
// +kubebuilder:object:generate=true
type Update struct {
	// Order is the id that the slot was given for.
	Order string `json:"order"`
	// Node is the UID of the Node. The slot ends with it.
	Node types.UID `json:"node"`
	// Reboot is the request that the slot was given for, if it is one for a reboot.
	Reboot string `json:"reboot,omitempty"`
	// Step is Draining, Switching, Recycling, Rebooting, Checking or Settling.
	Step  string      `json:"step"`
	Since metav1.Time `json:"since"`
	// Cordon asks for a cordon. Owned says whether the one on the Node is ours.
	Cordon bool `json:"cordon,omitempty"`
	// WasReady is true if the Node must be Ready again.
	WasReady bool `json:"wasReady,omitempty"`
	// Workloads lose pods to this update. The slot is held until they have them back.
	Workloads []Workload `json:"workloads,omitempty"`
}

// Workload is a Deployment, StatefulSet or DaemonSet.
type Workload struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Ready is how many of its pods were ready before the eviction.
	Ready int32 `json:"ready"`
}

// Deferral puts off a node whose pods could not be evicted.
//
// +kubebuilder:object:generate=true
type Deferral struct {
	Order   string      `json:"order"`
	Until   metav1.Time `json:"until"`
	Message string      `json:"message"`
}

// OldShims describes the pods that a containerd patch has not reached.
//
// +kubebuilder:object:generate=true
type OldShims struct {
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Count int32 `json:"count"`
	// Oldest is the lowest version among their shims.
	// +kubebuilder:validation:MaxLength=128
	Oldest string `json:"oldest,omitempty"`
	// Runc is the version that pods from before an adoption still call, if there are any.
	// +kubebuilder:validation:MaxLength=128
	Runc string `json:"runc,omitempty"`
	// Pods holds the UIDs of the first 256.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=64
	Pods []string `json:"pods,omitempty"`
}
