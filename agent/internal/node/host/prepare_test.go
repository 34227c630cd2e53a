package host_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/proxy"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

func TestUndoTakesBackWhatPrepareDid(t *testing.T) {
	n := fakenode.New(t)
	n.Write("/proc/swaps", "Filename\n/swap\n")
	n.Write("/proc/filesystems", "")
	n.Write("/sys/class/net/eth0/device/uevent", "")
	n.Write("/sys/class/net/eth0/address", "02:00:00:00:00:05")
	n.Write("/etc/systemd/system/kubelet.service", "edited")
	n.Config.Proxy = &api.Proxy{HTTPS: "http://proxy.example:3128"}
	m, hosts := n.Machine(), n.Read("/etc/hosts")
	n.Must(host.Prepare(t.Context(), m,
		host.Node{Image: fakenode.Image().BootImage, Name: "web-1", Config: n.Config, OwnENIs: host.NICs(m)}))
	fakenode.Contains(t, n.TakeCalls(), "reload", "swapoff --all", "modprobe overlay")
	fakenode.Contains(t, strings.Join(m.Flush(), "\n"), "kubelet.service", proxy.EnvironmentFile, "eni.network", "ip_forward", "/etc/hosts")

	n.Must(host.Undo(t.Context(), m))
	fakenode.Contains(t, n.TakeCalls(), "swapon --all")
	if n.Read("/etc/hosts") != hosts || n.Has(proxy.Dir) || n.Read("/proc/sys/net/ipv4/ip_forward") != "0" {
		t.Errorf("it did only %q", m.Changes)
	}
}

func TestAFamilyStandsForTheAddressOfItsDefaultRoute(t *testing.T) {
	m := fakenode.NewVendor(t).Machine()
	if got, err := host.Addresses(m, []string{"ipv4", "2001:db8::1"}); err != nil || fmt.Sprint(got) != "[192.0.2.10 2001:db8::1]" ||
		host.MTU(m) != 1500 {
		t.Errorf("got %v, %v", got, err)
	}
	_, err := host.Addresses(m, []string{"ipv6"})
	fakenode.Contains(t, fmt.Sprint(err), "has no ipv6 address")
}

func TestARebootIsPendingOnceTheDistroAsksOrInstallsAKernel(t *testing.T) {
	for file, want := range map[string]bool{"/run/reboot-required": true, "/boot/vmlinuz-7.0": true, "/boot/config-7.0": false} {
		n := fakenode.NewVendor(t)
		n.Write(file, "")
		if got := host.RebootPending(n.Machine(), fakenode.Image().BootImage); got != want {
			t.Errorf("with %s, got %t", file, got)
		}
	}
}

func TestAnAdoptedMachineGetsDropInsAndNoUnitOfItsServices(t *testing.T) {
	n, image := fakenode.NewVendor(t), fakenode.Image()
	image.Adopted = &store.Adoption{Containerd: []string{"/usr/bin/containerd"}, Kubelet: []string{"/usr/bin/kubelet", "$ARGS"}}
	n.Must(host.PrepareAdopted(t.Context(), n.Machine(), image))
	fakenode.Contains(t, n.Read("/etc/systemd/system/kubelet.service.d/"+host.DropIn), `ExecStart=/opt/nodekiln/current/kubelet "$ARGS"`)
	if n.Has("/etc/systemd/system/kubelet.service") || !n.Has("/etc/systemd/system/nodekiln-agent.service") {
		t.Error("it has the wrong units")
	}
}

func TestADroppedSysctlGoesStraightToItsRaisedValue(t *testing.T) {
	const instances = "/proc/sys/fs/inotify/max_user_instances"
	n := fakenode.New(t)
	m, config := n.Machine(), &api.NodeConfig{Sysctls: api.Sysctls{"fs.inotify.max_user_instances": "1000"}}
	n.Must(host.Tune(t.Context(), m, config), host.RaiseSysctls(m, config.Sysctls))
	fakenode.Contains(t, n.Read(instances), "1000")
	n.Must(host.Tune(t.Context(), m, &api.NodeConfig{}))
	fakenode.Contains(t, n.Read(instances), "8192")
}
