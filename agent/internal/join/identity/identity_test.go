package identity_test

import (
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/test/fakecloud"
)

func TestACloudsMachineSendsItsProofAndIsNamedByItsCloud(t *testing.T) {
	instance := &fakecloud.Instance{ID: "i-0abc", Role: "nodes", Zone: "eu-west-1b", Address: "10.0.0.7"}
	n := booted.New(t, func(n *fakenode.Node) {
		n.Write("/sys/class/dmi/id/sys_vendor", "Amazon EC2")
		n.Network.Serve("169.254.169.254:80", instance)
		n.Cluster.Decision.Reason = proof.Proven
	})
	for _, request := range n.Cluster.Requests {
		fakenode.Contains(t, request.Annotations[proof.Annotation], n.Config.Cluster.CAHash, "GetCallerIdentity")
	}
	fakenode.Contains(t, n.Read("/var/lib/kubelet/kubeadm-flags.env"), instance.Name())
	fakenode.Contains(t, n.Read("/var/lib/kubelet/config.yaml"), "providerID: aws:///eu-west-1b/i-0abc", "serverTLSBootstrap: true")
}
