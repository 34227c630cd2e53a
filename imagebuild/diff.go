package imagebuild

import (
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/lock"
	"github.com/nodekiln/nodekiln/imagebuild/internal/output"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// Difference lists what changed, and whether a running node must be drained to get all of it.
type Difference struct {
	Changes []change `json:"changes"`
	Drain   bool     `json:"drain"`
}

type change struct {
	lock.Change

	Takes versions.Step `json:"takes"`
}

// Diff compares two locks, or two builds, each named by its folder or its manifest.
func Diff(old, next string) (Difference, error) {
	from, errFrom := readSide(old)
	if errFrom != nil {
		return Difference{}, errFrom
	}
	to, errTo := readSide(next)
	if errTo != nil {
		return Difference{}, errTo
	}
	if (from.disk == "") != (to.disk == "") {
		return Difference{}, exit.Refuse("one of %s and %s is a lock and the other a build; name two of a kind", old, next)
	}
	changes := lock.Compare(from.pins, to.pins)
	explainsBase := slices.ContainsFunc(changes, lock.Change.OfBase)
	all := map[string]string{}
	maps.Copy(all, from.settings)
	maps.Copy(all, to.settings)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if from.settings[name] != to.settings[name] {
			changes = append(changes, lock.Change{Input: name, From: from.settings[name], To: to.settings[name]})
		}
	}
	// The base's key also covers the recipe and the host's tools.
	if from.base != to.base && !explainsBase {
		changes = append(changes, lock.Change{Input: "base", From: from.base, To: to.base})
	}
	if len(changes) == 0 && from.disk != to.disk {
		changes = append(changes, lock.Change{Input: "disk", From: "sha256:" + from.disk, To: "sha256:" + to.disk})
	}
	d := Difference{Changes: []change{}}
	for _, c := range changes {
		name, takes := api.ComponentName(c.Input), versions.Replace
		if pin, ok := to.pins.Components[name]; ok && !name.IsProvider() && from.pins.Components[name].SHA256 != nil {
			takes = versions.StepFor(name, from.pins.Components[name].Version, pin.Version)
		}
		d.Changes = append(d.Changes, change{c, takes})
		d.Drain = d.Drain || takes == versions.Drain || takes == versions.Replace
	}
	return d, nil
}

// side is a lock, or a build in the form of one, with its disk's digest and its base's key.
type side struct {
	pins       *api.Lock
	disk, base string
	// settings holds, by name, what a build has beyond any lock.
	settings map[string]string
}

func readSide(from string) (side, error) {
	if filepath.Base(from) == output.ManifestFile {
		from = filepath.Dir(from)
	}
	if info, err := os.Stat(from); err != nil || !info.IsDir() {
		pins, _, err := spec.Load[*api.Lock](from)
		return side{pins: pins}, err
	}
	m, err := output.ReadManifest(from)
	if err != nil {
		return side{}, err
	}
	arch := m.Image.Arch
	pins := &api.Lock{
		Distro: m.Image.Distro, Release: m.Image.Release, Components: map[api.ComponentName]api.Component{},
		Bases:  []api.Base{{Platform: m.Platform, Arch: arch, Packages: m.Packages, Disk: m.VendorDisk}},
		Kernel: m.System.Kernel.Package, Hardening: m.System.Hardening, Hooks: m.System.Hooks,
	}
	for name, pin := range m.Pinned() {
		pins.Components[name] = api.Component{Version: pin.Version, SHA256: api.Digests{arch: pin.SHA256}}
	}
	for _, image := range m.Images {
		pins.Images = append(pins.Images, api.LockedImage{Source: strings.Join(image.Names, " "), SHA256: api.Digests{arch: image.SHA256}})
	}
	settings := m.System.Settings()
	for name, content := range m.Files {
		switch digest, isFile := strings.CutPrefix(content, "sha256:"); {
		case isDerived(m, name):
		case isFile:
			pins.Files = append(pins.Files, api.LockedFile{Source: name, SHA256: digest})
		default:
			settings["link "+name] = strings.TrimPrefix(content, "-> ")
		}
	}
	return side{pins, m.Disk.SHA256, m.Base, settings}, nil
}

// isDerived reports whether a file follows from the components and the images.
func isDerived(m output.Manifest, name string) bool {
	plugin := path.Join(store.ComponentDir(api.CNI, m.Components[api.CNI].SHA256), path.Base(name))
	return strings.HasPrefix(name, store.Dir+"/") || path.Dir(name) == store.UnpackedDir ||
		path.Dir(name) == runtimeconfig.PluginDir && m.Files[name] == m.Files[plugin]
}
