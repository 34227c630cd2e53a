//go:build lab

package upstream

import (
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// TestUpstream builds from the vendors' own sites, with the official components and sandbox image.
func TestUpstream(t *testing.T) {
	for _, system := range [][2]string{
		{"ubuntu", "20.04"}, {"ubuntu", "22.04"}, {"ubuntu", "24.04"}, {"flatcar", "stable"}, {"flatcar", "lts"},
	} {
		distro, release := system[0], system[1]
		t.Run(distro+"-"+release, func(t *testing.T) {
			p := lab.NewProject(t, func(image *api.Image) {
				image.Distro, image.Release, image.Packages, image.SandboxImage = api.Distro(distro), release, nil, ""
				image.Platforms = []api.Platform{api.QEMU, api.AWS, api.Azure}
				image.Components = map[api.ComponentName]api.Component{
					api.Containerd: {Version: "2.3.7"}, api.Runc: {Version: "1.4.1"}, api.CNI: {Version: "1.9.1"},
					api.Kubelet: {Version: "1.34.3"},
				}
				if distro == "ubuntu" {
					image.Archive.Keyring = "parts/ubuntu/ubuntu-archive-keyring.gpg"
				}
			}).OwnCache(t)
			p.Build(t)
			for _, target := range []string{"aws-amd64", "azure-amd64"} {
				lab.Contains(t, lab.Finish(p.Offline("boot", "out/"+target)).Out(t), "started a pod sandbox")
			}

			c := lab.NewCluster(t)
			vm := lab.NewVM(t, p.Disk(), distro, lab.Config(c.Join, ""))
			first := c.AwaitReady(t, vm.Name).Status.NodeInfo
			c.RunPod(t, "first", vm.Name)
			if result := c.Advertise(t, vm.Name, vm); result.RogueGotThrough() {
				t.Errorf("the node believed its pod:\n%s", result.Routes)
			}
			second := c.Reboot(t, vm).Status.NodeInfo
			lab.Contains(t, first.ContainerRuntimeVersion, "2.3.7")
			lab.Contains(t, second.ContainerRuntimeVersion, "2.3.7")
			lab.Contains(t, vm.Sh("stat -fc %T /sys/fs/cgroup; readlink /proc/$(systemctl show --value -p MainPID containerd)/exe").Out(t),
				"cgroup2fs", "/opt/nodekiln/components/")
		})
	}
}
