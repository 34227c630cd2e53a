package api

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// KilnNode binds a Node's name to an identity and a pool. The controller
// writes its spec, and the node's agent its status.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=nodekiln
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Pool,type=string,JSONPath=`.spec.pool`
// +kubebuilder:printcolumn:name=Containerd,type=string,JSONPath=`.status.running.containerd.version`
// +kubebuilder:printcolumn:name=Runc,type=string,JSONPath=`.status.running.runc.version`
// +kubebuilder:printcolumn:name=Kubelet,type=string,JSONPath=`.status.running.kubelet.version`
// +kubebuilder:printcolumn:name=Guard,type=string,JSONPath=`.status.guard.state`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Image,type=string,JSONPath=`.status.image.name`,priority=1
// +kubebuilder:printcolumn:name=Build,type=string,JSONPath=`.status.image.build`,priority=1
// +kubebuilder:printcolumn:name=Agent,type=string,JSONPath=`.status.running.agent.version`,priority=1
type KilnNode struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec KilnNodeSpec `json:"spec"`
	// +optional
	Status KilnNodeStatus `json:"status,omitzero"`
}

// KilnNodeList is a list of KilnNodes.
//
// +kubebuilder:object:root=true
type KilnNodeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []KilnNode `json:"items"`
}

// KilnNodeSpec is the controller's record of a node.
//
// +kubebuilder:object:generate=true
type KilnNodeSpec struct {
	Pool     string   `json:"pool"`
	Identity Identity `json:"identity"`
	// Order is what the agent is to do next.
	Order *Order `json:"order,omitempty"`
	// Update is set while the node holds one of its pool's maxUnavailable slots.
	Update *Update `json:"update,omitempty"`
	// Deferred is set after a drain that was blocked.
	Deferred *Deferral `json:"deferred,omitempty"`
	// Switched is the revision that a rollout last brought the node to.
	Switched string `json:"switched,omitempty"`
	// Rebooted is the request that the node was last rebooted for.
	Rebooted string `json:"rebooted,omitempty"`
	// Recycled is the request that the node's pods were last replaced for.
	Recycled string `json:"recycled,omitempty"`
	// Watched is set during an update, and during a canary's soak.
	Watched *WatchedPods `json:"watched,omitempty"`
	// AbsentSince is when the controller saw that the Node was gone.
	AbsentSince *metav1.Time `json:"absentSince,omitempty"`
	// Adopted is true if a Node was bound that had registered already. It stays as it is until its agent reports.
	Adopted bool `json:"adopted,omitempty"`
	// Enrolled is true if the controller did that itself, for a member of the pool that EKS or kubeadm had admitted.
	Enrolled bool `json:"enrolled,omitempty"`
	// Released is true while `nodekiln release` is at work. The controller then leaves the node alone.
	Released bool `json:"released,omitempty"`
	// Canary is true while the node tries a change ahead of the others.
	Canary bool `json:"canary,omitempty"`
	// +optional
	Owned Owned `json:"owned,omitzero"`
	// RegisteredTaints came from the NodeConfig. They give way to a pool's taint of the same key.
	RegisteredTaints []Taint `json:"registeredTaints,omitempty"`
}

// Identity is what a node proved when it was admitted.
//
// +kubebuilder:object:generate=true
type Identity struct {
	// Key is the SHA-256 of the public key in the admitted CSR or, for an adopted Node, of its UID.
	Key string `json:"key"`
	// Instance is the proven cloud machine, if any, by its ARN or its Azure resource id.
	Instance string `json:"instance,omitempty"`
	// VMID tells Azure machines apart that had the same resource id in turn.
	VMID     string      `json:"vmId,omitempty"`
	Admitted metav1.Time `json:"admitted"`
}

