//go:build lab

package image

import (
	"fmt"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/test/awkward"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// describeLayers prints all that a container could see of each folder in its arguments, but for the times of folders and whiteouts.
const describeLayers = `
import hashlib, os, stat, sys
for top in sys.argv[1:]:
    for folder, folders, files in os.walk(top):
        for name in folders + files:
            path = os.path.join(folder, name)
            s = os.lstat(path)
            what = [path[len(top):], oct(s.st_mode), s.st_uid, s.st_gid, s.st_rdev]
            what += [(key, os.getxattr(path, key, follow_symlinks=False)) for key in sorted(os.listxattr(path, follow_symlinks=False))]
            if stat.S_ISREG(s.st_mode):
                what += [s.st_nlink, s.st_mtime_ns, hashlib.sha256(open(path, "rb").read()).hexdigest()]
            if stat.S_ISLNK(s.st_mode):
                what += [os.readlink(path), s.st_mtime_ns]
            print(ascii(what))
`

func TestTheBuildUnpacksImagesAsContainerdDoes(t *testing.T) {
	const (
		name      = "registry.example/awkward:1"
		snapshots = "/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots/*/fs"
	)
	c, p := lab.NewCluster(t), lab.NewProject(t, func(image *api.Image) { image.Images = append(image.Images, "awkward.tar") })
	lab.Must(t, awkward.Save(p.Path("awkward.tar"), name, awkward.Layers()))
	disk := p.Build(t)
	lab.Run("e2fsck", "-fn", disk.RootDevice(t)).Out(t)

	boot := func(hostname string, prepare func(*lab.Container)) (node *lab.Container, described string) {
		node = lab.NewContainer(t, disk, hostname)
		lab.WriteFile(t, node.Path("/root/describe.py"), describeLayers)
		prepare(node)
		node.Configure(t, lab.ContainerConfig(c.Join, ""))
		c.AwaitReady(t, hostname)
		return node, node.Sh("python3 /root/describe.py " + snapshots + " | sort; ctr -n k8s.io image ls | awk '{print $1, $3}'").Out(t)
	}
	// A container node has containerd's folder on another file system than its root, so containerd unpacks for itself.
	apart, want := boot("apart", func(*lab.Container) {})
	together, got := boot("together", func(node *lab.Container) {
		// From the disk itself, since the node's own overlay would hide the whiteouts.
		lab.Run("cp", "-a", disk.Mount(t)+store.UnpackedDir, node.Live("/var/lib/containerd/ahead")).Out(t)
		node.Sh(fmt.Sprintf("rm -rf %s; ln -s /var/lib/containerd/ahead %[1]s; ls %[1]s/*/bin/su", store.UnpackedDir)).Out(t)
	})
	if got != want {
		t.Errorf("containerd's own layers and the build's differ:\n%s",
			lab.Run("diff", lab.WriteFile(t, p.Path("want"), want), lab.WriteFile(t, p.Path("got"), got)).Stdout)
	}
	lab.Contains(t, got, "trusted.overlay.opaque", "security.capability", name+" sha256:")
	together.Sh("! ls /var/lib/containerd/ahead/*/bin/su").Out(t)
	c.RunPod(t, "first", together.Name)

	for _, node := range []*lab.Container{apart, together} {
		lab.Eventually(t, "the rest of the import", func() error { return node.Sh("test ! -e " + store.UnpackedDir).Err() })
		node.Sh("ctr -n k8s.io image export /dev/null " + name).Out(t)
		node.Sh("! ctr -n k8s.io image check | grep -v -e REF -e ' complete .*true'").Out(t)
	}
}

func TestAnImageKeepsWhatTheBuildWouldDoAhead(t *testing.T) {
	const look = `cd "$0"; readlink etc/systemd/system/nodekiln-early.service || echo unit; ls etc/.updated opt/cni/bin/* || true`
	usual := lab.Run("sh", "-c", look, lab.Example(t).Disk().Mount(t)).Stdout
	lab.Contains(t, usual, "unit\n", "etc/.updated", "opt/cni/bin/bridge")

	own := lab.NewProject(t, func(image *api.Image) {
		image.Units = []api.Unit{{Name: "nodekiln-early.service", Mask: true}}
		image.Files = append(image.Files, api.File{Path: "/opt/cni/bin/own", Content: "#!/bin/sh\n"},
			api.File{Path: "/etc/ld.so.conf.d/own.conf", Content: "/opt/own\n"})
	}).Build(t)
	if got := lab.Run("sh", "-c", look, own.Mount(t)).Stdout; got != "/dev/null\nopt/cni/bin/own\n" {
		t.Errorf("the disk has:\n%s", got)
	}
}
