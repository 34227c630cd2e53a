//go:build lab

package join

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func onFlatcar(image *api.Image) {
	image.Distro, image.Release, image.Packages = "flatcar", "stable", nil
}

func TestIgnitionJoinsABuiltDisk(t *testing.T) {
	const (
		key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOU5+Wwx/96Lk3wwh3Lj3SOUTi6Csqw7BnpZf1/v7Bx1 admin"
		own = `{"ignition": {"version": "3.0.0"}, "storage": {"files": [{"path": "/etc/mine", "contents": {"source": "data:,mine"}}]}}`
	)
	c, p := lab.NewCluster(t), lab.FlatcarSite(t).Project(t)
	lab.Finish(p.Offline("build", "image.yaml", "--out", "out")).Out(t)
	config := lab.UserData(t, p, lab.ContainerConfig(c.Join, ""), "--format", "ignition",
		"--merge", lab.WriteFile(t, p.Path("own"), own), "--ssh-key", lab.WriteFile(t, p.Path("key"), key))
	node := lab.NewFlatcarLike(t, p.Disk(), "ignited", func(n *lab.Container) { n.Ignite(t, config).Out(t) })
	lab.Contains(t, c.AwaitReady(t, node.Name).Status.NodeInfo.ContainerRuntimeVersion, "2.3.7")
	c.RunPod(t, "first", node.Name)
	lab.Contains(t, node.Sh("cat /etc/mine /home/core/.ssh/authorized_keys.d/*; stat -c '%a %n' /etc/nodekiln /etc/nodekiln/*").Out(t),
		"mine", key, "700 /etc/nodekiln\n", "600 /etc/nodekiln/node.yaml")
}

func TestStockImageJoinsByIgnition(t *testing.T) {
	c, s := lab.NewCluster(t), lab.NewStock(t, onFlatcar)
	config := lab.UserData(t, s.Project, s.Config(c.Join), s.Flags...)
	node := lab.NewFlatcarLike(t, "", "stock", func(n *lab.Container) {
		if r := n.Ignite(t, strings.Replace(config, "/bin/nodekiln-agent", "/bin/workload", 1)); r.Code == 0 ||
			!strings.Contains(r.Stdout, "hash verification failed") {
			t.Errorf("with another program at the agent's URL: %+v", r)
		}
		n.Ignite(t, config).Out(t)
		// On a first boot systemd enables what Ignition has listed as a preset.
		lab.Must(t, os.Remove(n.Path("/etc/machine-id")))
	})
	// The bundled containerd is running by now, and ours must replace it.
	lab.Contains(t, c.AwaitReady(t, node.Name).Status.NodeInfo.ContainerRuntimeVersion, "2.3.7")
	c.RunPod(t, "first", node.Name, func(pod *corev1.PodSpec) { pod.Containers[0].Image = s.Image })
	node.PowerCycle(t)
	lab.AwaitUp(t, node)
	lab.Contains(t, node.Sh("ctr version; readlink /etc/extensions/docker-flatcar.raw; ! systemctl is-active locksmithd").Out(t),
		"Server:\n  Version:  2.3.7", "/dev/null")
}

func TestPackerBakesARunningMachine(t *testing.T) {
	for name, c := range map[string]struct {
		boot    func(*testing.T) *lab.Container
		edit    func(*api.Image)
		checked string
	}{
		"debian": {
			func(t *testing.T) *lab.Container { return lab.NewContainer(t, lab.VendorImage(t), "debian") },
			func(*api.Image) {}, "test -e /etc/machine-id; test ! -s /etc/machine-id",
		},
		"flatcar": {
			func(t *testing.T) *lab.Container { return lab.NewFlatcarLike(t, "", "flatcar") },
			onFlatcar, "test ! -e /etc/machine-id; test -e /boot/flatcar/first_boot",
		},
	} {
		t.Run(name, func(t *testing.T) {
			p, node := lab.NewProject(t, c.edit), c.boot(t)
			lab.Run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", p.Path("key")).Out(t)
			lab.WriteFile(t, node.Path("/home/builder/.ssh/authorized_keys"), lab.ReadFile(t, p.Path("key.pub")))
			node.Sh(`useradd --password '*' --shell /bin/bash builder; chown -R builder /home/builder
				echo 'builder ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/builder
				ssh-keygen -A; mkdir -p /run/sshd; systemd-run /usr/sbin/sshd -D -o UsePAM=no`).Out(t)
			packer := lab.Command("packer", "build", "-color=false", "-var", "spec="+p.Path("image.yaml"), "-var",
				"bin_dir="+lab.Programs(), "-var", "host="+node.Address,
				"-var", "username=builder", "-var", "private_key_file="+p.Path("key"), lab.Repository(t, "packer/ssh"))
			packer.Dir, packer.Env = string(p), append(os.Environ(), "CHECKPOINT_DISABLE=1", "HOME="+string(p))
			lab.Contains(t, lab.Finish(packer).Out(t), "ok  identity", "ok  secrets")
			node.Sh(c.checked + "; test ! -e /home/builder/.ssh/authorized_keys; test ! -e /opt/nodekiln-bake; " +
				"test ! -e /etc/ssh/ssh_host_ed25519_key").Out(t)

			cluster := lab.NewCluster(t)
			node.PowerCycle(t)
			node.Configure(t, lab.ContainerConfig(cluster.Join, ""))
			lab.Contains(t, cluster.AwaitReady(t, node.Name).Status.NodeInfo.ContainerRuntimeVersion, "2.3.7")
			cluster.RunPod(t, "first", node.Name)
		})
	}
}
