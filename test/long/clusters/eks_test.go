//go:build lab

package clusters

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	clientauth "k8s.io/client-go/pkg/apis/clientauthentication/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/fakecloud"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const (
	unregistered  = "karpenter.sh/unregistered"
	uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"
	inGroup       = `aws: [{account: "` + fakecloud.Account + `", role: ` + lab.EKSRole + `, group: web-a}]`
)

// fromKarpenter returns what Karpenter writes for a NodePool with labels and taints. own is the EC2NodeClass's userData.
func fromKarpenter(t *testing.T, e lab.EKS, own string) string {
	t.Helper()
	return generate(t, "karpenter", fmt.Sprintf(`{
		"ClusterName": %q, "ClusterEndpoint": %q, "ClusterCIDR": %q, "CABundle": %q, "CustomUserData": %q,
		"Labels": {"karpenter.sh/nodepool": "web", "team.example/name": "shop"}, "InstanceStorePolicy": "RAID0",
		"Taints": [{"key": %q, "effect": "NoExecute"}, {"key": %q, "effect": "NoSchedule"}],
		"KubeletConfig": {"podsPerCore": 40}}`,
		lab.EKSName, e.Join.Server, lab.EKSServices, base64.StdEncoding.EncodeToString([]byte(e.CA(t))),
		own, unregistered, api.StartingTaint))
}

func launch(t *testing.T, e lab.EKS, disk lab.Disk, i *fakecloud.Instance) lab.EC2Node {
	t.Helper()
	node := e.Launch(t, disk, i)
	node.Configure(t, node.Config)
	return node
}

// initialize does what Karpenter and the cloud's controller manager would, which the lab does not run.
func initialize(t *testing.T, e lab.EKS, name string) {
	t.Helper()
	for _, taint := range []string{unregistered, uninitialized} {
		if lab.HasTaint(awaitNode(t, e.Cluster, name), taint) {
			lab.Eventually(t, "the taint to go", func() error { return e.Kubectl("taint", "node", name, taint+"-").Err() })
		}
	}
}

type eks struct {
	lab.EKS

	disk     lab.Disk
	userData string
	node     lab.EC2Node
}

func TestEKSNodeFromKarpentersUserData(t *testing.T) {
	e, mirror := eks{EKS: lab.NewEKS(t)}, lab.NewMirror(t)
	e.disk = mirror.Disk(t, lab.Unpatched)
	e.userData = fromKarpenter(t, e.EKS, "apiVersion: nodekiln.dev/v1\nkind: NodeConfig\nsysctls: {net.core.somaxconn: \"8192\"}\n")
	e.node = launch(t, e.EKS, e.disk, &fakecloud.Instance{
		ID: "i-0aaaaaaa", Type: "t3.medium", Role: lab.EKSRole, Group: "web-a", UserData: e.userData, KeysLast: 65 * time.Second,
	})
	_ = t.Run("it registers as nodeadm would, with no controller", e.registers) &&
		t.Run("its pool takes it, and it runs a pod", func(sub *testing.T) {
			e.InstallController(t)
			setMembers(sub, e.Cluster, inGroup)
			e.RunControllerOn(t, e.Clouds)
			e.entersPool(sub)
		}) &&
		t.Run("it outlives its first token", e.outlivesToken) &&
		t.Run("it takes a patch", func(t *testing.T) { patches(t, e.Cluster, mirror, e.node) }) &&
		t.Run("it comes back after a power cut", e.reboots) &&
		t.Run("a machine with another role does not join", e.otherRole) &&
		t.Run("a node that only claims the pool gets nothing of it", e.claims)
}

func (e eks) registers(t *testing.T) {
	got := awaitNode(t, e.Cluster, e.node.Name)
	for _, taint := range []string{unregistered, uninitialized, api.StartingTaint} {
		if !lab.HasTaint(got, taint) {
			t.Errorf("want %s among %v", taint, got.Spec.Taints)
		}
	}
	if got.Spec.ProviderID != "aws:///eu-west-1a/i-0aaaaaaa" || got.Labels["team.example/name"] != "shop" ||
		got.Status.Capacity.Pods().Value() != 17 {
		t.Errorf("got %s with %v and %v", got.Spec.ProviderID, got.Labels, got.Status.Capacity)
	}
	lab.AwaitUp(t, e.node)
	lab.Contains(t, e.node.Sh("cat /proc/sys/net/core/somaxconn "+lab.KubeletConfig).Out(t), "8192", "podsPerCore: 40", lab.ClusterDNS)
	lab.AwaitOutput(t, e.node, lab.StatusCommand, "no controller has answered")
	lab.Contains(t, lab.Status(t, e.node).Guard.State, string(api.GuardActive))
}

func (e eks) entersPool(t *testing.T) {
	initialize(t, e.EKS, e.node.Name)
	awaitPool(t, e.Cluster, e.node.Name)
	got := e.AwaitReady(t, e.node.Name)
	if _, has := got.Labels["node-role.kubernetes.io/web"]; !has || !lab.HasTaint(got, "tier") {
		t.Errorf("got %v and %v", got.Labels, got.Spec.Taints)
	}
	e.RunPod(t, "first", e.node.Name)
	lab.Contains(t, squeeze(e.node.Sh("nodekiln-agent doctor").Out(t)), "as the role workers", "web has taken this node")
	// EKS signs those.
	if decided := e.Kubectl("get", "csr", "-o", "jsonpath={.items[*].status.conditions}").Out(t); decided != "" {
		t.Errorf("a serving certificate was decided on: %s", decided)
	}
	e.Kubectl("label", "node", e.node.Name, "node-restriction.kubernetes.io/system=true").Out(t)
	said := preflight(t, e.Cluster, 0, "--cluster", "eks", "--node-selector", "node-restriction.kubernetes.io/system=true")
	lab.Contains(t, said, "members ok", "placement ok")
	lab.Contains(t, preflight(t, e.Cluster, 3, "--cluster", "eks", lab.Repository(t, "examples/lab/image.yaml")),
		"images fault", "ecr-credential-provider", "placement fault")
	lab.Contains(t, preflight(t, e.Cluster, 3), "discovery fault")
}