// Order asks an agent to stage a set, to run it, or to reboot.
//
// +kubebuilder:object:generate=true
type Order struct {
	ID string `json:"id"`
	// +kubebuilder:validation:Enum=Stage;Switch;Reboot
	Action     Action                      `json:"action"`
	Components map[ComponentName]Component `json:"components,omitempty"`
	// Config is the pool's, if it has one.
	Config *PoolConfig `json:"config,omitempty"`
	// Packages is the pool's pin for this node, if it has one. With AllowDowngrade, it may go below what the node came with.
	Packages       *PackagePin `json:"packages,omitempty"`
	AllowDowngrade bool        `json:"allowDowngrade,omitempty"`
	// KernelTrial is how long a new kernel has to bring a healthy node.
	// +optional
	KernelTrial metav1.Duration `json:"kernelTrial,omitzero"`
	// Drained lets the agent remove the pods that are left.
	Drained bool `json:"drained,omitempty"`
	// Canary has the agent also test exec and the pod network.
	Canary bool `json:"canary,omitempty"`
	// Given is when the node first got an order with this id.
	// +optional
	Given metav1.Time `json:"given,omitzero"`
	// RetryFor is how long the agent retries passing errors.
	// +optional
	RetryFor metav1.Duration `json:"retryFor,omitzero"`
}

// Owned lists what the controller put on the Node. It touches nothing else there.
//
// +kubebuilder:object:generate=true
type Owned struct {
	// Labels holds keys.
	Labels []string `json:"labels,omitempty"`
	// Taints holds key:Effect pairs.
	Taints []string `json:"taints,omitempty"`
	Cordon bool     `json:"cordon,omitempty"`
	// ScaleDown is stored by release 0.1.0 alone. An annotation of the Node says the same.
	ScaleDown bool `json:"scaleDown,omitempty"`
}

// KilnNodeStatus is an agent's report. It is not trusted, and every field is bounded.
//
// +kubebuilder:object:generate=true
type KilnNodeStatus struct {
	// Labels are those of the NodeConfig, and the cloud's zone, region and machine type.
	// +kubebuilder:validation:MaxProperties=128
	Labels map[string]string `json:"labels,omitempty"`
	// Taints are those of the NodeConfig.
	// +kubebuilder:validation:MaxItems=64
	Taints []Taint `json:"taints,omitempty"`
	// +optional
	Image BootImage `json:"image,omitzero"`
	// Set is the id of the current set.
	// +kubebuilder:validation:MaxLength=64
	Set string `json:"set,omitempty"`
	// +kubebuilder:validation:MaxProperties=16
	// +kubebuilder:validation:XValidation:rule="self.all(k, size(k) <= 63)",message="a component's name is too long"
	Running map[ComponentName]Release `json:"running,omitempty"`
	// Installed is the current set, whether or not it runs.
	// +kubebuilder:validation:MaxProperties=16
	// +kubebuilder:validation:XValidation:rule="self.all(k, size(k) <= 63)",message="a component's name is too long"
	Installed map[ComponentName]Release `json:"installed,omitempty"`
	// Baked is the set that the boot image came with.
	// +kubebuilder:validation:MaxProperties=16
	// +kubebuilder:validation:XValidation:rule="self.all(k, size(k) <= 63)",message="a component's name is too long"
	Baked map[ComponentName]Release `json:"baked,omitempty"`
	// +optional
	Config ConfigStatus `json:"config,omitzero"`
	// +optional
	Packages PackageStatus `json:"packages,omitzero"`
	// OldShims is set while pods run on the shim of an earlier containerd, or on one from before an adoption.
	OldShims *OldShims `json:"oldShims,omitempty"`
	// ForeignPlugins names the CNI plugins of the current set that someone else has replaced.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=63
	ForeignPlugins []string `json:"foreignPlugins,omitempty"`
	// Restarts counts how often systemd has brought containerd, the kubelet or the agent back.
	Restarts int32 `json:"restarts,omitempty"`
	// Repairs is set once the agent has put something right.
	Repairs *Repairs `json:"repairs,omitempty"`
	// MTU is that of the link with the default route.
	MTU int32 `json:"mtu,omitempty"`
	// Kernel is the release of the one that runs.
	// +kubebuilder:validation:MaxLength=64
	Kernel string `json:"kernel,omitempty"`
	// BootID names the boot that this report describes, as the Node's nodeInfo does.
	// +kubebuilder:validation:MaxLength=64
	BootID string `json:"bootID,omitempty"`
	// RebootPending is true while the distro has an update that waits for a reboot.
	RebootPending bool `json:"rebootPending,omitempty"`
	// Broken says why no container starts, after a rollback that failed.
	// +kubebuilder:validation:MaxLength=1024
	Broken string `json:"broken,omitempty"`
	// +optional
	Guard    GuardStatus `json:"guard,omitzero"`
	Progress *Progress   `json:"progress,omitempty"`
	// Capabilities lists what the agent can do.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=63
	Capabilities []Capability `json:"capabilities,omitempty"`
}

