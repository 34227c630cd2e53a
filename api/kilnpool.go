package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The conditions of a KilnPool.
const (
	// ConditionReady is true when the pool is valid and admits nodes.
	ConditionReady = "Ready"
	// ConditionUnsupported is true when the spec sets a field that the controller cannot act on.
	ConditionUnsupported = "Unsupported"
	// ConditionProgressing is true while a rollout has work to do, and may do it. Its reason is the phase.
	ConditionProgressing = "Progressing"
	// ConditionStalled is true when something holds up a rollout, or one of its nodes.
	ConditionStalled = "Stalled"
	// ConditionPatched is true when every node is known to run the pins, and no pod still runs on an old shim.
	ConditionPatched = "Patched"
)

// KilnPool says who may join a group of nodes, and what they carry and run.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=nodekiln
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')",message="a pool's name must be a DNS label"
// +kubebuilder:printcolumn:name=Nodes,type=integer,JSONPath=`.status.nodes`
// +kubebuilder:printcolumn:name=Ready,type=integer,JSONPath=`.status.readyNodes`
// +kubebuilder:printcolumn:name=Status,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Unsupported,type=string,JSONPath=`.status.conditions[?(@.type=="Unsupported")].status`
// +kubebuilder:printcolumn:name=Rollout,type=string,JSONPath=`.status.rollout.phase`
// +kubebuilder:printcolumn:name=Patched,type=string,JSONPath=`.status.conditions[?(@.type=="Patched")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type KilnPool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec KilnPoolSpec `json:"spec,omitzero"`
	// +optional
	Status KilnPoolStatus `json:"status,omitzero"`
}

// KilnPoolList is a list of pools.
//
// +kubebuilder:object:root=true
type KilnPoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []KilnPool `json:"items"`
}

// KilnPoolSpec is what an administrator wants of a pool.
//
// +kubebuilder:object:generate=true
type KilnPoolSpec struct {
	// Members lists the cloud machines that may join. Without it, the pool's token alone admits a node.
	Members *Members `json:"members,omitempty"`
	// Labels may hold roles and other keys that no kubelet can set.
	// +kubebuilder:validation:MaxProperties=128
	Labels map[string]string `json:"labels,omitempty"`
	// +kubebuilder:validation:MaxItems=64
	Taints []Taint `json:"taints,omitempty"`
	// Components pins what the nodes run. One that is left out stays as the image has it.
	Components map[ComponentName]Component `json:"components,omitempty"`
	Rollout    *Rollout                    `json:"rollout,omitempty"`
}

// Members lists cloud identities.
//
// +kubebuilder:object:generate=true
type Members struct {
	AWS   []AWSMember   `json:"aws,omitempty"`
	Azure []AzureMember `json:"azure,omitempty"`
}

// AWSMember matches the instances that run under one role.
type AWSMember struct {
	Account string `json:"account"`
	Role    string `json:"role"`
}

// AzureMember matches the machines of a resource group, or of one scale set in it.
type AzureMember struct {
	Subscription  string `json:"subscription"`
	ResourceGroup string `json:"resourceGroup"`
	ScaleSet      string `json:"scaleSet,omitempty"`
}

// Rollout bounds how a changed pin reaches the pool.
//
// +kubebuilder:object:generate=true
type Rollout struct {
	// Canary is how many nodes of each distro and architecture go first. It defaults to 1.
	// +kubebuilder:validation:Minimum=0
	Canary *int32 `json:"canary,omitempty"`
	// Soak is how long the canaries must stay healthy. It defaults to 5m.
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="write a duration such as 5m"
	Soak *metav1.Duration `json:"soak,omitempty"`
	// Promote defaults to Auto. With Manual, the other nodes wait after the soak for `nodekiln rollout promote`.
	Promote Promotion `json:"promote,omitempty"`
	// MaxUnavailable is how many nodes update at once. Before a drain or a reboot, nodes that are down count too.
	// It defaults to 10%, and a percentage gives at least one.
	// +kubebuilder:validation:XValidation:rule="type(self) != int || self >= 1 && self <= 2147483647",message="write 1 or more, or a percentage"
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
	// MaxFailures is the number of failed nodes at which the rollout halts. It defaults to 1.
	// +kubebuilder:validation:Minimum=0
	MaxFailures *int32 `json:"maxFailures,omitempty"`
	// Drain defaults to Auto, which drains for a reboot, and for a minor release of containerd or the kubelet.
	// +kubebuilder:validation:Enum=Auto;Always;Never
	Drain string `json:"drain,omitempty"`
	// EmptyDir defaults to Block, with which a pod that has an emptyDir on disk blocks a drain. With Delete, its data is lost.
	EmptyDir EmptyDirPolicy `json:"emptyDir,omitempty"`
	// AllowDowngrade lets a pin take a node below the version of its image.
	AllowDowngrade bool `json:"allowDowngrade,omitempty"`
	// DrainTimeout is how long a drain may take, and how long a blocked node then waits. It defaults to 10m.
	// A pod that is within its grace period is waited for beyond it.
	DrainTimeout *metav1.Duration `json:"drainTimeout,omitempty"`
	// RetryFor is how long a passing error is retried before it counts as a failure. It defaults to 12h.
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="write a duration such as 5m"
	RetryFor *metav1.Duration `json:"retryFor,omitempty"`
	// RebootTimeout is how long a node may take to come back from a reboot, before the rollout halts. It defaults to 15m.
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s')",message="write a duration of 1s or more"
	RebootTimeout *metav1.Duration `json:"rebootTimeout,omitempty"`
	// Windows limits when a node may start its update.
	// +kubebuilder:validation:MaxItems=32
	Windows []Window `json:"windows,omitempty"`
}

// Promotion says who lets a change go on from its canaries.
//
// +kubebuilder:validation:Enum=Auto;Manual
type Promotion string

// The promotions.
const (
	PromoteAuto   Promotion = "Auto"
	PromoteManual Promotion = "Manual"
)

// EmptyDirPolicy says what a drain does with a pod that keeps data on its node's disk.
//
// +kubebuilder:validation:Enum=Block;Delete
type EmptyDirPolicy string

// The policies.
const (
	EmptyDirBlock  EmptyDirPolicy = "Block"
	EmptyDirDelete EmptyDirPolicy = "Delete"
)

// Window is a weekly maintenance window.
//
// +kubebuilder:object:generate=true
type Window struct {
	// Days holds Mon to Sun, and defaults to all.
	Days []string `json:"days,omitempty"`
	// Start is a time of day, as HH:MM.
	Start    string          `json:"start"`
	Duration metav1.Duration `json:"duration"`
	// TimeZone is an IANA name, and defaults to UTC.
	TimeZone string `json:"timeZone,omitempty"`
}

// KilnPoolStatus is what the controller sees of a pool.
//
// +kubebuilder:object:generate=true
type KilnPoolStatus struct {
	// Nodes counts the pool's registered Nodes.
	// +optional
	Nodes int32 `json:"nodes"`
	// +optional
	ReadyNodes int32 `json:"readyNodes"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	Rollout    *RolloutStatus     `json:"rollout,omitempty"`
}
