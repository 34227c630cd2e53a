//go:build lab

package boot

import (
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestUbuntuRecipeJoinsOnDebian11Packages(t *testing.T) {
	archive := lab.UbuntuArchive(t)
	p := lab.NewProject(t, func(image *api.Image) {
		image.Distro, image.Release, image.Archive = "ubuntu", "20.04", api.Archive{URL: archive.URL, Keyring: lab.NewKey(t).File}
	}).OwnCache(t)
	if r := lab.Finish(p.Offline("lock", "image.yaml")); r.Code != 1 || !strings.Contains(r.Stderr, "NO_PUBKEY") {
		t.Errorf("with another key: %+v", r)
	}
	// Debian 12's runc needs a newer libc than 20.04 has.
	p.Edit(t, func(image *api.Image) { image.Archive = archive })
	lab.Refused(t, lab.Finish(p.Offline("build", "image.yaml", "--out", "out")), 2, "and the image has 2.31", "use a static build")

	p.Edit(t, func(image *api.Image) {
		image.Components[api.Runc] = api.Component{Version: "1.0.0", URL: "parts/bullseye/runc"}
		image.Components[api.CNI] = api.Component{Version: "0.9.0", URL: "parts/bullseye/cni.tgz"}
		image.Platforms = []api.Platform{api.QEMU, api.Azure}
		image.Files[0].Content = strings.Replace(image.Files[0].Content, "1.0.0", "0.4.0", 1)
	})
	lab.Finish(p.Offline("lock", "image.yaml")).Out(t)
	r := lab.Finish(p.Offline("build", "image.yaml", "--out", "out"))
	lab.Must(t, r.Err())
	lab.Contains(t, r.Stderr, "warning: ", "standard support ended")
	lab.Contains(t, lab.ReadFile(t, p.Path("image.lock")), "pool/focal/universe/zstd", "pool/focal-security/main/openssh-server",
		"linux-image-virtual-hwe-20.04")
	linksAzureDisks(t, p.DiskFor("azure-amd64").Mount(t))

	c := lab.NewCluster(t)
	vm := lab.NewVM(t, p.Disk(), "focal", lab.Config(c.Join, ""))
	lab.Contains(t, c.AwaitReady(t, vm.Name).Status.NodeInfo.ContainerRuntimeVersion, "2.3.7")
	if result := c.Advertise(t, vm.Name, vm); result.RogueGotThrough() {
		t.Errorf("the node believed its pod:\n%s", result.Routes)
	}
	lab.AwaitUp(t, vm)
	lab.Contains(t, vm.Sh(`cloud-init status --wait; systemctl is-system-running --wait; cat /proc/cmdline; stat -fc %T /sys/fs/cgroup
		readlink /bin
		ldd --version; apt-get update; apt-cache policy zstd; journalctl -u nodekiln-early; nodekiln-agent up`).Out(t),
		"status: done", "running", "systemd.unified_cgroup_hierarchy=1", "cgroup2fs", "usr/bin", "2.31", "focal/universe",
		"the node starts ahead of cloud-init", "nothing to change")
	if said := vm.Sh(`grep ManageForeign /etc/systemd/networkd.conf.d/*
		journalctl -b | grep -E 'Unknown (key|section|lvalue)|ordering cycle'`).Stdout; said != "" {
		t.Errorf("systemd could not read:\n%s", said)
	}
	// Links made at once show whether udev replaces the MAC that the kernel gave them.
	vm.Sh(`for i in $(seq 20); do ip link add a$i type veth peer name b$i; done; udevadm settle
		test "$(cat /sys/class/net/[ab][0-9]*/addr_assign_type | sort -u)" = 1`).Out(t)
}
