//go:build lab

package join

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestEachIPFamilyJoins(t *testing.T) {
	c := lab.NewCluster(t)
	const (
		withIPv6    = "ip address add %s/64 dev eth0 nodad; ip -6 route add default via " + lab.Gateway6 + ";"
		withoutIPv4 = "ip -4 address flush dev eth0"
	)
	for name, f := range map[string]struct {
		script, server string
		nodeIPs        []string
		// want has IPV4 for the node's own address.
		want string
	}{
		"dual-stack":    {fmt.Sprintf(withIPv6, "2001:db8:6::2"), lab.Gateway, []string{"ipv6", "ipv4"}, "2001:db8:6::2 IPV4"},
		"ipv6-only":     {fmt.Sprintf(withIPv6, "2001:db8:6::3") + withoutIPv4, lab.Gateway6, nil, "2001:db8:6::3"},
		"ipv6-disabled": {"sysctl -qw net.ipv6.conf.all.disable_ipv6=1 net.ipv6.conf.default.disable_ipv6=1", lab.Gateway, nil, "IPV4"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node, config := lab.NewContainer(t, lab.Example(t).Disk(), name),
				lab.ContainerConfig(c.NewRelay(t, f.server, lab.Passing).Join, "")
			config.NodeIPs = f.nodeIPs
			node.Sh(f.script).Out(t)
			node.Configure(t, config)
			c.RunPod(t, "on-"+name, name)
			got := c.Kubectl("get", "node", name, "-o", `jsonpath={.status.addresses[?(@.type=="InternalIP")].address}`).Out(t)
			if want := strings.Replace(f.want, "IPV4", node.Address, 1); got != want {
				t.Errorf("its addresses are %s, want %s", got, want)
			}
			lab.AwaitUp(t, node)
			lab.Contains(t, node.Sh(lab.StatusCommand+"; nodekiln-agent up").Out(t), "uplinks [eth0]", "MTU 1500", "nothing to change")
		})
	}
}

func TestServiceWorksAcrossNodesBeforeAndAfterAPatch(t *testing.T) {
	c := lab.NewCluster(t)
	c.InstallController(t)
	c.RunController(t)
	f := lab.NewFleet(t, c, lab.Unpatched)
	// Each node gets a range of its own, and routes to the others', as flannel's host-gw gives them.
	c.Kubectl("delete", "daemonset", "echo", "--cascade=foreground").Out(t)
	for i, node := range f.Nodes {
		lab.Run("install", lab.Tool("proxy/kube-proxy"), c.Kubeconfig(), node.Path("/root")).Out(t)
		script := fmt.Sprintf(`ip link delete cni0; sed -i 's/244.0.0/244.%d.0/; s/"isGateway"/"isDefaultGateway"/' /etc/cni/net.d/*;`, i+1)
		for j, other := range f.Nodes {
			if j != i {
				script += fmt.Sprintf("ip route add 10.244.%d.0/24 via %s;", j+1, other.Address)
			}
		}
		// With those zeros it leaves the shared kernel's limits alone.
		node.Sh(script + "systemd-run --unit kube-proxy /root/kube-proxy --kubeconfig /root/super-admin.conf --cluster-cidr " +
			"10.244.0.0/16 --conntrack-max-per-core 0 --conntrack-min 0 --oom-score-adj 0").Out(t)
	}
	c.RunPod(t, "server", "web-2", func(pod *corev1.PodSpec) { pod.Containers[0].Args = []string{"echo"} })
	c.Kubectl("label", "pod", "server", "app=server").Out(t)
	address := c.Kubectl("expose", "pod", "server", "--port", "80", "--target-port", "7000", "-o", "jsonpath={.spec.clusterIP}").Out(t) +
		":80"
	reach := func(from string) error { return c.Kubectl("exec", from, "--", "/workload", "dial", address).Err() }
	const limits = "cat /proc/$(pgrep -nxf /workload)/limits"

	c.RunPod(t, "before", "web-1")
	lab.Eventually(t, "the Service", func() error {
		if err := reach("before"); err != nil {
			return fmt.Errorf("%w\n%s", err, f.Nodes[0].Sh("journalctl -n 20 -u kube-proxy").Stdout)
		}
		return nil
	})
	limited := f.Nodes[0].Sh(limits).Out(t)
	f.Start(t, lab.Patched)
	f.Wait().Out(t)
	c.RunPod(t, "after", "web-1")
	lab.Must(t, errors.Join(reach("before"), reach("after")))
	lab.Contains(t, f.Nodes[0].Sh(lab.Daemon+";"+limits).Out(t), "2.3.7\n"+limited)
}
