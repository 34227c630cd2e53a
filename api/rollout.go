package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// RolloutStatus is where a pool's rollout stands. With the KilnNodes, it is all that a controller needs to resume.
//
// +kubebuilder:object:generate=true
type RolloutStatus struct {
	// Phase is Staging, Canary, Soaking, AwaitingPromotion, Waves, Recycling, Rebooting, Retiring, Waiting, Paused, Halted or Complete.
	Phase RolloutPhase `json:"phase"`
	// Revision names the pinned versions and digests, and the config.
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
	// Vanished names the nodes that were deleted or released in this attempt, in the middle of a change or of its soak.
	Vanished []string `json:"vanished,omitempty"`
	// Switching counts the nodes that are in a switch or a reboot, and are expected to finish it.
	Switching int32 `json:"switching,omitempty"`
	// Approved is what new nodes get.
	// +optional
	Approved Pins `json:"approved,omitzero"`
	// Previous was approved before that.
	Previous *Pins `json:"previous,omitempty"`
	// OnTrial is the latest config that was not approved at once. Canaries may have it.
	OnTrial *PoolConfig `json:"onTrial,omitempty"`
	// Unproven is true if the next running node to get the approved pins must be a canary. That is so after a node has
	// vanished, and if the pins were approved with no node to try them on.
	Unproven bool `json:"unproven,omitempty"`
	// Untried lists the kinds of machine that had no canary in a trial, because all of them were down.
	Untried []Untried `json:"untried,omitempty"`
	// Trial is set while canaries go ahead of the other nodes.
	Trial *Trial `json:"trial,omitempty"`
	// SoakedSince starts again with each change of Canaries, which is a digest of their health.
	SoakedSince *metav1.Time `json:"soakedSince,omitempty"`
	Canaries    string       `json:"canaries,omitempty"`
	// Zone is that of the latest node to start.
	Zone string `json:"zone,omitempty"`
	// Slots are written before the KilnNodes, so that no two controllers give out the same one.
	Slots []Slot `json:"slots,omitempty"`
	// Reboot is set while the pool has the reboot annotation.
	Reboot *RebootStatus `json:"reboot,omitempty"`
	// Retire is set while the pool has the retire annotation.
	Retire *RetireStatus `json:"retire,omitempty"`
	// Recycle and Now are set while the pool has the annotation of that name.
	Recycle *Request `json:"recycle,omitempty"`
	Now     *Request `json:"now,omitempty"`
}

// Operation is what a node does in a slot.
type Operation string

// The operations.
const (
	OperationSwitch  Operation = "Switch"
	OperationReboot  Operation = "Reboot"
	OperationRecycle Operation = "Recycle"
	OperationRetire  Operation = "Retire"
)

// Trial is one operation, while it is tried on canaries.
//
// +kubebuilder:object:generate=true
type Trial struct {
	// ID is the value of the annotation nodekiln.dev/promote that promotes it.
	ID string `json:"id"`
	// Canaries lists those that have finished their update.
	Canaries []Canary `json:"canaries,omitempty"`
	// Failure says which canary has failed, and why.
	Failure string `json:"failure,omitempty"`
}

// Untried is a distro and architecture that owes an operation its canary.
type Untried struct {
	Operation Operation `json:"operation"`
	Group     string    `json:"group"`
}

// Canary is how one node has fared in its soak.
//
// +kubebuilder:object:generate=true
type Canary struct {
	Node string `json:"node"`
	// UID is that of the Node.
	UID types.UID `json:"uid"`
	// Restarts is the count that the node last reported.
	Restarts int32 `json:"restarts,omitempty"`
	// Disturbed is the latest time at which the Node or a watched pod changed its readiness, or such a pod restarted.
	// +optional
	Disturbed metav1.Time `json:"disturbed,omitzero"`
	// Setbacks counts the times that its soak began again.
	Setbacks int32 `json:"setbacks,omitempty"`
	// +optional
	LastSetback metav1.Time `json:"lastSetback,omitzero"`
	// +optional
	UnhealthySince metav1.Time `json:"unhealthySince,omitzero"`
}

// Request is where one request to recycle, or to ignore the windows, stands.
//
// +kubebuilder:object:generate=true
type Request struct {
	// ID is a digest of the annotation.
	ID string `json:"id"`
	// Since is when the controller first saw it. It does not cover a node that was adopted later.
	Since metav1.Time `json:"since"`
	// Proven is true once its canaries have passed.
	Proven bool `json:"proven,omitempty"`
	// Done is true once it has been carried out. It then covers no node.
	Done bool `json:"done,omitempty"`
}

