//go:build lab

package packages

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/qemu"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// oldKernel runs in a disk's root, and leaves it with Debian 12's kernel alone. GRUB's generator needs a block device.
const oldKernel = `cp "$debs"/*.deb root; mv boot/grub/grub.cfg root; new=$(basename boot/vmlinuz-* | cut -d - -f 2-)
unshare --mount sh -ec 'mount -t proc proc proc; mount --rbind /dev dev; export DEBIAN_FRONTEND=noninteractive
	chroot . sh -ec "dpkg -i /root/*.deb; dpkg --purge linux-image-$0"' "$new"
old=$(basename boot/vmlinuz-* | cut -d - -f 2-); sed "s/$new/$old/g" root/grub.cfg >boot/grub/grub.cfg; rm root/*.deb root/grub.cfg`

// panics stands in for a kernel that does not suit the machine.
const panics = `script=/etc/initramfs-tools/scripts/init-premount/lab-panic
printf '#!/bin/sh\n[ "$1" = prereqs ] || case $(uname -r) in 6.1.*) ;; *) echo c >/proc/sysrq-trigger; esac\n' >$script; chmod 755 $script`

type machine struct {
	*lab.Fleet

	vm *lab.VM
	// old is the release of the first kernel, and fixed the version of the second one's package.
	old, fixed string
}

func TestPackagesKernelGetsOneTryUnderSecureBoot(t *testing.T) {
	c, archive := newCluster(t), lab.NewArchive(t)
	m := &machine{Fleet: &lab.Fleet{Cluster: c}, fixed: archive.Version("linux-image-cloud-amd64")}
	m.SetRules(t, `{"soak": "2s", "rebootTimeout": "30m"}`)
	disk := lab.Example(t).Disk().Changed(t, "debs="+lab.Tool("kernel")+"\n"+oldKernel)
	m.vm = lab.NewVM(t, disk, "vm", lab.Config(c.PoolToken(t, "web"), "web"), func(m *qemu.Machine) { m.SecureBoot = true })
	m.old = c.AwaitReady(t, "vm").Status.NodeInfo.KernelVersion
	m.vm.Unaided.Store(true)
	archive.Use(t, m.vm)
	m.vm.Sh(panics).Out(t)
	c.ApplyYAML(t, lab.Workload("DaemonSet", "echo", "")).Out(t)
	lab.Eventually(t, "its inventory", func() error { return c.Nodekiln("sbom", "vm").Err() })
	lab.Refused(t, c.Nodekiln("fleet", "--below", "kernel="+m.fixed), 3, "nodes below kernel")
	lock := lab.Example(t).Path("image.lock")
	lab.Contains(t, m.Rollout("plan", "--lock", lock).Out(t), "a drain and a reboot, for linux-image-cloud-amd64", "1 with a drain")
	m.Rollout("start", "--lock", lock).Out(t)

	_ = t.Run("after a panic the old one returns unaided", m.comesBack) &&
		t.Run("a good one outlasts a power cut in dpkg, and becomes the default", m.passes)
}

func (m *machine) wait() lab.Result { return m.Rollout("status", "--wait", "--timeout", "30m") }

func (m *machine) comesBack(t *testing.T) {
	lab.Contains(t, m.wait().Stdout, "web: Halted", "did not bring a healthy node, and "+m.old+" is back")
	lab.Contains(t, m.vm.Console(t), "Kernel panic - not syncing")
	lab.Await(t, m.Cluster, "vm", "to take pods again", func(n *corev1.Node) bool { return !n.Spec.Unschedulable })
	left := m.vm.Sh("dpkg --audit; ls /boot/vmlinuz-* /etc/default/grub.d/zz* 2>/dev/null || true").Out(t)
	if left != "/boot/vmlinuz-"+m.old {
		t.Errorf("it has left %s", left)
	}
}

func (m *machine) passes(t *testing.T) {
	m.vm.Sh("rm /etc/initramfs-tools/scripts/init-premount/lab-panic; sync").Out(t)
	m.Rollout("retry").Out(t)
	lab.Eventually(t, "dpkg to unpack the kernel", func() error {
		return m.vm.Sh(`timeout 60 sh -c 'until ls /boot/*.dpkg-new; do sleep 1; done' 2>/dev/null`).Err()
	})
	m.vm.Monitor(t, "system_reset")
	m.wait().Out(t)
	m.AwaitCondition(t, api.ConditionPatched, "AllCurrent")
	m.Nodekiln("fleet", "--below", "kernel="+m.fixed).Out(t)

	running := m.vm.Sh("uname -r").Out(t)
	first := m.vm.Sh(`dpkg --audit; grep -m 1 '^[[:space:]]*linux' /boot/grub/grub.cfg; grep 'set default' /boot/grub/grub.cfg`).Out(t)
	lab.Contains(t, first, "vmlinuz-"+running, `set default="0"`)
	lab.Contains(t, m.vm.Sh(`cat /proc/cmdline; ls /boot; systemctl is-active nodekiln-kernel-trial || true; sysctl kernel.softlockup_panic
		journalctl -b -u nodekiln-kernel-trial -o cat`).Out(t),
		"nodekiln.trial=1200", "vmlinuz-"+m.old, "inactive", "softlockup_panic = 0", "Stopped")
	if running == m.old || strings.Contains(first, "dpkg") {
		t.Errorf("it runs %s, and says %s", running, first)
	}
}