// as returns a way to run kubectl with one token of a node's.
func (e eks) as(t *testing.T, node lab.Node) func(args ...string) lab.Result {
	t.Helper()
	token := tokenOf(t, node)
	return func(args ...string) lab.Result {
		return lab.Run("kubectl", append([]string{
			"--server", e.Join.Server, "--insecure-skip-tls-verify", "--cache-dir", t.TempDir(), "--token", token,
		}, args...)...)
	}
}

func (e eks) outlivesToken(t *testing.T) {
	kubectl, services := e.as(t, e.node), lab.Services(t, e.node)
	lab.Contains(t, kubectl("auth", "whoami").Out(t), "system:node:"+e.node.Name)
	lab.Eventually(t, "the token to run out", func() error {
		time.Sleep(2 * time.Second)
		if r := kubectl("auth", "whoami"); r.Code == 0 {
			return errors.New(r.Stdout)
		}
		return nil
	})
	ended := time.Now()
	lab.Eventually(t, "a later heartbeat", func() error {
		lease := lab.JSON[coordinationv1.Lease](t, e.Kubectl("get", "lease", "-n", "kube-node-lease", e.node.Name, "-o", "json"))
		if !lease.Spec.RenewTime.After(ended) {
			return fmt.Errorf("the last was at %s", lease.Spec.RenewTime)
		}
		return nil
	})
	if lab.Services(t, e.node) != services || strings.Contains(e.node.Sh("journalctl -u kubelet -u 'nodekiln*'").Out(t), "Unauthorized") {
		t.Error("a service was restarted, or refused")
	}
}

func (e eks) reboots(t *testing.T) {
	// It keeps its address, as an instance does.
	e.node.Reboot(t)
	lab.AwaitUp(t, e.node)
	e.RunPod(t, "second", e.node.Name)
	lab.Contains(t, e.node.Sh(lab.Daemon).Out(t), lab.Patched.Version)
}

func (e eks) otherRole(t *testing.T) {
	node := launch(t, e.EKS, e.disk, &fakecloud.Instance{ID: "i-0bbbbbbb", Type: "t3.medium", Role: "batch", UserData: e.userData})
	lab.AwaitOutput(t, node, lab.StatusCommand, "the cluster refuses the role batch", "access entry of type EC2_LINUX")
	if r := e.Kubectl("get", "node", node.Name); r.Code == 0 {
		t.Errorf("it has joined:\n%s", r.Stdout)
	}
}

func (e eks) claims(t *testing.T) {
	node := e.Launch(t, e.disk,
		&fakecloud.Instance{ID: "i-0ccccccc", Type: "m5.large", Role: lab.EKSRole, Group: "batch", UserData: e.userData})
	node.Config.Pool = "web"
	node.Configure(t, node.Config)
	const why = "i-0ccccccc is in the group batch, which is no member's"
	lab.AwaitOutput(t, node, lab.StatusCommand, why)
	lab.Contains(t, e.Kubectl("get", "events", "-A", "--field-selector", "reason=NoPool").Out(t), why)
	lab.Contains(t, e.Nodekiln("fleet").Stderr, why)
	if got := awaitNode(t, e.Cluster, node.Name); got.Labels[api.PoolLabel] != "" || e.Kubectl("get", "kilnnode", node.Name).Code == 0 {
		t.Errorf("it has a KilnNode, or the labels %v", got.Labels)
	}

	lab.Contains(t, e.as(t, node)("label", "node", node.Name, api.PoolLabel+"=web").Stderr, "is not allowed to modify labels")
	// kubectl would first read the status, which no node may.
	forged := lab.Run("curl", "--silent", "--insecure", "--noproxy", "*", "--oauth2-bearer", tokenOf(t, node), "--request", "PATCH",
		"--header", "Content-Type: application/merge-patch+json", "--data", `{"status": {"set": "x"}}`,
		e.Join.Server+"/apis/nodekiln.dev/v1/kilnnodes/"+e.node.Name+"/status")
	lab.Contains(t, forged.Out(t), "only the status of its own KilnNode")

	// It is taken as soon as the pool lists it, and comes up on the pool's pins.
	setMembers(t, e.Cluster, `aws: [{account: "`+fakecloud.Account+`", role: `+lab.EKSRole+`}]`)
	initialize(t, e.EKS, node.Name)
	lab.Await(t, e.Cluster, node.Name, "to start", func(n *corev1.Node) bool { return !lab.HasTaint(n, api.StartingTaint) })
	lab.Contains(t, node.Sh(lab.Daemon).Out(t), lab.Patched.Version)
}

func tokenOf(t *testing.T, node lab.Node) string {
	t.Helper()
	return lab.JSON[clientauth.ExecCredential](t, node.Sh("nodekiln-agent credential")).Status.Token
}