// RebootStatus is where one request to reboot a pool's nodes stands.
//
// +kubebuilder:object:generate=true
type RebootStatus struct {
	// Request is a digest of the annotation.
	Request string `json:"request"`
	// Since is when the controller first saw it. A node that was admitted later has booted later.
	Since metav1.Time `json:"since"`
	// Proven is true once its canaries have passed.
	Proven bool `json:"proven,omitempty"`
	// Done is true once no node was left to reboot. An update that is staged after that waits for another request.
	Done bool `json:"done,omitempty"`
	// Lost names the nodes that did not come back in this attempt.
	Lost []string `json:"lost,omitempty"`
}

// RetireStatus is where one request to replace a pool's nodes stands.
//
// +kubebuilder:object:generate=true
type RetireStatus struct {
	// Request is a digest of the annotation.
	Request string `json:"request"`
	// Since is when this attempt began. A Node that is made later counts as a replacement.
	Since   metav1.Time `json:"since"`
	Attempt int64       `json:"attempt"`
	// Leaving lists the nodes that are drained, or gone and not yet made up for. Each takes a slot.
	Leaving []Departure `json:"leaving,omitempty"`
	// Replaced counts the replacements that have made up for one.
	Replaced int32 `json:"replaced,omitempty"`
	// OldImage names the replacements that have another build than the wanted ones.
	OldImage []string `json:"oldImage,omitempty"`
	// Proven is true once the first node has been made up for, and Done once all have.
	Proven bool `json:"proven,omitempty"`
	Done   bool `json:"done,omitempty"`
}

// Departure is one node on its way out.
//
// +kubebuilder:object:generate=true
type Departure struct {
	Node string `json:"node"`
	// UID is that of the Node.
	UID types.UID `json:"uid"`
	// Workloads lost pods in its drain.
	Workloads []Workload `json:"workloads,omitempty"`
	// OneForOne is true if its owner keeps a number of machines, and so always makes another.
	OneForOne bool `json:"oneForOne,omitempty"`
	// Gone is when the controller saw that the Node was gone.
	Gone *metav1.Time `json:"gone,omitempty"`
}

// Pins is what a pool pinned at one time.
//
// +kubebuilder:object:generate=true
type Pins struct {
	Components map[ComponentName]Component `json:"components,omitempty"`
	Config     *PoolConfig                 `json:"config,omitempty"`
	Packages   []PackagePin                `json:"packages,omitempty"`
}

// Slot lets one node update. UID and Generation are those of its KilnNode at the grant.
type Slot struct {
	Node       string    `json:"node"`
	UID        types.UID `json:"uid"`
	Generation int64     `json:"generation"`
	// Begun is set once the operation has changed the node. It outlasts a KilnNode that is deleted then.
	Begun Operation `json:"begun,omitempty"`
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
	// Recycle is the same, for a recycle.
	Recycle string `json:"recycle,omitempty"`
	// Retire is the same, for a node that is to be replaced.
	Retire string `json:"retire,omitempty"`
	// Reboots is true for a switch that takes a reboot.
	Reboots bool `json:"reboots,omitempty"`
	// Step is Preparing, Draining, Switching, Recycling, Rebooting, Retiring, Checking or Settling.
	Step  UpdateStep  `json:"step"`
	Since metav1.Time `json:"since"`
	// Until is how long the step waits at least: a drain for pods that are ending, and Settling for harm to show.
	// +optional
	Until metav1.Time `json:"until,omitzero"`
	// Begun is true once the operation has changed the node.
	Begun bool `json:"begun,omitempty"`
	// Cordon asks for a cordon. Owned says whether the one on the Node is ours.
	Cordon bool `json:"cordon,omitempty"`
	// WasReady is true if the Node must be Ready again.
	WasReady bool `json:"wasReady,omitempty"`
	// Workloads lose pods to this update. The slot is held until they have them back.
	Workloads []Workload `json:"workloads,omitempty"`
}

// WatchedPods are the pods of a node that were Ready before a change, and so must be Ready after it.
//
// +kubebuilder:object:generate=true
type WatchedPods struct {
	UIDs []types.UID `json:"uids"`
}

// Workload is what brings an evicted pod back: a Deployment, ReplicaSet, StatefulSet or DaemonSet, or an operator's object.
type Workload struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// UID is set for an operator's object, which is known only by the pods that it owns.
	UID types.UID `json:"uid,omitempty"`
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
	// Runtimes names those of which some of the pods still run an earlier release.
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=63
	Runtimes []ComponentName `json:"runtimes,omitempty"`
	// Pods holds the UIDs of the first 256.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=64
	Pods []string `json:"pods,omitempty"`
}
