package api

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NodeConfig tells the agent which cluster to join, and how to set up its node.
type NodeConfig struct {
	metav1.TypeMeta `json:",inline"`

	// Name is the Node's name. It defaults to the cloud's name for the machine or, off cloud, to the host's name at the first join,
	// in lower case.
	Name string `json:"name,omitempty"`
	// Cloud is `none`, `aws` or `azure`. Left out, it is read from DMI.
	Cloud Cloud `json:"cloud,omitempty"`
	// MetadataURL replaces `http://169.254.169.254`, for example with `http://[fd00:ec2::254]` on a subnet that has only IPv6.
	MetadataURL string `json:"metadataURL,omitempty"`
	// MetadataAccess is `Host`, or `Pods` to let every pod reach the metadata service. Left out, it is `Host`, except on a node
	// that was adopted or that joined with agent 0.1.0.
	MetadataAccess MetadataAccess `json:"metadataAccess,omitempty"`
	// ExternalCloudProvider keeps the Node tainted until the cloud's controller manager has seen it.
	ExternalCloudProvider bool `json:"externalCloudProvider,omitempty"`
	// Cluster says how to find and trust the API server.
	Cluster Cluster `json:"cluster"`
	// Pool names the KilnPool that admits the node. Without one, any kubeadm token serves, and no controller is needed.
	// On EKS it admits nothing, and only keeps the Node tainted until a pool has taken it.
	Pool string `json:"pool,omitempty"`
	// Labels holds up to 128 labels that a kubelet may set. Roles belong in the pool.
	Labels map[string]string `json:"labels,omitempty"`
	// Taints holds up to 64 taints, each as `key=value:Effect` or with its three fields. They are applied only when the Node
	// registers.
	Taints []Taint `json:"taints,omitempty"`
	// RouterAdvertisements sets up the guard.
	RouterAdvertisements RouterAdvertisements `json:"routerAdvertisements,omitzero"`
	// Kubelet holds any fields of a KubeletConfiguration. They are merged over the cluster's, as written.
	Kubelet KubeletSettings `json:"kubelet,omitempty"`
	// Containerd adds to the config that the agent renders for containerd.
	Containerd ContainerdSettings `json:"containerd,omitzero"`
	// Sysctls holds kernel settings, named as in sysctl.d. One that you remove gets its earlier value back.
	Sysctls Sysctls `json:"sysctls,omitempty"`
	// Modules lists kernel modules to load. One that you remove stays loaded until the next boot.
	Modules []string `json:"modules,omitempty"`
	// TrustedCAs lists CAs in PEM that containerd and the agent trust beside the system's, as for a registry or a mirror.
	TrustedCAs []string `json:"trustedCAs,omitempty"`
	// Storage puts the data of containerd and the kubelet on other disks than the root's.
	Storage Storage `json:"storage,omitzero"`
	// Proxy is the way out for the agent, containerd and the kubelet.
	Proxy *Proxy `json:"proxy,omitempty"`
	// NodeIPs holds the Node's addresses, the primary one first. `ipv4` and `ipv6` stand for the source of that family's default
	// route. Left out, the kubelet picks one.
	NodeIPs []string `json:"nodeIPs,omitempty"`
	// Metrics has the agent serve Prometheus metrics over plain HTTP. Left out, it listens nowhere.
	Metrics *Metrics `json:"metrics,omitempty"`
	// Mirror is where the agent gets all that is pinned, in place of its origin.
	Mirror *Mirror `json:"mirror,omitempty"`
	// Adopted is set by `nodekiln-agent adopt`. The kubelet and containerd then keep their own settings and credentials.
	Adopted bool `json:"adopted,omitempty"`
}

// Storage puts the data of containerd and the kubelet on other disks than the root's. Only a blank disk is ever formatted.
type Storage struct {
	// LocalNVMe takes every blank local NVMe disk, as one RAID 0. For more than one disk, the image needs the package `mdadm`.
	LocalNVMe bool `json:"localNVMe,omitempty"`
	// Optional lets a machine that has no local NVMe disk keep the data on its root.
	Optional bool `json:"optional,omitempty"`
	// Device names one data disk, by a path that outlasts a reboot, such as `/dev/disk/azure/scsi1/lun0`.
	Device string `json:"device,omitempty"`
}

// Cloud is where a node runs.
type Cloud string

// The clouds.
const (
	CloudNone  Cloud = "none"
	CloudAWS   Cloud = "aws"
	CloudAzure Cloud = "azure"
)

// MetadataAccess says who may reach the cloud's metadata service.
type MetadataAccess string

// The choices. Host includes the pods on the host's network.
const (
	MetadataHost MetadataAccess = "Host"
	MetadataPods MetadataAccess = "Pods"
)

// Mirror is where the agent gets all that is pinned, in place of its origin.
type Mirror struct {
	// URL is as `nodekiln mirror` prints it.
	URL string `json:"url"`
	// Username answers the mirror's Basic or Bearer challenge.
	Username string `json:"username,omitempty"`
	// Password goes with `username`.
	Password string `json:"password,omitempty"`
	// CA is the mirror's own CA, in PEM.
	CA string `json:"ca,omitempty"`
}

