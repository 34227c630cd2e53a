package cli

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/pkgset"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/deb"
	"github.com/nodekiln/nodekiln/internal/inventory"
)

// kernelName stands for the kernel that runs, whatever its package is called.
const kernelName = "kernel"

var (
	packageName = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]+$`)
	// kernelFlavour ends a release, as `uname -r` prints it. No package's version ends so.
	kernelFlavour = regexp.MustCompile(`-[a-z][a-z0-9]*$`)
)

// packageFloor is the least version of a package, of all that are built from one source, or of the kernel.
type packageFloor struct{ name, version string }

func parsePackageFloor(name, version string) (floor packageFloor, ok bool, err error) {
	if name == "linux" {
		name = kernelName
	}
	if name == kernelName && kernelFlavour.MatchString(version) {
		return floor, false, exit.Refuse("--below kernel=%s names a release; "+
			"give the package's version from the advisory, as in kernel=6.12.57-1", version)
	}
	return packageFloor{name, version}, packageName.MatchString(name) && deb.IsVersion(version), nil
}

// versions returns those that the floor is about, by the names of their packages.
func (f packageFloor) versions(inv *inventory.Inventory) map[string]string {
	found := map[string]string{}
	if running, known := inv.RunningKernel(); f.name == kernelName && known {
		found[running.Name] = running.SourceVersion
	}
	for _, p := range inv.InUse() {
		if p.Source == f.name {
			found[p.Name] = p.SourceVersion
		} else if p.Name == f.name {
			found[p.Name] = p.Version
		}
	}
	return found
}

// judgePackages notes on each node whether it is below one of the floors, or cannot tell.
func (f *fleet) judgePackages(ctx context.Context, known *pkgset.Cluster, floors []packageFloor) error {
	for _, floor := range floors {
		alike, canTell, isKnown := map[*inventory.Inventory]map[string]string{}, false, floor.name == kernelName
		for i := range f.Nodes {
			n := &f.Nodes[i]
			inv, err := known.Inventory(ctx, n.packages)
			if err != nil {
				return err
			} else if inv == nil || inv.Packages == nil {
				n.packageDoubt = "it cannot tell which packages it has"
				continue
			}
			if alike[inv] == nil {
				alike[inv] = floor.versions(inv)
			}
			canTell, isKnown = true, isKnown || len(alike[inv]) > 0
			if err := n.judgePackage(floor, alike[inv]); err != nil {
				return err
			}
		}
		// A mistyped name would find the whole fleet safe.
		if !isKnown && (canTell || len(f.Nodes) == 0) {
			return exit.Refuse("no node has a package or a component %s; correct the name in --below", floor.name)
		}
	}
	return nil
}

func (n *fleetNode) judgePackage(floor packageFloor, installed map[string]string) error {
	if floor.name == kernelName && len(installed) == 0 {
		n.packageDoubt = "no package holds the kernel that it runs"
	}
	for name, version := range installed {
		if epoch, _, has := strings.Cut(version, ":"); has && !strings.Contains(floor.version, ":") {
			return exit.Refuse("%s has the version %s, which is above any that lacks the %s: in front; write that in --below too",
				floor.name, printable(version), printable(epoch))
		}
		stale := n.packages.Stale
		if deb.Compare(version, floor.version) < 0 {
			n.isPackageBelow = true
		} else if floor.name != kernelName && (slices.Contains(stale, name) || slices.Contains(stale, api.UnknownPackage)) {
			n.packageDoubt = strings.Join(n.packages.StaleUnits, ", ") + " still runs a replaced file of " + strings.Join(stale, ", ")
		}
	}
	return nil
}
