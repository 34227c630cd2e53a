//go:build lab

package upgrade

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestUpgradeFromTheRelease(t *testing.T) {
	r := lab.NewReleased(t, lab.NewCluster(t))
	tasks := r.Each(t, lab.Tasks)
	first := r.Nodes[0]
	// The changelog names these two changes: the startup taint, and the ciphers.
	const unchanged = "grep -v -e starting -e startup-taint -e tlsCipherSuites -e TLS_ECDHE_ " + lab.KubeletConfig
	kubelet := first.Sh(unchanged).Out(t)
	patch := func(t *testing.T, part lab.Part, reason string) {
		t.Helper()
		r.Start(t, part)
		r.Wait().Out(t)
		r.AwaitCondition(t, api.ConditionPatched, reason)
	}

	r.UpgradeController(t)

	t.Run("its lock and its disk open", func(t *testing.T) {
		lab.Finish(r.Project.Offline("lock", "image.yaml", "--check")).Out(t)
		lab.Finish(r.Project.Offline("verify", "out/qemu-amd64")).Out(t)
	})
	_ = t.Run("the old agents take a patch from the new controller", func(t *testing.T) {
		patch(t, lab.NewerRunc, "AllCurrent")
		lab.Contains(t, r.Each(t, "/opt/nodekiln/current/runc --version"), lab.NewerRunc.Version)
	}) && t.Run("a config stalls the pool, which says to pin the agent", func(t *testing.T) {
		r.SetConfig(t, "sysctls: {net.core.somaxconn: 8192}")
		lab.Contains(t, r.AwaitCondition(t, api.ConditionStalled, "Refused"), "pin a later agent")
	}) && t.Run("a pin brings the new agent, which takes that config and leaves all else alone", func(t *testing.T) {
		patch(t, builtAgent(), "AllCurrent")
		lab.Contains(t, r.Each(t, somaxconn), "8192\n8192\n8192")
		for _, node := range r.Nodes {
			lab.AwaitOutput(t, node, runningAgent, builtAgent().Digest(t))
			lab.AwaitOutput(t, node, "nodekiln-agent up", "nothing to change")
		}
		if now := first.Sh(unchanged).Out(t); now != kubelet {
			t.Errorf("the kubelet's config went from\n%s\nto\n%s", kubelet, now)
		}
		lab.Contains(t, first.Sh("cat "+lab.KubeletConfig).Out(t), "tlsCipherSuites")
		first.Sh("! nft list tables | grep nodekiln_metadata").Out(t)
		lab.Contains(t, first.Sh("nodekiln-agent doctor").Stdout, "set `metadataAccess: Host`")
	}) && t.Run("the new agents take a patch", func(t *testing.T) {
		patch(t, lab.Patched, "OldShims")
		if daemons := r.Each(t, lab.Daemon); daemons != "2.3.7\n2.3.7\n2.3.7" {
			t.Errorf("the nodes run\n%s", daemons)
		}
	}) && t.Run("no pod has restarted", func(t *testing.T) {
		lab.Eventually(t, "the same tasks", func() error {
			if now := r.Each(t, lab.Tasks); now != tasks {
				return fmt.Errorf("they went from\n%s\nto\n%s", tasks, now)
			}
			return nil
		})
	}) && t.Run("the old image still makes nodes, which get every pin", func(t *testing.T) {
		r.Close()
		late := r.Boot(t, "web-4")
		lab.Await(t, r.Cluster, late.Name, "to lose its startup taint", func(node *corev1.Node) bool {
			return node.Labels[api.PoolLabel] == "web" && !cluster.Starting(node)
		})
		lab.Contains(t, late.Sh(somaxconn).Out(t), "8192")
		lab.AwaitOutput(t, late, runningAgent, builtAgent().Digest(t))
		lab.AwaitOutput(t, late, lab.Daemon, lab.Patched.Version)
	})
}
