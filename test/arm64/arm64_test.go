//go:build lab

package arm64

import (
	"os"
	"os/exec"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/oci"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestCrossBuiltDiskBootsAndJoins(t *testing.T) {
	forArm := func(image *api.Image) {
		image.Archs, image.SandboxImage, image.Images = []api.Arch{api.ARM64}, "pause.tar", []string{"workload.tar"}
		image.Components = map[api.ComponentName]api.Component{
			api.Containerd: {Version: "1.7.24", URL: "parts/{arch}/containerd.tar.gz"},
			api.Runc:       {Version: "1.1.15", URL: "parts/{arch}/runc"},
			api.CNI:        {Version: "1.1.1", URL: "parts/{arch}/cni.tgz"},
			api.Kubelet:    {Version: "1.34.3", URL: "parts/{arch}/kubelet"},
		}
	}
	build := func(t *testing.T, p lab.Project, on func(...string) *exec.Cmd) {
		t.Helper()
		programs := lab.Repository(t, "out/lab/arm64")
		lab.Must(t, oci.Pack(p.Path("pause.tar"), lab.PauseImage, programs+"/workload", "arm64"))
		lab.Must(t, oci.Pack(p.Path("workload.tar"), lab.WorkloadImage, programs+"/workload", "arm64"))
		lab.Run("install", programs+"/nodekiln-agent", p.Path("agent")).Out(t)
		lab.Refused(t, lab.Finish(on("build", "image.yaml", "--out", "out")), 2, "is built for X86_64, not arm64")
		cmd := on("build", "image.yaml", "--out", "out", "--agent", "agent")
		cmd.Stderr = os.Stderr
		lab.Finish(cmd).Out(t)
		lab.Contains(t, lab.Finish(p.Offline("verify", "out/qemu-arm64")).Out(t), "BOOTAA64.EFI")
	}

	t.Run("the stand-in for Flatcar builds", func(t *testing.T) {
		p := lab.FlatcarSite(t).Project(t, forArm)
		build(t, p, p.Offline)
	})
	p := lab.NewProject(t, forArm)
	build(t, p, p.Online)
	lab.Contains(t, lab.Finish(p.Offline("boot", "out/qemu-arm64")).Out(t), "started a pod sandbox")

	c := lab.NewCluster(t)
	vm := lab.NewVM(t, p.DiskFor("qemu-arm64"), "arm", lab.Config(c.Join, ""))
	if arch := c.AwaitReady(t, vm.Name).Status.NodeInfo.Architecture; arch != "arm64" {
		t.Errorf("the node is %s", arch)
	}
	c.RunPod(t, "on-arm", vm.Name)
}
