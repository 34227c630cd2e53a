package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The conditions of a KilnPool.
const (
	// ConditionReady is true when the pool is valid and admits nodes.
	ConditionReady = "Ready"
	// ConditionProgressing is true while a rollout has work to do, and may do it. Its reason is the phase.
	ConditionProgressing = "Progressing"
	// ConditionStalled is true when something holds up a rollout, or one of its nodes.
	ConditionStalled = "Stalled"
	// ConditionPatched is true when every node is known to run the pins and the config, and no pod still runs on an old shim.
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
	// Members lists the machines that may join. Without it, the pool's token alone admits a node. The pool also takes each member
	// that EKS or kubeadm has admitted.
	Members *Members `json:"members,omitempty"`
	// Labels holds up to 128 labels. They may be roles, and other keys that no kubelet can set.
	// +kubebuilder:validation:MaxProperties=128
	Labels map[string]string `json:"labels,omitempty"`
	// Taints holds up to 64 taints, which the controller keeps on each Node.
	// +kubebuilder:validation:MaxItems=64
	Taints []Taint `json:"taints,omitempty"`
	// Components pins what the nodes run. One that is left out stays as the image has it.
	Components map[ComponentName]Component `json:"components,omitempty"`
	// Packages pins the operating system's, for each distro, release and architecture. `nodekiln rollout start --lock` writes it.
	// +kubebuilder:validation:MaxItems=16
	Packages []PackagePin `json:"packages,omitempty"`
	// Config holds settings that win over each node's NodeConfig. It is rolled out as a pin is.
	Config *PoolConfig `json:"config,omitempty"`
	// Rollout bounds how a changed pin or config reaches the nodes.
	Rollout *Rollout `json:"rollout,omitempty"`
}

// Members lists machines by what they cannot choose for themselves. One that fits any entry is a member.
//
// +kubebuilder:object:generate=true
type Members struct {
	// AWS lists roles or Auto Scaling groups. Every instance of one is a member.
	AWS []AWSMember `json:"aws,omitempty"`
	// Azure lists resource groups or scale sets. Every machine in one is a member.
	Azure []AzureMember `json:"azure,omitempty"`
	// NodeLabels makes a member of each Node that EKS or kubeadm has admitted, and that has all of these labels. They must be under
	// `node-restriction.kubernetes.io` or `node-role.kubernetes.io`.
	// +kubebuilder:validation:MaxProperties=128
	NodeLabels map[string]string `json:"nodeLabels,omitempty"`
}

// AWSMember matches the instances that run under one role, in one group, or both.
type AWSMember struct {
	// Account is the id of twelve digits.
	Account string `json:"account"`
	// Role is the role's name.
	Role string `json:"role,omitempty"`
	// Group is the name of an Auto Scaling group.
	Group string `json:"group,omitempty"`
}

// AzureMember matches the machines of a resource group, or of one scale set in it.
type AzureMember struct {
	// Subscription is the subscription's id.
	Subscription string `json:"subscription"`
	// ResourceGroup is the group of the machines.
	ResourceGroup string `json:"resourceGroup"`
	// ScaleSet narrows the member to one scale set in that group.
	ScaleSet string `json:"scaleSet,omitempty"`
}

// Rollout bounds how a changed pin reaches the pool.
//
// +kubebuilder:object:generate=true
type Rollout struct {
	// Canary is how many nodes of each distro and architecture go first. It defaults to 1. With 0 there is no canary and no soak.
	// +kubebuilder:validation:Minimum=0
	Canary *int32 `json:"canary,omitempty"`
	// Soak is how long the canaries must stay healthy. It defaults to 5m.
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="write a duration such as 5m"
	Soak *metav1.Duration `json:"soak,omitempty"`
	// Promote is `Auto` or `Manual`, and defaults to `Auto`. With `Manual`, the other nodes wait after the soak for `nodekiln
	// rollout promote`, in a reboot or a recycle too.
	Promote Promotion `json:"promote,omitempty"`
	// MaxUnavailable is how many nodes update at once. Before a drain or a reboot, nodes that are down count too. It defaults to
	// 10%. A percentage rounds down, to at least one.
	// +kubebuilder:validation:XValidation:rule="type(self) != int || self >= 1 && self <= 2147483647",message="write 1 or more, or a percentage"
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
	// MaxFailures is the number of failed nodes at which the rollout halts. It defaults to 1, and 0 counts as 1.
	// +kubebuilder:validation:Minimum=0
	MaxFailures *int32 `json:"maxFailures,omitempty"`
	// Drain is `Auto`, `Always` or `Never`. It defaults to `Auto`, which drains for a reboot, for a minor release of containerd
	// or the kubelet, and for a config that needs it.
	// +kubebuilder:validation:Enum=Auto;Always;Never
	Drain DrainPolicy `json:"drain,omitempty"`
	// EmptyDir defaults to `Block`, with which a pod that has an emptyDir on disk blocks a drain. With `Delete`, its data is lost.
	EmptyDir EmptyDirPolicy `json:"emptyDir,omitempty"`
	// AllowDowngrade lets a pin take a node below the version of its image, or of a package that it came with.
	AllowDowngrade bool `json:"allowDowngrade,omitempty"`
	// DrainTimeout is how long a drain may take, and how long a blocked node then waits. A retired node and its replacement each
	// get twice that. It defaults to 10m.
	// A pod that is within its grace period is waited for beyond it.
	DrainTimeout *metav1.Duration `json:"drainTimeout,omitempty"`
	// RetryFor is how long a node retries a passing error, such as a full disk or a failed download, before that counts as a
	// failure. It defaults to 12h.
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="write a duration such as 5m"
	RetryFor *metav1.Duration `json:"retryFor,omitempty"`
	// RebootTimeout is how long a node may take to answer after a reboot, and then to be healthy, before the rollout halts. It
	// defaults to 15m.
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s')",message="write a duration of 1s or more"
	RebootTimeout *metav1.Duration `json:"rebootTimeout,omitempty"`
	// Windows limits when a node may start its update. A node that has begun finishes. Left out, any time will do.
	// +kubebuilder:validation:MaxItems=32
	Windows []Window `json:"windows,omitempty"`
}

// DrainPolicy says for which changes a node's pods are evicted.
type DrainPolicy string

// The policies.
const (
	DrainAuto   DrainPolicy = "Auto"
	DrainAlways DrainPolicy = "Always"
	DrainNever  DrainPolicy = "Never"
)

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
	// Days holds `Mon` to `Sun`, and defaults to all.
	Days []string `json:"days,omitempty"`
	// Start is a time of day, as HH:MM.
	Start string `json:"start"`
	// Duration is how long the window stays open.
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
	// NewLabels lists those that are on their way to the Nodes of a large pool.
	// +listType=map
	// +listMapKey=key
	NewLabels []NewLabel `json:"newLabels,omitempty"`
}

// NewLabel counts as the controller's on each Node that was in the pool before Since, until each KilnNode says so.
//
// +kubebuilder:object:generate=true
type NewLabel struct {
	Key   string      `json:"key"`
	Value string      `json:"value"`
	Since metav1.Time `json:"since"`
	// Withdrawn is when the pool stopped asking for it.
	Withdrawn *metav1.Time `json:"withdrawn,omitempty"`
}
