//go:build lab

package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func secondUpChangesNothing(t *testing.T, node lab.Node) {
	t.Helper()
	lab.AwaitUp(t, node)
	before := lab.Fingerprint(t, node)
	if out := node.Sh("nodekiln-agent up --timeout 3m").Out(t); out != "nothing to change" {
		t.Errorf("a second up did:\n%s", out)
	}
	if after := lab.Fingerprint(t, node); after != before {
		t.Errorf("a second up wrote or restarted something:\n%s\nthen:\n%s", before, after)
	}
}

func containerPID(t *testing.T, node lab.Node) string {
	t.Helper()
	return node.Sh("pgrep -xf /workload | sort -n").Out(t)
}

func TestStockCluster(t *testing.T) {
	c := lab.NewCluster(t)
	node := lab.NewContainer(t, lab.Example(t).Disk(), "Stock-1")
	const nodeName = "stock-1"
	config := lab.ContainerConfig(c.Join, "")
	config.Labels = map[string]string{"team": "payments", "version": "1.10"}
	config.Taints = []api.Taint{{Key: "dedicated", Value: "payments", Effect: "PreferNoSchedule"}}
	config.Kubelet["maxPods"] = json.RawMessage("42")
	const cni = "/etc/cni/net.d/10-lab.conflist"
	lab.Must(t, os.Rename(node.Path(cni), node.Path("/root/cni")))

	t.Run("wrong credentials give one line and leave nothing", func(t *testing.T) {
		// The cluster signs a token's id a moment after it is made.
		lab.Eventually(t, "the token's signature", func() error {
			return c.Kubectl("wait", "-n", "kube-public", "configmap/cluster-info", "--for", "jsonpath={.data.jws-kubeconfig-stock1}").Err()
		})
		other := lab.ReadFile(t, node.Path("/usr/share/ca-certificates/mozilla/ISRG_Root_X1.crt"))
		for want, edit := range map[string]func(*api.NodeConfig){
			"does not match cluster.caHash":        func(c *api.NodeConfig) { c.Cluster.CAHash = "sha256:" + strings.Repeat("0", 64) },
			"not signed by the configured CA":      func(c *api.NodeConfig) { c.Cluster.CAHash, c.Cluster.CA = "", other },
			"token stock1 has the wrong secret":    func(c *api.NodeConfig) { c.Cluster.Token = "stock1.zzzzzzzzzzzzzzzz" },
			"refuses token nosuch":                 func(c *api.NodeConfig) { c.Cluster.Token = "nosuch.zzzzzzzzzzzzzzzz" },
			"token stock1 does not belong to pool": func(c *api.NodeConfig) { c.Pool = "web" },
			"pinned_images.sandbox, which the agent sets": func(c *api.NodeConfig) {
				c.Containerd.Config = "[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = 'x'"
			},
		} {
			wrong := *config
			edit(&wrong)
			node.WriteConfig(t, "/root/wrong.yaml", &wrong)
			r := node.Sh("nodekiln-agent up --config /root/wrong.yaml --timeout 3m")
			lab.Refused(t, r, 2, want)
			if _, secret, _ := strings.Cut(wrong.Cluster.Token, "."); strings.Contains(r.Stderr+node.Sh("cat /var/lib/nodekiln/*").Stdout,
				secret) {
				t.Errorf("the token's secret shows: %s", r.Stderr)
			}
		}
		if left := node.Sh("find /etc/kubernetes /var/lib/kubelet /var/lib/nodekiln -type f ! -name journal.json").Stdout +
			c.Kubectl("get", "csr,nodes", "-o", "name").Out(t); left != "" {
			t.Errorf("they left:\n%s", left)
		}
	})

	t.Run("a terminal error waits for a changed config", func(t *testing.T) {
		wrong := *config
		wrong.Cluster.Token = "stock1.zzzzzzzzzzzzzzzz"
		node.Configure(t, &wrong)
		lab.Eventually(t, "the unit to fail", func() error { return node.Sh("systemctl is-failed nodekiln-up.service").Err() })
		lab.Contains(t, node.Sh("systemctl show -p NRestarts nodekiln-up.service; nodekiln-agent status").Out(t), "NRestarts=0", "failed",
			"wrong secret")
	})

	node.Configure(t, config)
	lab.AwaitUp(t, node)

	t.Run("with no CNI it has joined and is not Ready", func(t *testing.T) {
		got := lab.Await(t, c, nodeName, "to have a status", func(n *corev1.Node) bool { return len(n.Status.Conditions) > 0 })
		if cluster.Ready(got) || lab.HasTaint(got, api.StartingTaint) || !lab.HasTaint(got, "dedicated") ||
			got.Labels["version"] != "1.10" || got.Status.Capacity.Pods().Value() != 42 {
			t.Errorf("the Node is %+v", got)
		}
	})

	node.Sh("cp /root/cni " + cni).Out(t)
	c.AwaitReady(t, nodeName)
	c.RunPod(t, "first", nodeName)

	t.Run("the host and runtime are as designed", func(t *testing.T) {
		lab.Contains(t, node.Sh(`cat /var/lib/kubelet/config.yaml /proc/$(pgrep -nxf /workload)/cgroup; getent -s files hosts stock-1
			readlink /proc/$(pgrep -of containerd-shim-runc-v2\ -namespace)/exe; stat -c '%F %n' /opt/cni/bin/bridge
			ctr -n k8s.io images list name==`+lab.PauseImage).Out(t),
			"- "+lab.ClusterDNS, "kubepods-besteffort.slice", "127.0.1.1", "/opt/nodekiln/components/containerd/",
			"regular file /opt/cni/bin/bridge", "io.cri-containerd.pinned=pinned")
		lab.Contains(t, node.Sh("systemctl show -p Requires containerd; systemctl show -p WatchdogUSec -p Type nodekiln-agent").Out(t),
			"nodekiln-guard.service", "WatchdogUSec=2min", "Type=notify")
	})

	t.Run("a second up changes nothing", func(t *testing.T) { secondUpChangesNothing(t, node) })

	t.Run("labels and mirrors change with no restart", func(t *testing.T) {
		before := lab.Services(t, node)
		c.Kubectl("label", "node", nodeName, "by=hand").Out(t)
		config.Labels = map[string]string{"team": "search"}
		mirror, _ := lab.StartRegistry(t, lab.Gateway, "lab/mirrored:1")
		config.Containerd.Mirrors = map[string][]string{"registry.example": {"http://" + mirror}}
		node.Configure(t, config)
		lab.Await(t, c, nodeName, "to be relabelled", func(n *corev1.Node) bool {
			return n.Labels["team"] == "search" && n.Labels["version"] == "" && n.Labels["by"] == "hand"
		})
		c.RunPod(t, "mirrored", nodeName, func(pod *corev1.PodSpec) { pod.Containers[0].Image = "registry.example/lab/mirrored:1" })
		if after := lab.Services(t, node); after != before {
			t.Errorf("a service restarted:\n%s\nthen:\n%s", before, after)
		}
	})

	t.Run("a new handler switches the set and keeps pods running", func(t *testing.T) {
		lab.AwaitUp(t, node)
		set, pids := lab.Status(t, node).Set, containerPID(t, node)
		node.Sh(`printf '#!/bin/sh\ntouch /run/wrapped\nexec runc "$@"\n' >/usr/local/bin/wrapper; chmod +x /usr/local/bin/wrapper`).Out(t)
		config.Containerd.Runtimes = map[string]api.RuntimeHandler{"wrapped": {Binary: "/usr/local/bin/wrapper"}}
		node.Configure(t, config)
		node.Sh("nodekiln-agent up --timeout 3m").Out(t) // systemd may not have started its own yet
		if lab.Status(t, node).Set == set || containerPID(t, node) != pids {
			t.Errorf("the set is still %s, or the processes %q became %q", set, pids, containerPID(t, node))
		}
		c.ApplyYAML(t, "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: wrapped}, handler: wrapped}").Out(t)
		c.RunPod(t, "wrapped", nodeName, func(pod *corev1.PodSpec) { pod.RuntimeClassName = new("wrapped") })
		node.Sh("test -e /run/wrapped").Out(t)
	})

	t.Run("a config for another node is refused", func(t *testing.T) {
		for want, edit := range map[string]func(*api.NodeConfig){
			"joined as stock-1":   func(c *api.NodeConfig) { c.Name = "another" },
			`joined with pool ""`: func(c *api.NodeConfig) { c.Pool = "web" },
			"another CA":          func(c *api.NodeConfig) { c.Cluster.CAHash = "sha256:" + strings.Repeat("0", 64) },
		} {
			other := *config
			edit(&other)
			node.WriteConfig(t, "/root/other.yaml", &other)
			lab.Refused(t, node.Sh("nodekiln-agent up --config /root/other.yaml"), 2, want)
		}
		if strings.Contains(node.Sh("cat /etc/hosts").Out(t), "another") {
			t.Error("the refused config took effect")
		}
	})

	t.Run("a reboot needs no token", func(t *testing.T) {
		c.Kubectl("delete", "secret", "-n", "kube-system", "bootstrap-token-stock1").Out(t)
		node.PowerCycle(t)
		lab.AwaitUp(t, node)
		c.RunPod(t, "after-reboot", nodeName)
		if requests := c.Kubectl("get", "csr", "-o", "name").Out(t); strings.Contains(requests, "\n") {
			t.Errorf("it asked again:\n%s", requests)
		}
	})
}
