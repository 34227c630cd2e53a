package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

// PackagesChange is the name of a Change that is one of the operating system's packages.
const PackagesChange api.ComponentName = "packages"

func isPackages(c Change) bool { return c.Component == PackagesChange }

// PackagesFor returns the pin for nodes of an image, or nil.
func (t Target) PackagesFor(image api.BootImage) *api.PackagePin {
	for i := range t.Packages {
		if t.Packages[i].Fits(image) {
			return &t.Packages[i]
		}
	}
	return nil
}

// packagesID names the set that a node should have taken, if any.
func (t Target) packagesID(report *api.KilnNodeStatus) string {
	if pin := t.PackagesFor(report.Image); pin != nil {
		return pin.SHA256
	}
	return ""
}

func packageChange(report *api.KilnNodeStatus, t Target) (c Change, differs bool) {
	have, want := &report.Packages, t.packagesID(report)
	switch {
	case have.Pin != want:
		return Change{PackagesChange, fmt.Sprintf("%.12s", cmp.Or(have.Pin, "none")), fmt.Sprintf("%.12s", cmp.Or(want, "none"))}, true
	case want != "" && (have.Behind > 0 || t.allowDowngrade && have.Ahead > 0):
		return Change{PackagesChange, "changed on the node", fmt.Sprintf("%.12s", want)}, true
	}
	return Change{}, false
}

func canPatchPackages(report *api.KilnNodeStatus) bool {
	return slices.Contains(report.Capabilities, api.CanPatchPackages)
}

// packagesRefusal says why a node cannot take a change of its packages.
func packagesRefusal(report *api.KilnNodeStatus, changed []Change) error {
	if slices.ContainsFunc(changed, isPackages) && !canPatchPackages(report) && !slices.ContainsFunc(changed, isAgent) {
		return errors.New("its agent cannot take spec.packages; pin a later agent")
	}
	return nil
}

// mayRebootForPackages reports whether a node's switch takes a reboot. Only an agent that has staged the packages can say that it does not.
func (p *planner) mayRebootForPackages(m *member) bool {
	return slices.ContainsFunc(m.Changes, isPackages) && (m.progress(p.id).Cost == api.CostReboot || !canPatchPackages(&m.Record.Status))
}

// packagesStep returns what the packages take on a node, as far as that is known.
func (p *planner) packagesStep(m *member) versions.Step {
	switch {
	case p.mayRebootForPackages(m):
		return versions.Drain
	case m.progress(p.id).Cost == api.CostNothing:
		return versions.Switch
	}
	return versions.Restart
}

// unverifiedPackages says why a node with nothing left to install is not known to run the pinned packages.
func unverifiedPackages(report *api.KilnNodeStatus, t Target) string {
	status, image := &report.Packages, report.Image
	switch {
	case t.Packages == nil || report.Set == "":
		return ""
	case image.Distro == api.Flatcar:
		return "spec.packages cannot cover Flatcar; give it a pool of its own, " + api.FlatcarHasNoPackages
	case t.PackagesFor(image) == nil:
		return fmt.Sprintf("spec.packages has no pin for %s %s %s; start a rollout with a lock for that", image.Distro, image.Release,
			image.Arch)
	case status.Inventory == "":
		return "its agent cannot tell what is installed; run `dpkg --audit` there"
	case status.KernelUnpinned:
		return "spec.packages has no kernel for it, and it runs " + report.Kernel + "; name its kernel's package in the Image"
	case len(status.Stale) > 0:
		return fmt.Sprintf("%s still runs a replaced file of %s; restart that, or run `nodekiln rollout reboot --every-node`",
			cmp.Or(strings.Join(status.StaleUnits, ", "), "a process"), firstFew(status.Stale, ", "))
	}
	return ""
}
