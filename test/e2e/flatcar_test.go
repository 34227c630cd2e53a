//go:build lab

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestFlatcarLockTrustsOnlyTheVendorsSignature(t *testing.T) {
	f := lab.FlatcarSite(t)
	lock := func(p lab.Project) lab.Result { return lab.Finish(p.Offline("lock", "image.yaml")) }
	p := f.Project(t)
	lab.Contains(t, lock(p).Out(t), "disk for qemu-amd64: none -> "+lab.FlatcarVersion)

	// Another key is held against the disk that is locked already.
	p.Edit(t, func(image *api.Image) { image.Archive.Keyring = lab.NewKey(t).File })
	lab.Refused(t, lock(p), 1, "signature of", "flatcar_production_image.bin.bz2", "archive.keyring")

	tampered := f
	tampered.Site = lab.Dir(t, "site")
	lab.Run("sh", "-ec", `cp -a "$0/." "$1"; echo >>"$1/amd64-usr/current/flatcar_production_image.bin.bz2"`, f.Site, tampered.Site).Out(t)
	other := tampered.Project(t)
	lab.Refused(t, lock(other), 1, "signature of", "distrust that server")
	if _, err := os.Stat(other.Path("image.lock")); err == nil {
		t.Error("a bad signature left a lock")
	}
	// With a good lock, the digest guards the build.
	other.Edit(t, func(image *api.Image) { image.Archive.Keyring = f.Key.File })
	lab.WriteFile(t, other.Path("image.lock"), lab.ReadFile(t, p.Path("image.lock")))
	lab.Refused(t, build(other), 1, "not the pinned", "--update flatcar")
}

func TestFlatcarRunsOurRuntimeInPlaceOfItsOwn(t *testing.T) {
	f := lab.FlatcarSite(t)
	p := f.Project(t)
	lab.Finish(p.Offline("build", "image.yaml", "--out", "out")).Out(t)
	disk := p.Disk()

	device := disk.RootDevice(t)
	lab.Run("e2fsck", "-fn", device).Out(t)
	_, offset, _ := strings.Cut(device, "offset=")
	lab.Run("cmp", "--bytes", offset, f.Disk, disk.File()).Out(t)
	lab.Run("bash", "-c", `cmp <(tail -c 2M "$0") <(tail -c 2M "$1")`, f.Disk, disk.File()).Out(t)
	root := disk.Mount(t)
	lab.Contains(t, lab.Run("sh", "-ec",
		`cd "$0"; test ! -e etc/machine-id; test -z "$(ls usr)"; ls -l etc/extensions; cat etc/flatcar/update.conf`, root).Out(t),
		"containerd-flatcar.raw -> /dev/null", "docker-flatcar.raw -> /dev/null", "REBOOT_STRATEGY=off")
	lab.Contains(t, bill(t, disk), "\nflatcar "+lab.FlatcarVersion, "\nsys-libs/glibc 2.41-r6 ", "\nsys-apps/util-linux 2.41.1 ")

	c := lab.NewCluster(t)
	node := lab.NewFlatcarLike(t, disk, "flatcar")
	node.Configure(t, lab.ContainerConfig(c.Join, ""))
	lab.Contains(t, c.AwaitReady(t, node.Name).Status.NodeInfo.ContainerRuntimeVersion, "2.3.7")
	for _, boot := range []string{"first", "second"} {
		c.RunPod(t, boot, node.Name)
		lab.AwaitUp(t, node)
		lab.Contains(t, node.Sh("/usr/bin/containerd --version; ! touch /usr/x 2>&1; ! systemctl is-active locksmithd").Out(t), "1.7.24",
			"Read-only", "inactive")
		for program := range strings.Lines(node.Sh("for pid in $(pgrep containerd); do readlink /proc/$pid/exe; done").Out(t)) {
			lab.Contains(t, program, "/opt/nodekiln/components/containerd/")
		}
		if boot == "first" {
			node.PowerCycle(t)
		}
	}

	// A boot uses the marker up, and verify notices.
	booted := disk.Changed(t, "touch etc/machine-id")
	lab.Contains(t, lab.Finish(p.Offline("verify", string(booted))).Stdout, "/etc/machine-id exists")
	lab.Run("mdel", "-i", disk.File()+"@@2M", "::/flatcar/first_boot").Out(t)
	lab.Contains(t, lab.Finish(p.Offline("verify", string(disk))).Stdout, "lacks flatcar/first_boot")
}