// Metrics has the agent serve Prometheus metrics, over plain HTTP.
type Metrics struct {
	// Listen is IP:PORT, or :PORT for every address.
	Listen string `json:"listen"`
}

// Cluster says how to find and trust the API server.
type Cluster struct {
	// From is `nodeadm` if the user data has nodeadm's NodeConfig, or `kubeadm` if kubeadm joins the node. The cluster is then
	// theirs to name.
	From ClusterSource `json:"from,omitempty"`
	// Server is the API server's URL.
	Server string `json:"server,omitempty"`
	// Token is a bootstrap token. An adopted node needs none.
	Token string `json:"token,omitempty"`
	// EKS stands in place of a token. The machine then signs in with its IAM role.
	EKS *EKS `json:"eks,omitempty"`
	// CAHash pins the CA's public key, as kubeadm prints it. Set this or `ca`.
	CAHash string `json:"caHash,omitempty"`
	// CA is the CA bundle in PEM. Beside `eks` it may be in base64, as EKS gives it.
	CA string `json:"ca,omitempty"`
	// DNS lists the cluster's DNS addresses. It defaults to what kubeadm's `kubelet-config` ConfigMap says or, on EKS, to the
	// tenth address of the Services' range.
	DNS []string `json:"dns,omitempty"`
}

// ClusterSource is another program whose input names the cluster.
type ClusterSource string

// The sources.
const (
	FromNodeadm ClusterSource = "nodeadm"
	FromKubeadm ClusterSource = "kubeadm"
)

// EKS names a cluster of Amazon's Elastic Kubernetes Service.
type EKS struct {
	// Name is the cluster's.
	Name string `json:"name,omitempty"`
	// ServiceCIDR is the range of the cluster's Services. It decides the node's address family, and the address of DNS.
	ServiceCIDR string `json:"serviceCIDR,omitempty"`
	// InstanceIDNodeName names the Node after the instance's id, as an access entry of type `EC2` expects.
	InstanceIDNodeName bool `json:"instanceIdNodeName,omitempty"`
	// EC2URL replaces the region's EC2 endpoint, at which the agent looks up the instance and its type.
	EC2URL string `json:"ec2URL,omitempty"`
}

// JoinMethod says who lets a node into its cluster.
type JoinMethod string

// The methods. JoinByToken also covers a node that was adopted.
const (
	JoinByToken   JoinMethod = ""
	JoinByEKS     JoinMethod = "eks"
	JoinByKubeadm JoinMethod = "kubeadm"
)

// Method follows from the fields that are set.
func (c Cluster) Method() JoinMethod {
	switch {
	case c.From == FromKubeadm:
		return JoinByKubeadm
	case c.From == FromNodeadm || c.EKS != nil:
		return JoinByEKS
	}
	return JoinByToken
}

// GuardPolicy says which links may hear router advertisements.
type GuardPolicy string

// The policies.
const (
	GuardUplink    GuardPolicy = "uplink"
	GuardDeny      GuardPolicy = "deny"
	GuardUnmanaged GuardPolicy = "unmanaged"
)

// RouterAdvertisements sets up the guard.
//
// +kubebuilder:object:generate=true
type RouterAdvertisements struct {
	// Policy is `uplink`, `deny` or `unmanaged`. It defaults to `uplink`.
	Policy GuardPolicy `json:"policy,omitempty"`
	// Uplinks names links. Left out, they are found from routes and devices.
	Uplinks []string `json:"uplinks,omitempty"`
}

// KubeletSettings holds KubeletConfiguration fields as written, so that 0 and false survive.
//
// +kubebuilder:object:generate=true
type KubeletSettings map[string]json.RawMessage

// ContainerdSettings are rendered for whichever containerd version the node runs.
//
// +kubebuilder:object:generate=true
type ContainerdSettings struct {
	// Mirrors lists, for a registry or for `_default`, the URLs to try first, in order.
	Mirrors map[string][]string `json:"mirrors,omitempty"`
	// Runtimes are handlers beside runc, for RuntimeClasses to name.
	Runtimes map[string]RuntimeHandler `json:"runtimes,omitempty"`
	// Config is TOML that is added to the rendered config. The keys of containerd 1.7 and those of 2.x each work on both.
	Config string `json:"config,omitempty"`
}

// RuntimeHandler is one extra runtime of containerd.
type RuntimeHandler struct {
	// Type is the shim, and defaults to io.containerd.runc.v2.
	Type string `json:"type,omitempty"`
	// Binary is the program that the runc shim calls in place of runc.
	Binary string `json:"binary,omitempty"`
}

// Proxy is the way out for the agent, containerd and the kubelet.
type Proxy struct {
	// HTTP is the proxy for `http://` URLs. It may hold a user and a password.
	HTTP string `json:"http,omitempty"`
	// HTTPS is the proxy for `https://` URLs. It may hold a user and a password.
	HTTPS string `json:"https,omitempty"`
	// NoProxy lists hosts, domains and address ranges to reach directly. The API server and the metadata service always are.
	NoProxy []string `json:"noProxy,omitempty"`
	// CA is the proxy's own CA, in PEM, if the proxy opens TLS.
	CA string `json:"ca,omitempty"`
}
