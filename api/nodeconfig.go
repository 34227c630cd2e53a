package api

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NodeConfig tells the agent which cluster to join, and how to set up its node.
type NodeConfig struct {
	metav1.TypeMeta `json:",inline"`

	// Name defaults to the cloud's name for the machine or, off cloud, the host's name at the first join.
	Name string `json:"name,omitempty"`
	// Cloud is none, aws or azure. Left out, it is read from DMI.
	Cloud string `json:"cloud,omitempty"`
	// MetadataURL replaces http://169.254.169.254, as on a subnet that has only IPv6.
	MetadataURL string `json:"metadataURL,omitempty"`
	// MetadataAccess is Host, or Pods to let every pod reach the metadata service.
	// Left out, it is Host, except on a node that was adopted or that joined with agent 0.1.0.
	MetadataAccess MetadataAccess `json:"metadataAccess,omitempty"`
	// ExternalCloudProvider has the Node wait for the cloud's controller manager.
	ExternalCloudProvider bool    `json:"externalCloudProvider,omitempty"`
	Cluster               Cluster `json:"cluster"`
	// Pool names the KilnPool that admits the node. Without one, no controller is needed.
	Pool                 string               `json:"pool,omitempty"`
	Labels               map[string]string    `json:"labels,omitempty"`
	Taints               []Taint              `json:"taints,omitempty"`
	RouterAdvertisements RouterAdvertisements `json:"routerAdvertisements,omitzero"`
	Kubelet              KubeletSettings      `json:"kubelet,omitempty"`
	Containerd           ContainerdSettings   `json:"containerd,omitzero"`
	Proxy                *Proxy               `json:"proxy,omitempty"`
	// NodeIPs holds the Node's addresses, the primary one first. "ipv4" and "ipv6" stand for the source of that family's default route.
	NodeIPs []string `json:"nodeIPs,omitempty"`
	Metrics *Metrics `json:"metrics,omitempty"`
	Mirror  *Mirror  `json:"mirror,omitempty"`
	// Adopted is set by `nodekiln-agent adopt`. The kubelet and containerd then keep their own settings and credentials.
	Adopted bool `json:"adopted,omitempty"`
}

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
	URL      string `json:"url"`
	Username string `json:"username,omitempty"`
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
	Server string `json:"server"`
	Token  string `json:"token"`
	// CAHash pins the CA's public key, as kubeadm prints it. Set this or CA.
	CAHash string `json:"caHash,omitempty"`
	// CA is the CA bundle in PEM.
	CA string `json:"ca,omitempty"`
	// DNS defaults to what kubeadm's kubelet-config ConfigMap says.
	DNS []string `json:"dns,omitempty"`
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
type RouterAdvertisements struct {
	// Policy defaults to uplink.
	Policy GuardPolicy `json:"policy,omitempty"`
	// Uplinks names links. Left out, they are found from routes and devices.
	Uplinks []string `json:"uplinks,omitempty"`
}

// KubeletSettings holds KubeletConfiguration fields as written, so that 0 and false survive.
type KubeletSettings map[string]json.RawMessage

// ContainerdSettings are rendered for whichever containerd version the node runs.
type ContainerdSettings struct {
	// Mirrors lists, for a registry or _default, the hosts to try before it.
	Mirrors map[string][]string `json:"mirrors,omitempty"`
	// Runtimes are handlers beside runc, for RuntimeClasses to name.
	Runtimes map[string]RuntimeHandler `json:"runtimes,omitempty"`
	// Config is TOML that is merged over the rendered config.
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
	// HTTP is the proxy for http:// URLs, and HTTPS the one for https:// URLs.
	HTTP  string `json:"http,omitempty"`
	HTTPS string `json:"https,omitempty"`
	// NoProxy lists hosts, domains and address ranges to reach directly. The API server and the metadata service always are.
	NoProxy []string `json:"noProxy,omitempty"`
	// CA is the proxy's own CA, in PEM.
	CA string `json:"ca,omitempty"`
}
