//go:build lab

package machine

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/imagebuild/qemu"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/test/internal/lab"
	"github.com/nodekiln/nodekiln/test/internal/ra"
)

// machine is a virtual machine that gets its addresses and its router from dnsmasq.
type machine struct {
	*lab.Cluster
	vm *lab.VM
	// routerStarted is when dnsmasq did.
	routerStarted time.Time
}

const (
	routerLifetime = 15
	// routerSettles is how long dnsmasq takes to keep to its interval. Before that, it may pause for longer than its route lasts.
	routerSettles = 80 * time.Second
)

func TestMachineOnARealNetwork(t *testing.T) {
	m, gateway := machine{Cluster: lab.NewCluster(t)}, lab.Netns("/proc/self/ns/net")
	gateway.Sh("ip tuntap add second mode tap; ip link set second up").Out(t)
	m.vm = lab.NewVM(t, lab.Example(t).Disk(), "real", lab.Config(m.Join, ""), func(q *qemu.Machine) {
		q.Seed["network-config"] = "version: 2\nethernets:\n  uplink: {match: {name: 'en*'}, dhcp4: true, dhcp6: true}\n"
		q.Args = append(q.Args, "-rtc", "base="+time.Now().UTC().Add(-time.Hour).Format("2006-01-02T15:04:05"),
			"-device", "pcie-root-port,id=spare,chassis=1", "-netdev", "tap,id=second,script=no,downscript=no,ifname=second")
	})
	gateway.Sh("ip link set " + m.vm.Port + " mtu 9001; ip link set " + lab.Bridge + " mtu 9001").Out(t)
	t.Cleanup(func() { gateway.Sh("ip link set " + lab.Bridge + " mtu 1500").Out(t) })
	lab.Start(t, lab.Command("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--leasefile-ro", "--no-resolv", "--no-hosts",
		"--local=/invalid/", "--bind-interfaces", "--interface="+lab.Bridge, "--except-interface=lo",
		"--dhcp-range=192.0.2.0,static", "--dhcp-host="+m.vm.MAC+","+m.vm.Address, "--dhcp-option=option:mtu,9001",
		"--enable-ra", "--dhcp-range=2001:db8:6::100,2001:db8:6::1ff,64", fmt.Sprint("--ra-param=", lab.Bridge, ",4,", routerLifetime)))
	m.routerStarted = time.Now()

	_ = t.Run("a clock that is an hour behind is named, and the join ends by itself", m.lateClock) &&
		t.Run("the lease's MTU and the router's route last", m.keepsLease) &&
		t.Run("a CNI finds what it needs, and networkd leaves it alone", m.servesCNIs) &&
		t.Run("a new NIC becomes an uplink, in a bond too, and no pod's link does", m.hotPlug) &&
		t.Run("a file that turns forwarding off is named and undone", m.hardened) &&
		t.Run("a power cut in the join loses nothing", m.powerCut) &&
		t.Run("it boots with no IPv6", m.noIPv6)
}

func (m machine) lateClock(t *testing.T) {
	lab.AwaitOutput(t, m.vm, lab.StatusCommand,
		" minutes behind the API server's, whose certificate it therefore refuses; check the time service")
	if r := m.vm.Sh("nodekiln-agent doctor"); r.Code != 3 ||
		!regexp.MustCompile(`fault +clock +this machine's clock is (59|6\d) minutes behind`).MatchString(r.Stdout) {
		t.Errorf("the doctor says %+v", r)
	}
	m.vm.Sh(fmt.Sprint("date -s @", time.Now().Unix())).Out(t)
	m.AwaitReady(t, m.vm.Name)
	lab.AwaitUp(t, m.vm)
}

// jumboEcho sends 9000 bytes that may not be split.
const jumboEcho = `python3 -c '
import socket
s = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP); s.setsockopt(socket.IPPROTO_IP, 10, 2); s.settimeout(20)
s.sendto(b"\x08\x00\xf7\xff" + bytes(8976), ("` + lab.Gateway + `", 0)); print(len(s.recv(9999)))'`

