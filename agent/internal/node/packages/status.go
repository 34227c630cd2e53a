package packages

import (
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/node/mapped"
	"github.com/nodekiln/nodekiln/agent/internal/system/dpkg"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/deb"
	"github.com/nodekiln/nodekiln/internal/inventory"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// The CRD's bounds.
const maxStale, maxStaleUnits = 64, 8

// staleInterval is how often a node that has a stale process looks whether that has ended.
const staleInterval = 30 * time.Second

// Watcher reads a node's packages only when they may have changed. It serves one goroutine.
type Watcher struct {
	key    string
	readAt time.Time
	status api.PackageStatus
	// Packed is the inventory that the latest status names.
	Packed string
}

// Status has no Upload. phase is that of the latest order, whose end may have restarted services.
func (w *Watcher) Status(m *machine.Machine, phase api.OrderPhase) (api.PackageStatus, error) {
	set, _ := os.Readlink(m.Path(store.Current)) // reading it reports that
	key := fmt.Sprint(set, phase)
	for _, file := range []string{dpkg.StatusFile, journal.PackagesFile, path.Dir(dpkg.StatusFile) + "/updates"} {
		if info, err := os.Stat(m.Path(file)); err == nil {
			key += fmt.Sprint(info.ModTime().UnixNano(), info.Size())
		}
	}
	if key == w.key && (w.status.Stale == nil || m.Clock.Since(w.readAt) < staleInterval) {
		return w.status, nil
	}
	status, packed, err := observe(m)
	if err == nil {
		w.key, w.readAt, w.status, w.Packed = key, m.Clock.Now(), status, packed
	}
	return status, err
}

// observe returns a status with no Inventory after an error.
func observe(m *machine.Machine) (status api.PackageStatus, packed string, err error) {
	n, err := readNode(m)
	status.Pin = n.taken.Pin
	if err != nil || n.db.CheckClean() != nil {
		return status, "", err
	}
	set, err := readSet(m, n.taken.Pin)
	if err != nil {
		status.Behind = 1 // the order that follows brings the set back
		return status, "", err
	}
	n.compare(&status, set)
	if err := n.findStale(&status); err != nil {
		return status, "", err
	}
	inv, err := n.inventory()
	if err == nil {
		packed, status.Inventory = inv.Pack()
	}
	return status, packed, err
}

func (n node) compare(status *api.PackageStatus, set *api.PackageSet) {
	for _, p := range set.Packages {
		have := n.db.Version(p.Name)
		switch order := deb.Compare(have, p.Version); {
		case have == "" && !slices.Contains(set.Named, p.Name), order == 0:
		case deb.IsBootLoader(p.Name):
			status.BootLoaderBehind = status.BootLoaderBehind || order < 0
		case !n.isManaged(p.Name):
		case order < 0:
			status.Behind++
		default:
			status.Ahead++
		}
	}
	if n.kernel == "" || len(set.Packages) == 0 {
		return
	}
	// A node that has no package which names the latest kernel does not get the pinned one.
	switch pinned := n.pinnedKernel(set); {
	case pinned != "" && deb.Compare(pinned, n.kernel) <= 0:
	case n.kernelPackage(pinned) == "":
		status.KernelUnpinned = true
	default:
		status.Behind++
	}
}

func (n node) findStale(status *api.PackageStatus) error {
	processes := mapped.Scan(n.machine)
	owners, err := mapped.ReplacedOwners(processes, n.db)
	stale, units := slices.Compact(slices.Sorted(maps.Values(owners))), map[string]bool{}
	if len(stale) > maxStale {
		stale = append(stale[:maxStale-1], api.UnknownPackage)
	}
	for _, p := range processes {
		if slices.ContainsFunc(p.Replaced, func(file string) bool { return owners[file] != "" }) {
			units[fmt.Sprintf("%.128s", p.Unit)] = true
		}
	}
	status.Stale, status.StaleUnits = stale, slices.Sorted(maps.Keys(units))[:min(len(units), maxStaleUnits)]
	return err
}

func (n node) inventory() (inventory.Inventory, error) {
	m := n.machine
	image, err := m.Store().Image()
	if err != nil {
		return inventory.Inventory{}, err
	}
	set, _, err := m.Store().Current()
	inv := inventory.Inventory{Distro: image.Distro, Release: image.Release, Kernel: host.Kernel(m), Packages: deb.Installed(n.db.All)}
	for _, name := range slices.Sorted(maps.Keys(set.Components)) {
		release := set.Components[name]
		if name == api.Agent {
			release.Version = "" // only a pinned one has it, and the file may be the same
		}
		files, _ := filepath.Glob(m.Path(set.Dir(name)) + "/*") // a digest is a plain name
		inv.Programs = append(inv.Programs, inventory.ReadProgram(string(name), release, files...))
	}
	for _, provider := range image.Providers {
		name := string(provider.Name)
		inv.Programs = append(inv.Programs, inventory.ReadProgram(name, api.Release{}, m.Path(path.Join(store.ProviderDir, name))))
	}
	return inv, err
}
