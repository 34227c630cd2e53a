package lab

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/fakecloud"
)

// The lab's stand-in for a cluster of EKS.
const (
	EKSName     = "prod"
	EKSRegion   = "eu-west-1"
	EKSServices = "10.112.0.0/16"
	// EKSRole is the one role that it takes for a node's.
	EKSRole = "workers"
)

const authenticatorConfig = `
clusterID: ` + EKSName + `
server:
  port: %d
  address: 127.0.0.1
  stateDir: %[2]s
  generateKubeconfig: %[2]s/webhook.yaml
  mapRoles:
    - roleARN: arn:aws:iam::` + fakecloud.Account + `:role/` + EKSRole + `
      username: "system:node:{{EC2PrivateDNSName}}"
      groups: ["system:bootstrappers", "system:nodes"]
`

// EKS is the real API server, with the real aws-iam-authenticator as its token webhook. That asks the stand-in for STS.
type EKS struct {
	*Cluster

	Clouds *Clouds
}

// NewEKS starts a cluster that takes no bootstrap token, and has none of kubeadm's ConfigMaps.
func NewEKS(t T) EKS {
	t.Helper()
	clouds, dir := StartClouds(t), Dir(t, "authenticator")
	// It calls STS by that host's real name, which only this proxy leads to.
	proxy := NewProxy(t, clouds.AWS, "sts."+EKSRegion+".amazonaws.com").Settings
	config := WriteFile(t, dir+"/config.yaml", fmt.Sprintf(authenticatorConfig, 21362+clusters.Load(), dir))
	Start(t, clouds.For(Command(Tool("authenticator/aws-iam-authenticator"), "server", "--config", config),
		"AWS_REGION="+EKSRegion, "HTTPS_PROXY="+proxy.HTTPS, "SSL_CERT_FILE="+WriteFile(t, dir+"/proxy.pem", proxy.CA)))
	webhook := filepath.Join(dir, "webhook.yaml")
	Eventually(t, "the authenticator", func() error {
		_, err := os.Stat(webhook)
		return err
	})
	c := Plane{APIServerFlags: []string{
		"--enable-bootstrap-token-auth=false", "--authentication-token-webhook-config-file", webhook,
		"--authentication-token-webhook-cache-ttl=2s",
	}}.Start(t)
	c.Kubectl("delete", "configmap", "-n", "kube-public", "cluster-info").Out(t)
	c.Kubectl("delete", "configmap", "-n", "kube-system", "kubeadm-config", "kubelet-config").Out(t)
	return EKS{c, clouds}
}

// CA returns the cluster's, in PEM.
func (c *Cluster) CA(t T) string {
	t.Helper()
	return ReadFile(t, c.path("pki/ca.crt"))
}

// EC2Node is a container node that takes itself for an instance.
type EC2Node struct {
	*Container

	Instance *fakecloud.Instance
	// Config says where the stand-ins are. On a real instance, the agent writes the rest of it by itself.
	Config *api.NodeConfig
}

// Launch boots an instance, whose agent waits for Config. The node has its name in the cluster.
func (e EKS) Launch(t T, disk Disk, i *fakecloud.Instance) EC2Node {
	t.Helper()
	node := NewContainer(t, disk, "localhost")
	i.Account, i.Zone, i.Address, i.State = fakecloud.Account, EKSRegion+"a", node.Address, "running"
	// A VPC's DHCP options may give the host another domain than EKS knows it by.
	node.Name, i.Hostname = i.Name(), i.ID+".corp.example"
	from := api.Cluster{From: api.FromNodeadm, EKS: &api.EKS{EC2URL: e.Clouds.awsURL}}
	return EC2Node{node, i, e.Clouds.Launch(t, i).Config(from, "")}
}
