//go:build lab

package custom

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/qemu"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// withLayerFields sets the fields that work on a vendor's system too.
func withLayerFields(t *testing.T) func(*api.Image) {
	t.Helper()
	const unit = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=true\n[Install]\nWantedBy=multi-user.target\n"
	runc := lab.ServeFolder(t, lab.Tool("bookworm")) + "/runc"
	return func(image *api.Image) {
		image.Files = append(image.Files, api.File{Path: "/etc/systemd/system/mine.service", Content: unit},
			api.File{Path: "/srv/mine", Folder: true, Owner: "7:8", Mode: "0750"}, api.File{Path: "/srv/link", Link: "mine"})
		image.Units = []api.Unit{
			{Name: "mine", Enable: true},
			{Name: "containerd", DropIns: map[string]string{"mine": "[Service]\nEnvironment=MINE=1\n"}},
		}
		image.Kernel.Modules, image.Sysctls = []string{"ip_vs"}, api.Sysctls{"net.ipv4.vs.conntrack": "1"}
		image.Runtimes = map[string]api.Runtime{"other": {Component: api.Component{Version: "1.1.5", URL: runc}}}
	}
}

// checkLayerFields checks the files, the units and the runtime. The kernel's settings are left to the caller.
func checkLayerFields(t *testing.T, f *lab.Fleet, node lab.Node, name, image string) {
	t.Helper()
	f.ApplyYAML(t, "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: other}, handler: other}").Out(t)
	f.RunPod(t, "first", name, func(pod *corev1.PodSpec) {
		pod.RuntimeClassName = new("other")
		if image != "" {
			pod.Containers[0].Image = image
		}
	})
	lab.AwaitOutput(t, node, "echo is=$(systemctl is-active mine)", "is=active")
	lab.Contains(t, node.Sh(`stat -L -c '%u:%g %a' /srv/link
		grep -z MINE /proc/$(systemctl show --value -p MainPID containerd)/environ
		cat /run/containerd/io.containerd.runtime.v2.task/k8s.io/*/runtime`).Out(t), "7:8 750", "MINE=1", "other-runtime/other")
}

func TestCustomStockImageWithADataDisk(t *testing.T) {
	f, token := newFleet(t)
	s := lab.NewStock(t, withLayerFields(t))
	config := lab.Config(token, "web")
	config.Containerd, config.Storage.Device = s.Config(token).Containerd, "/dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_data"
	vm := lab.NewVM(t, lab.VendorImage(t), "stock", config, withDisks(t, lab.Dir(t, "disks"), "spare", "data"), func(m *qemu.Machine) {
		m.Seed["user-data"] = lab.UserData(t, s.Project, config, append(s.Flags, "--ssh-key", m.Dir+"/key.pub")...)
	})
	checkLayerFields(t, f, vm, vm.Name, s.Image)
	lab.Contains(t, vm.Sh(`grep -H . /proc/sys/net/ipv4/vs/conntrack
		echo on=$(lsblk -dno SERIAL $(df --output=source /var/lib/containerd | tail -n 1))
		echo "spare=[$(wipefs /dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_spare)]"`).Out(t), "conntrack:1", "on=data", "spare=[]")
}

func TestCustomFlatcar(t *testing.T) {
	f, token := newFleet(t)
	ca := lab.ReadFile(t, lab.Tool("signing/certificate.pem"))
	p := lab.FlatcarSite(t).Project(t, withLayerFields(t), func(image *api.Image) { image.TrustedCAs = []string{ca} })
	lab.Finish(p.Offline("build", "image.yaml", "--out", "out")).Out(t)
	node := lab.NewFlatcarLike(t, p.Disk(), "flatcar")
	node.Configure(t, lab.ContainerConfig(token, "web"))
	checkLayerFields(t, f, node, node.Name, "")
	lab.WriteFile(t, node.Path("/root/ca.pem"), ca)
	// A container has no kernel of its own, so only the files for it are seen.
	lab.Contains(t, node.Sh(`openssl verify -no-CAfile -no-CAstore -CApath /etc/ssl/certs /root/ca.pem
		cat /etc/modules-load.d/*.conf /etc/sysctl.d/*.conf`).Out(t), ": OK", "ip_vs", "vs.conntrack")
}
