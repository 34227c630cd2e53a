package api

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/cert"
)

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
	n.checkJoin(c)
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
	c.taints("taints", n.Taints, n.Cluster.Method() == JoinByEKS)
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

// numberedDisk matches the names that the kernel hands out in the order that disks answer.
var numberedDisk = regexp.MustCompile(`^/dev/(nvme[0-9]|sd[a-z])`)

func (s Storage) check(c *checker) {
	if s.Optional && !s.LocalNVMe {
		c.add("storage.optional", "has no effect without localNVMe", "remove it")
	}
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

func (c *checker) certificates(field, text string) {
	if _, err := cert.ParseCertsPEM([]byte(text)); err != nil {
		c.add(field, "holds no PEM certificate", "paste the CA's certificate under `|`, not in base64")
	}
}
