//go:build lab

package node

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const (
	// awaitSpares waits until the daemon has a copy of the last of the programs.
	awaitSpares = `until [ "$(ls /var/cache/nodekiln-agent/spare | wc -l)" \
			-ge "$(sha256sum /opt/nodekiln/components/*/*/* | cut -c-64 | sort -u | wc -l)" ]; do sleep 2; done`
	podPIDs = "pgrep -xf /workload | sort -n"
)

func invocation(t *testing.T, node lab.Node, unit string) string {
	t.Helper()
	return node.Sh("systemctl show --value -p InvocationID " + unit).Out(t)
}

func TestDaemonRepairs(t *testing.T) {
	t.Parallel() // it mostly waits
	c := lab.NewCluster(t)
	c.InstallController(t)
	c.RunController(t)
	token := c.PoolToken(t, "web")
	for name, test := range map[string]func(*testing.T, *lab.Cluster, *lab.Container){
		"drift": drifts, "hangs": hangs, "deletion": deleted,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node, config := lab.NewContainer(t, lab.Example(t).Disk(), name), lab.ContainerConfig(token, "web")
			config.Metrics = &api.Metrics{Listen: ":10472"}
			node.Configure(t, config)
			c.AwaitReady(t, name)
			c.RunPod(t, "on-"+name, name)
			lab.AwaitUp(t, node)
			test(t, c, node)
		})
	}
}

func drifts(t *testing.T, c *lab.Cluster, node *lab.Container) {
	const watched = `cd /opt/nodekiln/current
		cat containerd containerd.toml runc kubelet cni/bridge /opt/cni/bin/host-local /var/lib/kubelet/config.yaml \
			/etc/systemd/system/containerd.service | sha256sum
		stat -Lc %a runc kubelet; cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding
		systemctl show -p KillMode containerd`
	node.Sh("timeout 300 sh -c '" + awaitSpares + "'").Out(t)
	want, pids, services := node.Sh(watched).Out(t), node.Sh(podPIDs).Out(t), lab.Services(t, node)
	if strings.Contains(node.Sh(lab.StatusCommand).Out(t), "repair") {
		t.Errorf("a new node needed a repair:\n%s", node.Sh(lab.StatusCommand).Out(t))
	}

	// Nothing has read these edits, so nothing needs a restart. The edit of runc keeps its size and its time.
	node.Sh(`cd /opt/nodekiln/current; cp -p runc /root/runc; printf X | dd of=runc bs=1 seek=9999 conv=notrunc 2>/dev/null
		touch -r /root/runc runc
		rm "$(readlink -f containerd)" cni/bridge /opt/cni/bin/host-local; chmod 644 kubelet; echo '# mine' >>containerd.toml
		sed -i s/KillMode=process/KillMode=control-group/ /etc/systemd/system/containerd.service; systemctl daemon-reload
		sysctl -qw net.ipv4.ip_forward=0 net.ipv6.conf.all.forwarding=0`).Out(t)
	lab.AwaitOutput(t, node, watched, want)
	lab.Contains(t, node.Sh("cat /var/cache/nodekiln-agent/replaced/opt/nodekiln/current/containerd.toml").Out(t), "# mine")
	if after := lab.Services(t, node); after != services {
		t.Errorf("a service restarted:\n%s", node.Sh(lab.StatusCommand).Out(t))
	}

	// A kubelet that has read an edit is restarted.
	node.Sh(`flock /run/nodekiln.lock sh -ec 'echo "maxPods: 7" >>/var/lib/kubelet/config.yaml; systemctl restart kubelet;
		until journalctl -o cat -n 300 -u kubelet _PID=$(systemctl show --value -p MainPID kubelet) |
		grep -q "Started kubelet"; do sleep 0.5; done'`).Out(t)
	lab.AwaitOutput(t, node, lab.StatusCommand, "wrote /var/lib/kubelet/config.yaml", "restarted kubelet.service")
	lab.Await(t, c, node.Name, "to have room for pods", func(n *corev1.Node) bool { return n.Status.Capacity.Pods().Value() == 110 })

	lab.Run("install", lab.Tool("crictl/crictl"), node.Path("/usr/local/bin")).Out(t)
	if r := node.Sh("crictl inspecti -o go-template --template '{{.status.pinned}}' " + lab.PauseImage); r.Out(t) != "true" ||
		r.Stderr != "" {
		t.Errorf("crictl says %+v", r)
	}
	node.Sh("crictl rmi " + lab.PauseImage + "; systemctl stop kubelet").Out(t)
	lab.AwaitOutput(t, node, lab.StatusCommand, "imported "+lab.PauseImage, " started kubelet.service")
	if after := node.Sh(podPIDs).Out(t); after != pids {
		t.Errorf("the pod's processes went from %q to %q", pids, after)
	}
	c.RunPod(t, "after-repairs", node.Name)

	const foreign = "nft list table inet foreign"
	theirs := node.Sh("nft 'add table inet foreign; add chain inet foreign c; add rule inet foreign c accept';" + foreign).Out(t)
	for _, damage := range []string{
		"flush table inet nodekiln_guard", "delete chain bridge nodekiln_guard prerouting", "insert rule inet nodekiln_guard input accept",
		"add table inet nodekiln_guard { flags dormant; }", "delete table bridge nodekiln_guard",
	} {
		rules := node.Sh("nft -s list table inet nodekiln_guard; nft -s list table bridge nodekiln_guard").Out(t)
		node.Sh("nft '" + damage + "'").Out(t)
		lab.AwaitOutput(t, node, "nft -s list table inet nodekiln_guard; nft -s list table bridge nodekiln_guard", rules)
	}
	lab.Contains(t, node.Sh(foreign).Out(t), theirs)
	node.Sh("nft flush ruleset").Out(t)
	lab.AwaitOutput(t, node, lab.StatusCommand, "Active, policy uplink")
	if result := c.Advertise(t, node.Name, node); result.RogueGotThrough() {
		t.Errorf("the node believed its pod:\n%s", result.Routes)
	}
	lab.Await(t, c, node.Name, "to report", func(n *api.KilnNode) bool {
		return n.Status.Guard.Dropped > 0 && n.Status.MTU == 1500 && n.Status.Repairs != nil &&
			strings.Contains(fmt.Sprint(n.Status.Repairs.Latest), "cni0/accept_ra to 0")
	})
	lab.Contains(t, c.Kubectl("describe", "node", node.Name).Out(t), "Repaired", "imported "+lab.PauseImage)
	metrics := node.Sh(`python3 -c 'import urllib.request as r; print(r.urlopen("http://` + node.Address +
		`:10472/metrics").read().decode())'`).Out(t)
	lab.Contains(t, metrics, "guard_active 1\n", `component="containerd",version="2.3.7"} 1`, `step_done{step="join"} 1`, "mtu_bytes 1500")
	if !regexp.MustCompile(`(?s)\nnodekiln_agent_guard_dropped_packets_total [1-9].*\nnodekiln_agent_repairs_total [1-9]\d`).MatchString(
		metrics) {
		t.Errorf("nothing is counted:\n%s", metrics)
	}

	// The pod goes on advertising.
	steady := func() string {
		return lab.Fingerprint(t, node) + node.Sh("find /var/cache/nodekiln-agent /run/nodekiln -printf '%C@'").Out(t) +
			c.Kubectl("get", "kilnnode", node.Name, "-o", "jsonpath={.metadata.resourceVersion}").Out(t) +
			c.Kubectl("get", "events", "--field-selector", "reason=Repaired,involvedObject.name="+node.Name, "-o", "name").Out(t)
	}
	before := steady()
	time.Sleep(30 * time.Second)
	if steady() != before {
		t.Errorf("the daemon wrote in a steady state:\n%s", node.Sh("journalctl -n 9 -u nodekiln-agent").Out(t))
	}

	// At a boot, the steps put a program back, since no daemon runs yet.
	node.Sh("systemctl stop nodekiln-agent; rm $(readlink -f /opt/nodekiln/current/containerd)").Out(t)
	node.PowerCycle(t)
	c.RunPod(t, "after-boot", node.Name)
}

