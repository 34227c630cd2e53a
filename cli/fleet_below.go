package cli

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

type minimumVersion struct {
	name    api.ComponentName
	version string
}

func parseMinimums(flags []string) (floors []minimumVersion, packages []packageFloor, err error) {
	for _, flag := range flags {
		name, text, _ := strings.Cut(strings.TrimSpace(flag), "=")
		component, ok := api.ComponentName(name), false
		if slices.Contains(flagComponents, component) || component.IsRuntime() {
			text = api.FullVersion(component, text)
			full := versions.Number(text)
			floors, ok = append(floors, minimumVersion{component, text}), full != "" &&
				strings.HasPrefix(strings.TrimPrefix(text, "v"), full)
		} else {
			var floor packageFloor
			if floor, ok, err = parsePackageFloor(name, text); err != nil {
				return nil, nil, err
			}
			packages = append(packages, floor)
		}
		if !ok {
			return nil, nil, exit.Refuse("--below %q is not NAME=VERSION; "+
				"name a component, a package or the kernel, and a full version, as in runc=1.4.1 or openssl=3.5.1-1+deb13u1", flag)
		}
	}
	return floors, packages, nil
}

// checkRuntimes refuses a runtime that no node has, since a mistyped name would find the whole fleet safe.
func (f *fleet) checkRuntimes(floors []minimumVersion) error {
	for _, floor := range floors {
		hasIt := func(n fleetNode) bool { return n.Running[floor.name].SHA256 != "" }
		if !slices.Contains(api.SetComponents, floor.name) && !slices.ContainsFunc(f.Nodes, hasIt) {
			return exit.Refuse("no node reports %s; correct the name in --below", floor.name)
		}
	}
	return nil
}

// keepBelow drops the nodes that are known to have every version. Of those that only may lack one, it says why.
func (f *fleet) keepBelow(floors []minimumVersion) {
	exposed := []fleetNode{}
	for _, n := range f.Nodes {
		doubt := cmp.Or(n.Unverified, n.packageDoubt)
		if slices.ContainsFunc(floors, func(f minimumVersion) bool { return f.name == api.CNI }) {
			doubt = cmp.Or(doubt, n.unverifiedPlugins)
		}
		switch {
		case n.Gone:
		case doubt != "":
			n.Warnings = append(n.Warnings, "it counts as below, since "+doubt)
			exposed = append(exposed, n)
		case n.isPackageBelow || slices.ContainsFunc(floors, n.below):
			exposed = append(exposed, n)
		}
	}
	f.Nodes, f.Summary.Below = exposed, new(len(exposed))
}

// below counts a version that is not known, and the shim or runc of a pod that a patch has not reached.
func (n fleetNode) below(f minimumVersion) bool {
	switch old := n.OldShims; {
	case !slices.Contains(api.SetComponents, f.name) && n.Running != nil && n.Running[f.name].SHA256 == "":
		return false // its image has none
	case versions.IsOlder(n.Running[f.name].Version, f.version):
		return true
	case old != nil && f.name == api.Containerd:
		return versions.IsOlder(old.Oldest, f.version)
	case old != nil && f.name.IsRuntime():
		return slices.Contains(old.Runtimes, f.name)
	case old != nil && f.name == api.Runc:
		return old.Runc != "" && versions.IsOlder(old.Runc, f.version)
	}
	return false
}
