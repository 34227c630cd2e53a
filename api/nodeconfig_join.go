package api

import (
	"encoding/base64"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

var (
	tokenForm   = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)
	eksNameForm = regexp.MustCompile(`^[0-9A-Za-z][\w-]*$`)
)

// checkJoin checks `cluster`, and refuses the fields that have no effect under its method.
func (n *NodeConfig) checkJoin(c *checker) {
	cl := &n.Cluster
	if cl.From != "" {
		cl.From = matchCase(cl.From, FromNodeadm, FromKubeadm)
		if !oneOf(c, "cluster.from", cl.From, FromNodeadm, FromKubeadm) {
			return
		}
	}
	switch {
	case n.Adopted:
		n.checkAdopted(c)
	case cl.Method() == JoinByKubeadm:
		n.checkKubeadm(c)
	case cl.Method() == JoinByEKS:
		n.checkEKS(c)
	default:
		cl.checkToken(c)
	}
	for i, address := range cl.DNS {
		_, err := netip.ParseAddr(address)
		c.require(index("cluster.dns", i), address, err == nil, "an IP address")
	}
}

// refuseSet reports each field that maps to true.
func (c *checker) refuseSet(isSet map[string]bool, cause, remedy string) {
	for _, field := range slices.Sorted(maps.Keys(isSet)) {
		if isSet[field] {
			c.add(field, cause, remedy)
		}
	}
}

// checkAdopted refuses what only the node's former owner can set.
func (n *NodeConfig) checkAdopted(c *checker) {
	cl := n.Cluster
	c.url("cluster.server", cl.Server, "https")
	c.require("pool", n.Pool, n.Pool != "", "the pool that the node was adopted into")
	c.require("cloud", string(n.Cloud), n.Cloud == CloudNone, "none: the kubelet's own flags name its cloud")
	c.refuseSet(map[string]bool{
		"cluster.token": cl.Token != "", "cluster.ca": cl.CA != "", "cluster.caHash": cl.CAHash != "", "cluster.dns": len(cl.DNS) > 0,
		"cluster.from": cl.From != "", "cluster.eks": cl.EKS != nil,
		"kubelet": len(n.Kubelet) > 0, "taints": len(n.Taints) > 0, "nodeIPs": len(n.NodeIPs) > 0, "storage": n.Storage != Storage{},
		"externalCloudProvider": n.ExternalCloudProvider, "containerd": !n.Containerd.IsZero(),
	}, "has no effect on an adopted node", "remove it, and edit the kubelet's or containerd's own files")
}

func (n *NodeConfig) checkKubeadm(c *checker) {
	cl := n.Cluster
	c.refuseSet(map[string]bool{
		"cluster.server": cl.Server != "", "cluster.token": cl.Token != "", "cluster.ca": cl.CA != "", "cluster.caHash": cl.CAHash != "",
		"cluster.dns": len(cl.DNS) > 0, "cluster.eks": cl.EKS != nil,
		"name": n.Name != "", "taints": len(n.Taints) > 0, "nodeIPs": len(n.NodeIPs) > 0, "externalCloudProvider": n.ExternalCloudProvider,
	}, "is kubeadm's to set under `from: kubeadm`", "move it to kubeadm's own configuration")
	if n.Pool != "" {
		c.add("pool", "has no effect under `from: kubeadm`", "remove it, and list the machine in that pool's spec.members")
	}
	if n.Storage != (Storage{}) {
		c.add("storage", "would hold kubeadm's files, and `kubeadm reset` would unmount it", "mount the disks in the user data instead")
	}
}

func (n *NodeConfig) checkEKS(c *checker) {
	cl := &n.Cluster
	if n.Cloud == "" {
		n.Cloud = CloudAWS
	}
	c.require("cloud", string(n.Cloud), n.Cloud == CloudAWS, "aws, or leave it out: only an EC2 instance can join EKS")
	c.refuseSet(map[string]bool{"cluster.token": cl.Token != "", "cluster.caHash": cl.CAHash != "", "name": n.Name != ""},
		"has no effect on EKS, which knows a machine by its role", "remove it")
	if cl.EKS != nil && cl.EKS.EC2URL != "" {
		c.url("cluster.eks.ec2URL", cl.EKS.EC2URL, "https", "http")
	}
	if cl.From == FromNodeadm {
		eks := EKS{}
		if cl.EKS != nil {
			eks = *cl.EKS
		}
		c.refuseSet(map[string]bool{
			"cluster.server": cl.Server != "", "cluster.ca": cl.CA != "", "cluster.eks.name": eks.Name != "",
			"cluster.eks.serviceCIDR": eks.ServiceCIDR != "", "cluster.eks.instanceIdNodeName": eks.InstanceIDNodeName,
		}, "is nodeadm's NodeConfig's to set under `from: nodeadm`", "remove one of the two")
		return
	}
	c.url("cluster.server", cl.Server, "https")
	c.match("cluster.eks.name", cl.EKS.Name, eksNameForm, "the cluster's name, not its ARN")
	services, err := netip.ParsePrefix(cl.EKS.ServiceCIDR)
	c.require("cluster.eks.serviceCIDR", cl.EKS.ServiceCIDR, err == nil && services == services.Masked(), "a range such as 10.100.0.0/16")
	if decoded, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(cl.CA), "")); err == nil {
		cl.CA = string(decoded)
	}
	if cl.CA == "" {
		c.add("cluster.ca", "is missing", "write what `aws eks describe-cluster` gives as certificateAuthority.data")
	} else {
		c.certificates("cluster.ca", cl.CA)
	}
}

func (cl *Cluster) checkToken(c *checker) {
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
}
