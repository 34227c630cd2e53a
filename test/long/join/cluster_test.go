//go:build lab

package join

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestNodeOutlivesItsFirstCertificate(t *testing.T) {
	c := lab.NewCluster(t, "--cluster-signing-duration=90s")
	c.AddControlPlaneNode(t, "cp")
	c.InstallController(t)
	node := lab.NewContainer(t, lab.Example(t).Disk(), "web-1")
	token := c.PoolToken(t, "web")
	token.CAHash, token.CA = "", string(c.Admin.CAData)
	node.Configure(t, lab.ContainerConfig(token, "web"))
	c.AwaitReady(t, node.Name)
	lab.AwaitUp(t, node)
	daemon := node.Sh("cp $(ls /var/lib/kubelet/pki/kubelet-client-2* | head -n 1) /root/first.pem; " +
		"systemctl show -p InvocationID nodekiln-agent").Out(t)
	lab.Eventually(t, "the first certificate to expire", func() error {
		return node.Sh("! openssl x509 -checkend 0 -in /root/first.pem").Err()
	})

	// The daemon that started with the first certificate reports with a later one.
	node.Sh("nft flush ruleset").Out(t)
	lab.Await(t, c, node.Name, "to report the repair", func(n *api.KilnNode) bool {
		return strings.Contains(fmt.Sprint(n.Status.Repairs), "nodekiln_guard")
	})
	lab.Contains(t, node.Sh("systemctl show -p InvocationID nodekiln-agent").Out(t), daemon)
	c.RunPod(t, "later", node.Name)
}

func TestDaemonKeepsTheGuardAndSystemdKeepsTheDaemon(t *testing.T) {
	c := lab.NewCluster(t)
	node := c.AddControlPlaneNode(t, "node")
	lab.AwaitUp(t, node)
	guarded := func() error { return node.Sh("nodekiln-agent status | grep 'Active, policy uplink'").Err() }
	node.Sh("systemctl kill -s STOP nodekiln-agent; nft flush ruleset").Out(t)
	if state := lab.Status(t, node).Guard.State; state != "Failed" {
		t.Errorf("with no rules, the guard is %s", state)
	}
	lab.Eventually(t, "the watchdog to restart the daemon, and that to mend the guard", guarded)
	lab.Contains(t, node.Sh("journalctl -o cat -u nodekiln-agent").Out(t), "Watchdog timeout", "installed the nftables tables")

	// containerd does not start without the guard.
	node.Sh(`systemctl stop nodekiln-agent kubelet nodekiln-guard; dir=/run/systemd/system/nodekiln-guard.service.d; mkdir $dir
		printf '[Service]\nExecStartPre=/bin/false' >$dir/lab.conf; systemctl daemon-reload`).Out(t)
	lab.Contains(t, node.Sh("systemctl start containerd").Stderr, "A dependency job for containerd.service failed")
}

func TestFailoverAndAReplacedMachine(t *testing.T) {
	c := lab.NewCluster(t)
	planes := map[string]*lab.Container{"cp-a": c.AddControlPlaneNode(t, "cp-a"), "cp-b": c.AddControlPlaneNode(t, "cp-b")}
	c.InstallController(t)
	c.AwaitControllers(t, 2)
	config := lab.ContainerConfig(c.PoolToken(t, "web"), "web")
	config.Labels = map[string]string{"machine": "first"}
	first := lab.NewContainer(t, lab.Example(t).Disk(), "web-1")
	first.Configure(t, config)
	before := c.AwaitReady(t, "web-1")

	leader, _, _ := strings.Cut(c.Kubectl("get", "lease", "-n", "nodekiln-system", "nodekiln-controller", "-o",
		"jsonpath={.spec.holderIdentity}").Out(t), "_")
	planes[leader].PowerOff(t)
	first.PowerOff(t)
	lab.Await(t, c, "web-1", "to fall silent", func(n *corev1.Node) bool { return lab.HasTaint(n, corev1.TaintNodeUnreachable) })

	// A pin that no node can fetch, so the new machine keeps the startup taint that it must have got.
	setPins := func(pins string) {
		c.Kubectl("patch", "kilnpool", "web", "--type", "merge", "-p",
			`{"spec": {"rollout": {"canary": 0}, "components": `+pins+`}}`).Out(t)
	}
	setPins(`{"runc": {"version": "1.4.1", "url": "/missing", "sha256": {"amd64": "` + strings.Repeat("a", 64) + `"}}}`)
	lab.Await(t, c, "web", "to approve that", func(pool *api.KilnPool) bool { return pool.Status.Rollout.Approved.Components != nil })
	second := lab.NewContainer(t, lab.Example(t).Disk(), "web-1")
	config.Labels = map[string]string{"machine": "second"}
	second.Configure(t, config)
	after := lab.Await(t, c, "web-1", "to be the new machine", func(n *corev1.Node) bool {
		return n.Labels["machine"] == "second" && cluster.Ready(n)
	})
	if after.Labels[api.PoolLabel] != "web" || after.Status.NodeInfo.MachineID == before.Status.NodeInfo.MachineID ||
		!cluster.Starting(after) {
		t.Errorf("the Node is %+v", after)
	}
	setPins("null")
	c.AwaitReady(t, "web-1")
}

func TestJoinResumesWithTheSameKeyOnceTheControllerIsThere(t *testing.T) {
	c := lab.NewCluster(t)
	c.InstallController(t) // with no node to run on
	node := lab.NewContainer(t, lab.Example(t).Disk(), "web-1")
	node.Configure(t, lab.ContainerConfig(c.PoolToken(t, "web"), "web"))
	lab.Eventually(t, "the agent to say what it waits for", func() error {
		if status := node.Sh("nodekiln-agent status").Stdout; !strings.Contains(status, "check that the controller runs") {
			return errors.New(status)
		}
		return nil
	})
	node.PowerCycle(t)
	c.AddControlPlaneNode(t, "cp")
	c.AwaitReady(t, "web-1")
	if requests := c.Kubectl("get", "csr", "-o", "name").Out(t); strings.Count(requests, "\n") != 1 {
		t.Errorf("want one request from each node:\n%s", requests)
	}
}
