//go:build lab

package custom

import (
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/imagebuild/qemu"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// buildExample builds examples/custom twice: from the lab's cache, and from one that has no base.
func buildExample(t *testing.T) lab.Disk {
	t.Helper()
	withDownload(t)
	base := lab.NewProject(t)
	p := lab.Project(lab.Dir(t, "examples") + "/custom")
	lab.Run("sh", "-ec", `cp -r "$0" "$1"; chmod -R a+rwX "$1"; ln -s "$2" "$1/../lab"`,
		lab.Repository(t, "examples/custom"), string(p), string(base)).Out(t)
	disk := p.Build(t)
	lab.Must(t, os.Symlink(lab.ColdCache(t), p.Path("cache")))
	lab.Finish(p.Offline("build", "image.yaml", "--out", "again")).Out(t)
	again := lab.Disk(p.Path("again/qemu-amd64"))
	if lab.ReadFile(t, string(disk)+"/manifest.json") != lab.ReadFile(t, string(again)+"/manifest.json") {
		t.Errorf("two builds differ:\n%s", lab.Run("diff", "-rq", "--no-dereference", disk.Mount(t), again.Mount(t)).Stdout)
	}
	return disk
}

// withDisks gives a machine an NVMe disk for each name. One that has no file in dir yet is blank.
func withDisks(t *testing.T, dir string, names ...string) func(*qemu.Machine) {
	return func(m *qemu.Machine) {
		for _, name := range names {
			lab.Run("truncate", "--size", "2G", dir+"/"+name).Out(t)
			m.Args = append(m.Args, "-drive", fmt.Sprintf("if=none,id=%s,format=raw,file=%s/%[1]s", name, dir),
				"-device", fmt.Sprintf("nvme,serial=%s,drive=%[1]s", name))
		}
	}
}

// seen lists scripts, and what each prints on a node of the example.
var seen = []struct{ script, want string }{
	{"cat /etc/apt/sources.list.d/nodekiln-contrib.sources", "Components: contrib"},
	{"systemctl is-active chrony auditd", "active\nactive"},
	{"uname -r | grep -v cloud", "amd64"},
	{"cat /sys/kernel/mm/transparent_hugepage/enabled", "[madvise]"},
	{"update-grub 2>/dev/null; grep -m 1 vmlinuz /boot/grub/grub.cfg", "transparent_hugepage=madvise"},
	{"test -e /proc/acpi/call; modinfo -F signer acpi_call", "lab modules"},
	{"dkms status | grep -v WARNING", "installed"},
	{"modprobe nouveau 2>&1 || true", "/bin/false"},
	{
		"lsinitramfs /boot/initrd.img-* | grep etc/modprobe.d/[in] | sort",
		"ipvs.conf\netc/modprobe.d/nodekiln-hardening.conf\netc/modprobe.d/nodekiln-image.conf",
	},
	{"cat /sys/module/ip_vs/parameters/conn_tab_bits /proc/sys/net/ipv4/vs/conntrack", "14\n1"},
	{"id ops; passwd -S ops | cut -d ' ' -f 2", "uid=2000(ops) gid=2000(ops) groups=2000(ops),4(adm)\nL"},
	{"sudo -u ops sh -c 'cut -c -11 ~/.ssh/authorized_keys; sudo -n id -u'", "ssh-ed25519\n0"},
	{"stat -c '%U:%G %a' /var/lib/inventory; head -c 5 /var/lib/inventory/version", "ops:adm 750\nLinux"},
	{"cat /etc/motd", "managed by the platform team"},
	{"systemctl is-enabled fstrim.timer || true", "masked"},
	{"grep locked /proc/$(pidof containerd)/limits", "unlimited"},
	{`grep -x "kernel=$(uname -r)" /etc/vendor/agent.conf; head -n 1 /etc/vendor/*`, "site=example"},
	{"openssl verify /usr/local/share/ca-certificates/*", ": OK"},
	{"findmnt -n -o OPTIONS /dev/shm; auditctl -l | grep -c opt/nodekiln", "noexec"},
	{"cd /etc; stat -c %a systemd/system/kubelet.service kubernetes/kubelet.conf /var/lib/kubelet/config.yaml", "600\n600\n600"},
}

func TestCustomExample(t *testing.T) {
	disk, dir := buildExample(t), lab.Dir(t, "disks")
	lab.Run("sh", "-ec", `cd "$0"; mkdir data; echo precious >data/file; mke2fs -q -t ext4 -d data third 2G`, dir).Out(t)
	third := lab.Run("cksum", dir+"/third").Out(t)
	f, token := newFleet(t)
	config := lab.Config(token, "web")
	config.Storage.LocalNVMe = true
	vm := lab.NewVM(t, disk, "custom", config, withDisks(t, dir, "first", "third", "second"))
	f.AwaitReady(t, vm.Name)
	lab.AwaitUp(t, vm)

	t.Run("each field is in effect", func(t *testing.T) {
		for _, s := range seen {
			if r := vm.Sh(s.script); r.Code != 0 || !strings.Contains(r.Stdout, s.want) {
				t.Errorf("`%s` did not print %q: %+v", s.script, s.want, r)
			}
		}
		runUnder(t, f, "crun", "under-crun", vm.Name)
		lab.Contains(t, vm.Sh("cat /run/containerd/io.containerd.runtime.v2.task/k8s.io/*/runtime").Out(t), "crun-runtime/crun")
	})
	t.Run("with cis, pods are guarded and outlast a patch", func(t *testing.T) {
		if advertised := f.Advertise(t, vm.Name, vm); advertised.RogueGotThrough() {
			t.Errorf("a pod became the router:\n%s", advertised.Routes)
		}
		server := f.RunPod(t, "server", vm.Name, func(pod *corev1.PodSpec) { pod.Containers[0].Args = []string{"echo"} })
		f.Start(t, lab.NewerRunc, lab.Patched.Altered(t, `printf 1 | gzip >>"$0"`))
		f.Wait().Out(t)
		f.Kubectl("exec", "under-crun", "--", "/workload", "dial", server.Status.PodIP+":7000").Out(t)
	})
	t.Run("storage", func(t *testing.T) {
		const onArray = `for dir in containerd kubelet/pods; do
			lsblk -dno TYPE,SIZE $(df --output=source /var/lib/$dir | tail -n 1); done | xargs`
		comesBack := func(pod, script, want string) {
			vm.Sh(script).Out(t)
			f.Reboot(t, vm)
			f.RunPod(t, pod, vm.Name)
			lab.Contains(t, vm.Sh(onArray+"; cat /var/lib/containerd/mark 2>&1 || true").Out(t), "raid0 4G raid0 4G", want)
		}
		lab.Contains(t, vm.Sh(onArray).Out(t), "raid0 4G raid0 4G")
		comesBack("kept", "echo kept >/var/lib/containerd/mark", "kept")
		comesBack("emptied", "dd if=/dev/zero bs=1M count=8 oflag=direct of=/dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_second", "No such file")
		vm.Sh(`nodekiln-agent reset --yes; test ! -e /var/lib/kubelet/pki; ! grep /dev/md /proc/mounts`).Out(t)
		if now := lab.Run("cksum", dir+"/third").Out(t); now != third {
			t.Error("the third disk has changed")
		}
	})
}
