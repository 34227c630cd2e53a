package main

import (
	"fmt"
	"syscall"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// packagePatch counts all that the archive sends while a fleet takes a fix of OpenSSL, and then goes back.
func packagePatch(b *bench) {
	c, archive := lab.NewCluster(b), lab.NewArchive(b)
	c.AddControlPlaneNode(b, "cp")
	c.InstallController(b)
	f := lab.NewFleet(b, c, lab.Patched)
	for _, node := range f.Nodes {
		archive.Use(b, node)
	}
	archive.AddFix(b, "+lab1", "", lab.OpenSSL...)
	lock := archive.Update(b, "openssl")
	archive.Served.Store(0)
	f.Rollout("start", "--lock", lock, "--key", f.Mirror.Key()).Out(b)
	f.Rollout("status", "--for", "patched", "--timeout", "10m").Out(b)
	// Each node reads the list when it stages, and again when it switches.
	lists := 2 * len(c.Kubectl("get", "--raw", "/apis/nodekiln.dev/v1/kilnpackagesets").Out(b))
	f.Undo(b)

	var disk syscall.Stat_t
	lab.Must(b, syscall.Stat(lab.Example(b).Disk().File(), &disk))
	fetched, written := float64(archive.Served.Load())/float64(len(f.Nodes))+float64(lists), float64(disk.Blocks*512)
	b.record("package_patch_bytes_ratio", fetched/written, fmt.Sprintf("%.1f MB against %.0f MB for a new disk", fetched/mb, written/mb))
}
