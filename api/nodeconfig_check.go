package api

import (
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/cert"
)

var tokenForm = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)

func (n *NodeConfig) check(c *checker) {
	if n.Name != "" {
		c.nodeName("name", n.Name)
	}
	if len(n.Name) > validation.LabelValueMaxLength {
		c.add("name", "is too long for the label kubernetes.io/hostname", "keep it to 63 characters")
	}
	n.Cloud = Cloud(strings.ToLower(string(n.Cloud)))
	if n.Cloud != "" {
		oneOf(c, "cloud", n.Cloud, CloudNone, CloudAWS, CloudAzure)
	}
	if n.MetadataURL != "" {
		c.url("metadataURL", n.MetadataURL, "http", "https")
		if n.Cloud == CloudNone {
			c.add("metadataURL", "has no effect under `cloud: none`", "remove one of the two")
		}
	}
	if n.MetadataAccess != "" {
		n.MetadataAccess = matchCase(n.MetadataAccess, MetadataHost, MetadataPods)
		oneOf(c, "metadataAccess", n.MetadataAccess, MetadataHost, MetadataPods)
	}
	if n.Adopted {
		n.checkAdopted(c)
	} else {
		n.Cluster.check(c)
	}
	if n.Pool != "" {
		c.dnsLabel("pool", n.Pool)
	}
	c.labels("labels", n.Labels)
	for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
		if !KubeletMaySet(key) && key != PoolLabel {
			c.add("labels."+key, "a node may not give itself this label", "put it in the KilnPool's spec.labels")
		}
	}
	for i := range n.Taints {
		n.Taints[i].Effect = matchCase(n.Taints[i].Effect, effects...)
	}
	c.taints("taints", n.Taints)
	n.RouterAdvertisements.check(c, "routerAdvertisements")
	n.Kubelet.check(c, "kubelet")
	n.Containerd.check(c, "containerd")
	n.Sysctls = c.sysctls("sysctls", n.Sysctls)
	c.modules("modules", n.Modules)
	c.trustedCAs("trustedCAs", n.TrustedCAs)
	n.Storage.check(c)
	if n.Proxy != nil {
		n.Proxy.check(c)
	}
	c.nodeIPs(n.NodeIPs)
	if n.Metrics != nil {
		n.Metrics.check(c)
	}
	if n.Mirror != nil {
		n.Mirror.check(c)
	}
}

// checkAdopted refuses what only the node's former owner can set.
func (n *NodeConfig) checkAdopted(c *checker) {
	c.url("cluster.server", n.Cluster.Server, "https")
	c.require("pool", n.Pool, n.Pool != "", "the pool that the node was adopted into")
	c.require("cloud", string(n.Cloud), n.Cloud == CloudNone, "none: the kubelet's own flags name its cloud")
	set := map[string]bool{
		"cluster.token": n.Cluster.Token != "", "cluster.ca": n.Cluster.CA != "", "cluster.caHash": n.Cluster.CAHash != "",
		"cluster.dns": len(n.Cluster.DNS) > 0,
		"kubelet":     len(n.Kubelet) > 0, "taints": len(n.Taints) > 0, "nodeIPs": len(n.NodeIPs) > 0,
		"storage":               n.Storage != Storage{},
		"externalCloudProvider": n.ExternalCloudProvider,
		"containerd":            !n.Containerd.IsZero(),
	}
	for _, field := range slices.Sorted(maps.Keys(set)) {
		if set[field] {
			c.add(field, "has no effect on an adopted node", "remove it, and edit the kubelet's or containerd's own files")
		}
	}
}

// numberedDisk matches the names that the kernel hands out in the order that disks answer.
var numberedDisk = regexp.MustCompile(`^/dev/(nvme[0-9]|sd[a-z])`)

func (s Storage) check(c *checker) {
	switch {
	case s.Device == "":
	case s.LocalNVMe:
		c.add("storage.device", "is set beside localNVMe", "keep one of the two")
	case numberedDisk.MatchString(s.Device):
		c.add("storage.device", "may be another disk after a reboot", "name one of its links under /dev/disk/")
	default:
		c.require("storage.device", s.Device, CheckPath(s.Device) == nil && strings.HasPrefix(s.Device, "/dev/"), "a path under /dev/")
	}
}

func (cl *Cluster) check(c *checker) {
	c.url("cluster.server", cl.Server, "https")
	if !tokenForm.MatchString(cl.Token) {
		c.add("cluster.token", "is missing or not a bootstrap token",
			"write 6 and 16 lower-case letters or digits around a dot, as `nodekiln token create` prints")
	}
	switch {
	case cl.CA == "" && cl.CAHash == "":
		c.add("cluster.caHash", "is missing", "write the hash that `nodekiln token create` or kubeadm prints, or set cluster.ca")
	case cl.CA != "" && cl.CAHash != "":
		c.add("cluster.ca", "is set beside caHash", "keep one of the two")
	case cl.CA != "":
		c.certificates("cluster.ca", cl.CA)
	default:
		cl.CAHash = "sha256:" + c.digest("cluster.caHash", cl.CAHash)
	}
	for i, address := range cl.DNS {
		_, err := netip.ParseAddr(address)
		c.require(index("cluster.dns", i), address, err == nil, "an IP address")
	}
}

func (c *checker) certificates(field, text string) {
	if _, err := cert.ParseCertsPEM([]byte(text)); err != nil {
		c.add(field, "holds no PEM certificate", "paste the CA's certificate under `|`, not in base64")
	}
}
