// Package pkgset makes the package sets of a lock, and reads sets and inventories from a cluster.
package pkgset

import (
	"maps"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// OfLock returns a set for each architecture. It holds the packages of all platforms, of which a node takes those that it has.
func OfLock(lock *api.Lock) (sets []*api.PackageSet, err error) {
	if lock.Distro == api.Flatcar {
		return nil, exit.Refuse("Flatcar has no packages; %s. Pin its components by their own flags", api.FlatcarHasNoPackages)
	}
	for _, arch := range []api.Arch{api.AMD64, api.ARM64} {
		byName := map[string]api.Package{}
		for _, base := range lock.Bases {
			if base.Arch != arch {
				continue
			}
			for _, p := range base.Packages {
				if other, twice := byName[p.Name]; twice && other.SHA256 != p.SHA256 {
					return nil, exit.Refuse("its platforms have %s %s and %s; run `nodekiln lock --update %[1]s`", p.Name, other.Version,
						p.Version)
				}
				byName[p.Name] = p
			}
		}
		if len(byName) > 0 {
			sets = append(sets, newSet(lock, arch, byName))
		}
	}
	return sets, nil
}

func newSet(lock *api.Lock, arch api.Arch, byName map[string]api.Package) *api.PackageSet {
	set := &api.PackageSet{Distro: lock.Distro, Release: lock.Release, Arch: arch}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		set.Packages = append(set.Packages, byName[name])
		isNamed := func(entry string) bool { return entry == name || strings.HasPrefix(entry, name+"=") }
		if slices.ContainsFunc(lock.Packages, isNamed) || byName[name].Archive == api.LocalArchive {
			set.Named = append(set.Named, name)
		}
	}
	for _, r := range lock.Repositories {
		// A folder on this machine is out of the nodes' reach.
		if url := strings.ReplaceAll(r.URL, "{arch}", string(arch)); strings.HasPrefix(url, "http") && !slices.Contains(set.Archives, url) {
			set.Archives = append(set.Archives, url)
		}
	}
	return set
}
