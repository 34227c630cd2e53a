package lab

import (
	"os"
	"time"

	"github.com/nodekiln/nodekiln/api"
)

// Released is a fleet that the last release has built, admitted and booted.
type Released struct {
	*Fleet

	// Project holds the lock and the disk that the release wrote.
	Project Project

	controller *Controller
}

// NewReleased uses none of today's programs but `token create`. Its nodes run the Unpatched containerd.
func NewReleased(t T, c *Cluster) Released {
	t.Helper()
	c.installController(t, Tool("released/nodekiln"))
	r := Released{Project: NewProject(t), controller: c.runController(t, Tool("released/nodekiln-controller"))}
	mirror := NewMirror(t)
	mirror.prepare(t, r.Project, Unpatched)
	// An edit writes the defaults out, and the release does not know this one.
	r.Project.Edit(t, func(image *api.Image) { image.Hardening = "" })
	Must(t, os.Symlink(Tool("released/nodekiln"), r.Project.Path("nodekiln")))
	disk := r.Project.Build(t)
	Must(t, os.Remove(r.Project.Path("nodekiln")))
	r.Fleet = newFleet(t, c, mirror, disk)
	return r
}

// UpgradeController applies today's manifests, and runs today's controller in place of the release's.
func (r Released) UpgradeController(t T) {
	t.Helper()
	r.Close() // a new CRD ends every watch of its kind
	r.controller.Stop()
	r.InstallController(t)
	r.Kubectl("delete", "lease", "-n", "nodekiln-system", "nodekiln-controller").Out(t)
	r.RunController(t)
	time.Sleep(10 * time.Second) // the API server gives the old watches five
	r.Ledger = r.watchSlots(t)
}