// BootImage names the disk that a node started from.
type BootImage struct {
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name,omitempty"`
	// +kubebuilder:validation:MaxLength=63
	Distro Distro `json:"distro,omitempty"`
	// +kubebuilder:validation:MaxLength=63
	Release string `json:"release,omitempty"`
	// +kubebuilder:validation:MaxLength=63
	Arch Arch `json:"arch,omitempty"`
	// Build is the id of the build. A stock image, an adopted node and a disk of 0.1.0 have none.
	// +kubebuilder:validation:MaxLength=63
	Build string `json:"build,omitempty"`
}

// Release is one component as installed.
type Release struct {
	// +kubebuilder:validation:MaxLength=128
	Version string `json:"version"`
	// +kubebuilder:validation:MaxLength=64
	SHA256 string `json:"sha256,omitempty"`
}

// GuardState says whether the guard's filter is in the kernel.
type GuardState string

// The states.
const (
	GuardActive GuardState = "Active"
	GuardOff    GuardState = "Off"
	GuardFailed GuardState = "Failed"
)

// GuardStatus is the state of the router advertisement guard.
//
// +kubebuilder:object:generate=true
type GuardStatus struct {
	// +kubebuilder:validation:MaxLength=63
	Policy GuardPolicy `json:"policy,omitempty"`
	// +kubebuilder:validation:MaxLength=63
	State GuardState `json:"state,omitempty"`
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=15
	Uplinks []string `json:"uplinks,omitempty"`
	// Dropped counts the packets that the filter has dropped. After the first, it may lag by ten minutes.
	Dropped int64 `json:"dropped,omitempty"`
}

// Repairs is what an agent has restored or restarted by itself.
//
// +kubebuilder:object:generate=true
type Repairs struct {
	Count int64 `json:"count"`
	// Latest ends with the newest.
	// +kubebuilder:validation:MaxItems=8
	Latest []Repair `json:"latest,omitempty"`
}

// Repair is one of them.
//
// +kubebuilder:object:generate=true
type Repair struct {
	Time metav1.Time `json:"time"`
	// +kubebuilder:validation:MaxLength=256
	What string `json:"what"`
}

// Progress says how far the agent has come with an order.
type Progress struct {
	// +kubebuilder:validation:MaxLength=64
	Order string `json:"order"`
	// +kubebuilder:validation:MaxLength=63
	Phase OrderPhase `json:"phase"`
	// +kubebuilder:validation:MaxLength=1024
	Message string `json:"message,omitempty"`
	// Cost is what the order's config and packages take on this node. It is set once the order is staged.
	// +kubebuilder:validation:MaxLength=63
	Cost Cost `json:"cost,omitempty"`
}

func (n *KilnNode) check(c *checker) {
	c.nodeName("metadata.name", n.Name)
	c.dnsLabel("spec.pool", n.Spec.Pool)
	c.digest("spec.identity.key", n.Spec.Identity.Key)
	if order := n.Spec.Order; order != nil {
		oneOf(c, "spec.order.action", order.Action, ActionStage, ActionSwitch, ActionReboot)
	}
	c.labels("status.labels", n.Status.Labels)
	c.taints("status.taints", n.Status.Taints, false)
}