func (m machine) keepsLease(t *testing.T) {
	time.Sleep(time.Until(m.routerStarted.Add(routerSettles)))
	m.vm.Sh("systemctl restart systemd-networkd").Out(t)
	lab.AwaitOutput(t, m.vm, lab.StatusCommand+";"+jumboEcho, "MTU 9001", "\n9000")
	lab.AwaitOutput(t, m.vm, "ip -6 route show default; ip -6 address", "proto ra", "2001:db8:6::1")
	lab.Contains(t, m.vm.Sh(fmt.Sprintf(`for i in $(seq %d); do
			ip -6 route get 2001:db8:ffff::1 || { journalctl -u systemd-networkd -u nodekiln-agent | tail -n 30; exit 1; }
			sleep 1
		done
		sysctl net.ipv6.conf.all.forwarding; nodekiln-agent doctor`, 3*routerLifetime)).Out(t),
		"src 2001:db8:6::1", "forwarding = 1", "networkd", "00-nodekiln-accept.conf",
		"192.0.2.1, which pods inherit from /run/systemd/resolve/resolv.conf, answers")
}

func (m machine) servesCNIs(t *testing.T) {
	lab.Contains(t, m.vm.Sh(`modprobe -a vxlan geneve ipip wireguard ip_set ip_set_hash_ip ip_set_hash_net xt_set \
			xt_comment xt_mark xt_CT xt_socket xt_TPROXY ipt_rpfilter ipt_REJECT \
			ip_tables ip6_tables nf_conntrack_netlink cls_bpf sch_ingress sch_fq ip_vs
		command -v iptables nft conntrack ip mount nsenter; stat -fc %T /sys/fs/bpf; findmnt -no PROPAGATION /sys/fs/bpf`).Out(t),
		"bpf_fs\nshared")
	// The file and the default stand for those of a distro that takes and filters every link.
	m.vm.Sh(`printf '[Match]\nName=cali* lxc* flannel*\n[Network]\nDHCP=yes\n' >/etc/systemd/network/90-greedy.network; networkctl reload
		sysctl -w net.ipv4.conf.default.rp_filter=2
		ip link add cali1 up type veth peer name lxc0123456789ab; ip link set lxc0123456789ab up
		ip link add flannel.1 up type vxlan id 1 dstport 8472
		ip address add 10.9.0.1/32 dev flannel.1; ip route add 10.9.1.0/24 dev cali1; ip rule add from 10.9.0.0/16 table 77
		ip route add 10.9.2.0/24 via ` + lab.Gateway + ` table 77
		ip route add 10.9.3.0/24 via ` + lab.Gateway + ` proto bird`).Out(t)
	const theirs = "ip rule; ip route show table all | grep 10.9"
	before := m.vm.Sh(theirs).Out(t)
	m.vm.Sh("systemctl restart systemd-networkd; sleep 5").Out(t)
	lab.AwaitOutput(t, m.vm, "nodekiln-agent up;"+theirs, before)
	// netplan takes a new lease, and the kernel drops the routes through the gateway with the old one.
	m.vm.Sh("netplan apply; sleep 5").Out(t)
	lab.AwaitOutput(t, m.vm, "nodekiln-agent up;"+theirs, "from 10.9.0.0/16 lookup 77", "10.9.1.0/24 dev cali1", "10.9.0.1 dev flannel.1")
	lab.Contains(t, strings.Join(strings.Fields(m.vm.Sh("networkctl --no-legend list cali1 lxc0123456789ab flannel.1 | grep -c "+
		"unmanaged; sysctl -n net.ipv4.conf.all.rp_filter net.ipv4.conf.lxc0123456789ab.rp_filter net.ipv4.conf.cali1.rp_filter").Out(t)),
		" "), "3 0 0 2")

	// udev is held back until each MAC has been read.
	const macs = "cat /sys/class/net/v[ab]*/address | sha256sum"
	made := m.vm.Sh("udevadm control --stop-exec-queue; for i in $(seq 10); do echo link add va$i type veth peer name vb$i; " +
		"done | ip -batch -;" + macs).Out(t)
	lab.Contains(t, m.vm.Sh("udevadm control --start-exec-queue; udevadm settle;"+macs+"; udevadm info /sys/class/net/va1").Out(t), made,
		"98-nodekiln-virtual.link")
}

