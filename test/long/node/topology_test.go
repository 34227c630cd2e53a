//go:build lab

package node

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/qemu"
	"github.com/nodekiln/nodekiln/test/internal/lab"
	"github.com/nodekiln/nodekiln/test/internal/ra"
)

// topologies each have a NIC of their own, $nic, with a router behind it.
// A pod's namespace is $pod, and `veth` gives it a link to the host.
var topologies = []struct {
	name, setUp string
	// routes prints what has to come from the router, and nothing of it from the pod.
	routes string
}{
	{
		"Open vSwitch", "veth; ovs-vsctl add-br br-ex -- add-port br-ex $nic -- add-port br-ex $pod; ip link set br-ex up",
		"ip -6 route show dev br-ex",
	},
	{"team", `ip link set $nic down; teamd -d -t team0 -c '{"runner": {"name": "activebackup"}, "ports": {"'$nic'": {}}}'
		ip link set team0 up; veth`,
		"ip -6 route show dev team0; ip -6 route show dev $pod"},
	{"macvlan", `echo 0 >/proc/sys/net/ipv6/conf/$nic/accept_ra; ip link add mac0 link $nic up type macvlan mode bridge
		ip link add eth0 link $nic netns $pod type macvlan mode bridge`, "ip -6 route show dev mac0"},
	{"a second NIC", "veth", "ip -6 route show dev $nic; ip -6 route show dev $pod"},
	{
		"a VRF", "veth; ip link add red up type vrf table 7; ip link set $nic master red; ip link set $pod master red",
		"ip -6 route show table 7",
	},
	{"a Multus bridge", `veth; ip link add multus type bridge mcast_snooping 0; echo 0 >/proc/sys/net/ipv6/conf/multus/accept_ra
		ip link set multus up
		ip link set $nic master multus; ip link set $pod master multus
		ip netns add tenant; ip link add tenant master multus up type veth peer name eth0 netns tenant; ip -n tenant link set eth0 up`,
		"ip -n tenant -6 route"},
}

func TestGuardKeepsRealRoutersOnEveryTopology(t *testing.T) {
	p := lab.NewProject(t, func(image *api.Image) { image.Packages = []string{"openvswitch-switch", "libteam-utils"} })
	gateway := lab.Netns("/proc/self/ns/net")
	vm := lab.NewVM(t, p.Build(t), "topologies", lab.Config(lab.NoCluster, ""), lab.Idle, func(m *qemu.Machine) {
		// The further NICs are in the slots from 16 on.
		m.Seed["network-config"] = strings.Replace(m.Seed["network-config"], `"en*"`, `"enp0s?"`, 1)
		for i := range topologies {
			gateway.Sh(fmt.Sprintf("ip tuntap add tap%d mode tap; ip link set tap%[1]d up", i)).Out(t)
			m.Args = append(m.Args, "-netdev", fmt.Sprintf("tap,id=tap%d,script=no,downscript=no,ifname=tap%[1]d", i),
				"-device", fmt.Sprintf("virtio-net-pci,netdev=tap%d,romfile=,addr=%x", i, 16+i))
		}
	})
	vm.AwaitLogin(t)
	in := func(i int, script string) string {
		return fmt.Sprintf("nic=enp0s%d pod=pod%d; veth() { ip link add $pod up type veth peer name eth0 netns $pod; }\n%s", 16+i, i,
			script)
	}
	prefix := func(from string, i int) string { return fmt.Sprintf("2001:db8:%s:%d::/64", from, i+1) }
	advertise := func(from string) {
		for i, topology := range topologies {
			stop := gateway.Advertise(t, fmt.Sprint("tap", i), prefix(from, i), ra.Plain)
			lab.AwaitOutput(t, vm, "# "+topology.name+"\n"+in(i, topology.routes), prefix(from, i), "default")
			stop()
		}
	}
	vm.Sh(`systemctl is-system-running --wait || true
		python3 -c 'import urllib.request as r; r.urlretrieve("` + lab.ServeFolder(t, lab.Programs()) +
		`/workload", "/root/workload")'; chmod +x /root/workload`).Out(t)
	for i, topology := range topologies {
		vm.Sh(in(i, "ip netns add $pod; ip link set $nic up\n"+topology.setUp+"\nip -n $pod link set eth0 up")).Out(t)
	}
	advertise("a")

	vm.Sh("nodekiln-agent guard").Out(t)
	for i, topology := range topologies {
		lab.Contains(t, topology.name+": "+vm.Sh(in(i, topology.routes)).Out(t), "default")
		vm.Sh(in(i, "systemd-run -q --unit $pod ip netns exec $pod /root/workload advertise eth0 "+prefix("bad", i)+" plain")).Out(t)
	}
	// With a route of IPv4 too, the bridge is an uplink beyond doubt.
	vm.Sh("ip address add 198.51.100.2/24 dev br-ex; ip route add default via 198.51.100.1 metric 999; nodekiln-agent guard").Out(t)
	advertise("b")
	for i, topology := range topologies {
		if routes := vm.Sh(in(i, topology.routes)).Out(t); strings.Contains(routes, ":bad:") {
			t.Errorf("on %s, the pod got through:\n%s", topology.name, routes)
		}
	}
	lab.Contains(t, vm.Sh("nodekiln-agent guard; cd /proc/sys/net/ipv6/conf; cat multus/accept_ra enp0s18/accept_ra").Out(t),
		"nothing to change\n0\n0")

	// Each pod is heard once the guard is gone.
	vm.Sh(`printf 'apiVersion: nodekiln.dev/v1\nkind: NodeConfig\nrouterAdvertisements: {policy: unmanaged}\n' >/root/off.yaml
		nodekiln-agent guard --config /root/off.yaml; echo 2 | tee /proc/sys/net/ipv6/conf/pod*/accept_ra`).Out(t)
	for i, topology := range topologies {
		lab.AwaitOutput(t, vm, in(i, topology.routes), prefix("bad", i))
	}
}