func hangs(t *testing.T, c *lab.Cluster, node *lab.Container) {
	pids := node.Sh("timeout 300 sh -c '" + awaitSpares + "'; sleep 15;" + podPIDs).Out(t)
	for _, unit := range []string{"containerd", "kubelet"} {
		other := map[string]string{"containerd": "kubelet", "kubelet": "containerd"}[unit]
		before := invocation(t, node, other)
		node.Sh("systemctl kill --kill-whom main -s STOP " + unit).Out(t)
		lab.AwaitOutput(t, node, "journalctl -u nodekiln-agent", "restarted "+unit+".service: it had stopped answering")
		if invocation(t, node, other) != before || node.Sh(podPIDs).Out(t) != pids {
			t.Errorf("a hung %s cost more than its own restart", unit)
		}
	}
	c.RunPod(t, "after-hangs", node.Name)
}

func deleted(t *testing.T, c *lab.Cluster, node *lab.Container) {
	c.Kubectl("delete", "node", node.Name).Out(t)
	if got := c.AwaitReady(t, node.Name); got.Labels[api.PoolLabel] != "web" {
		t.Errorf("its labels are %v", got.Labels)
	}
	lab.AwaitOutput(t, node, lab.StatusCommand, "restarted kubelet.service: its Node had been deleted")
	c.Kubectl("delete", "node/"+node.Name, "kilnnode/"+node.Name).Out(t)
	lab.AwaitOutput(t, node, "journalctl -u nodekiln-agent", "so this machine stays out; end it, or run `nodekiln-agent reset`")
	if c.Kubectl("get", "node", node.Name).Code == 0 {
		t.Error("a node that was removed for good came back")
	}
}
