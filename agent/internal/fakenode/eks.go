package fakenode

import (
	"encoding/base64"
	"fmt"
	"os"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/fakecloud"
)

// MetadataAddress is where the agent looks for that service. Nothing is ever sent there.
const MetadataAddress = "169.254.169.254:80"

// OnEKS makes the machine an instance whose user data is Nodeadm's, with a NodeConfig that only says where EC2 is.
func (n *Node) OnEKS() (*fakecloud.Instance, *fakecloud.AWS) {
	i := &fakecloud.Instance{
		ID: "i-0abc", Account: fakecloud.Account, Role: "workers", Zone: "eu-west-1b", Type: "t3.medium", Address: "10.0.0.7",
		Hostname: "ip-10-0-0-7.corp.example", UserData: n.Nodeadm(""),
	}
	aws := &fakecloud.AWS{}
	aws.Region(i.Region()).Instances = []*fakecloud.Instance{i}
	n.Network.Serve(MetadataAddress, i)
	n.Network.Serve("ec2.test:80", aws)
	n.Write("/sys/class/dmi/id/sys_vendor", "Amazon EC2")
	n.Cluster.RoleIsUser = "system:node:" + i.Name()
	n.Config.Cluster, n.Config.Pool = api.Cluster{From: api.FromNodeadm, EKS: &api.EKS{EC2URL: "http://ec2.test"}}, ""
	n.WriteConfig()
	return i, aws
}

// Nodeadm returns nodeadm's NodeConfig for the cluster, with more fields of its spec.
func (n *Node) Nodeadm(more string) string {
	return fmt.Sprintf("apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n"+
		"spec: {cluster: {name: prod, apiServerEndpoint: %q, certificateAuthority: %s, cidr: 10.100.0.0/16}, %s}\n",
		n.Cluster.server.URL, base64.StdEncoding.EncodeToString([]byte(n.Cluster.CA())), more)
}

// RemoveConfig leaves the machine with no NodeConfig.
func (n *Node) RemoveConfig() { n.Must(os.Remove(n.ConfigPath())) }