func (m machine) hotPlug(t *testing.T) {
	const second, bonded = "2001:db8:2::/64", "2001:db8:3::/64"
	gateway := lab.Netns("/proc/self/ns/net")
	m.vm.Sh(`python3 -c 'import urllib.request as r; r.urlretrieve("` + lab.ServeFolder(t, lab.Programs()) +
		`/workload", "/root/workload")'; chmod +x /root/workload
		ip netns add pod; ip link add podbond up type bond; ip link add ens9 type veth peer name eth0 netns pod
		ip link set ens9 master podbond
		ip link add link podbond name podbond.5 up type vlan id 5; ip -n pod link set eth0 up
		ip -n pod link add link eth0 name eth0.5 up type vlan id 5
		ip link add ens8 up type veth peer name eth1 netns pod; ip -n pod link set eth1 up
		for link in eth0 eth0.5 eth1; do systemd-run -q --unit rogue-$link ip netns exec pod /root/workload advertise $link ` + ra.Rogue +
		` plain; done`).Out(t)

	stop := gateway.Advertise(t, "second", second, ra.Plain)
	m.vm.Monitor(t, "device_add virtio-net-pci,id=extra,netdev=second,bus=spare,romfile=,mac=02:00:00:00:02:01")
	lab.AwaitOutput(t, m.vm, "ip -6 route", second)
	stop()
	m.vm.Sh(`cd /etc/systemd/network; printf '[NetDev]\nName=bond9\nKind=bond\n[Bond]\nMode=active-backup\n' >05-bond9.netdev
		printf '[Match]\nName=bond9\n' >05-bond9.network
		printf '[Match]\nPermanentMACAddress=02:00:00:00:02:01\n[Network]\nBond=bond9\n' >05-port.network; networkctl reload`).Out(t)
	gateway.Advertise(t, "second", bonded, ra.Plain)
	routes := lab.AwaitOutput(t, m.vm, "ip -6 route; ip -6 address", bonded+" dev bond9")
	// networkd manages ens8, since its name matches the uplink's file.
	if guard := lab.Status(t, m.vm).Guard; strings.Contains(routes, ":bad:") || guard.Dropped == 0 || len(guard.Uplinks) != 3 {
		t.Errorf("the guard is %+v, and the machine has:\n%s", guard, routes)
	}
	lab.Contains(t, m.vm.Sh("systemctl stop 'rogue-*'; networkctl status ens8; ip netns delete pod; rm -r /etc/systemd/network/05-*").Out(
		t), "netplan")
	// The next boot would wait for its lease.
	m.vm.Monitor(t, "device_del extra")
}

func (m machine) hardened(t *testing.T) {
	m.vm.Sh("echo 'net.ipv4.ip_forward = 0' >/etc/sysctl.conf; sysctl -q --system").Out(t)
	lab.AwaitOutput(t, m.vm, lab.StatusCommand, "set net/ipv4/ip_forward to 1")
	lab.Contains(t, m.vm.Sh("nodekiln-agent doctor").Stdout, "/etc/sysctl.conf sets net.ipv4.ip_forward to 0")
}

// powerCut resets the machine with nothing synced, as soon as the kubelet's files appear.
func (m machine) powerCut(t *testing.T) {
	before := m.AwaitReady(t, m.vm.Name).Status.NodeInfo.BootID
	m.vm.Sh(`cp /etc/nodekiln/node.yaml /root; nodekiln-agent reset --yes; fallocate -l 32M /swap; chmod 600 /swap; mkswap /swap
		printf '[Swap]\nWhat=/swap\n[Install]\nWantedBy=swap.target\n' >/etc/systemd/system/swap.swap; systemctl enable swap.swap
		sync
		systemd-run sh -c 'cp /root/node.yaml /etc/nodekiln/node.yaml;
		until [ -e /var/lib/kubelet/config.yaml ]; do sleep 0.1; done; echo b >/proc/sysrq-trigger'`).Out(t)
	lab.Await(t, m.Cluster, m.vm.Name, "to be Ready after the cut", func(n *corev1.Node) bool {
		return n.Status.NodeInfo.BootID != before && cluster.Ready(n)
	})
	lab.AwaitUp(t, m.vm)
	lab.AwaitOutput(t, m.vm, "ip -6 route get 2001:db8:ffff::1; journalctl -b -u nodekiln-up;"+lab.StatusCommand, "proto ra",
		"turned swap off", "MTU 9001")
}

func (m machine) noIPv6(t *testing.T) {
	m.vm.Sh("sed -i 's/ quiet/ quiet ipv6.disable=1/' /boot/grub/grub.cfg").Out(t)
	m.Reboot(t, m.vm)
	lab.AwaitUp(t, m.vm)
	m.RunPod(t, "first", m.vm.Name)
	lab.Contains(t, m.vm.Sh(`test ! -e /proc/sys/net/ipv6; test -z "$(swapon --show)"; nodekiln-agent up
		cat /proc/$(pgrep -nxf /workload)/root/etc/resolv.conf; nodekiln-agent doctor || true`).Out(t),
		"nothing to change", "nameserver "+lab.ClusterDNS, "IPv6 is off")
}
