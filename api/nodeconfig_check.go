package api

import (
	"cmp"
	"maps"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/cert"
)

var (
	tokenForm    = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)
	linkForm     = regexp.MustCompile(`^[^/:\s]{1,127}$`)
	registryForm = regexp.MustCompile(`^(_default|[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[0-9]{1,5})?)$`)
	shimForm     = regexp.MustCompile(`^[a-z0-9-]+(\.[a-z0-9-]+)+$`)
)

// ownedByAgent maps the kubelet fields that a user cannot set to the remedy.
var ownedByAgent = map[string]string{
	"apiVersion":               "remove it",
	"kind":                     "remove it",
	"containerRuntimeEndpoint": "remove it: the kubelet uses the image's containerd",
	"registerWithTaints":       "list them under the top-level `taints`",
}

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
	n.RouterAdvertisements.check(c)
	n.Kubelet.check(c)
	n.Containerd.check(c)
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
		"externalCloudProvider": n.ExternalCloudProvider,
		"containerd":            len(n.Containerd.Mirrors)+len(n.Containerd.Runtimes)+len(n.Containerd.Config) > 0,
	}
	for _, field := range slices.Sorted(maps.Keys(set)) {
		if set[field] {
			c.add(field, "has no effect on an adopted node", "remove it, and edit the kubelet's or containerd's own files")
		}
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

func (r *RouterAdvertisements) check(c *checker) {
	r.Policy = matchCase(cmp.Or(r.Policy, GuardUplink), GuardUplink, GuardDeny, GuardUnmanaged)
	if oneOf(c, "routerAdvertisements.policy", r.Policy, GuardUplink, GuardDeny, GuardUnmanaged) && r.Policy != GuardUplink &&
		len(r.Uplinks) > 0 {
		c.add("routerAdvertisements.uplinks", "has no effect under policy "+string(r.Policy), "remove it, or use policy uplink")
	}
	for i, name := range r.Uplinks {
		c.match(index("routerAdvertisements.uplinks", i), name, linkForm, "a name that `ip link` shows")
	}
}

func (k KubeletSettings) check(c *checker) {
	for _, name := range slices.Sorted(maps.Keys(k)) {
		if remedy := ownedByAgent[name]; remedy != "" {
			c.add("kubelet."+name, "is set by the agent", remedy)
		}
	}
	if driver, ok := k["cgroupDriver"]; ok && string(driver) != `"systemd"` {
		c.add("kubelet.cgroupDriver", "must match containerd's", "remove it, or use systemd")
	}
}

func (s *ContainerdSettings) check(c *checker) {
	for _, registry := range slices.Sorted(maps.Keys(s.Mirrors)) {
		field := "containerd.mirrors." + registry
		c.match(field, registry, registryForm, "a registry's HOST[:PORT], or _default for all")
		for i, mirror := range s.Mirrors[registry] {
			c.url(index(field, i), mirror, "https", "http")
		}
		unique(c, field, s.Mirrors[registry], asString)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Runtimes)) {
		s.Runtimes[name] = s.Runtimes[name].check(c, name)
	}
	if err := toml.Unmarshal([]byte(s.Config), &struct{}{}); err != nil {
		c.add("containerd.config", "is not TOML: "+strings.TrimPrefix(err.Error(), "toml: "), "write it as in containerd's config.toml")
	}
}

func (h RuntimeHandler) check(c *checker, name string) RuntimeHandler {
	const runcShim = "io.containerd.runc.v2"
	field := "containerd.runtimes." + name
	c.dnsLabel(field, name)
	if name == "runc" {
		c.add(field, "is the pinned default handler", "choose another name")
	}
	h.Type = cmp.Or(h.Type, runcShim)
	c.match(field+".type", h.Type, shimForm, "a shim such as io.containerd.runsc.v1")
	if h.Binary != "" {
		c.require(field+".binary", h.Binary, path.IsAbs(h.Binary), "an absolute path")
		if h.Type != runcShim {
			c.add(field+".binary", "only "+runcShim+" reads it", "remove it, or remove type")
		}
	}
	return h
}
