// Package packages brings a node's operating system to the versions that its pool has pinned, and back.
package packages

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/system/dpkg"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/deb"
)

// Dir holds the sets that the node has taken, and the files of packages.
const Dir = journal.Dir + "/packages"

func setFile(pin string) string { return Dir + "/" + pin + ".json" }

// downloadedFile holds a package as its archive had it, and keptFile one as the node had it.
func downloadedFile(p api.Package) string { return Dir + "/" + p.SHA256 + ".deb" }

// apt would take the colon of an epoch for that of an architecture.
func keptFile(name, version string) string {
	return Dir + "/" + name + "_" + strings.ReplaceAll(version, ":", "%3a") + ".deb"
}

// node is a machine as it was at one moment.
type node struct {
	machine *machine.Machine
	db      *dpkg.Database
	taken   journal.Packages
	// kernel is the release that runs. It is empty in a container, which has none of its own.
	kernel string
}

func readNode(m *machine.Machine) (n node, err error) {
	image, err := m.Store().Image()
	if err != nil {
		return n, err
	}
	var errDB, errTaken error
	n.machine = m
	n.db, errDB = dpkg.Read(m, image.Arch)
	n.taken, errTaken = journal.ReadPackages(m)
	if !exists(m, "/run/systemd/container") {
		n.kernel = host.Kernel(m)
	}
	return n, errors.Join(errDB, errTaken)
}

func exists(m *machine.Machine, name string) bool {
	_, err := os.Stat(m.Path(name))
	return err == nil
}

// readSet returns an empty set for no pin.
func readSet(m *machine.Machine, pin string) (*api.PackageSet, error) {
	set := &api.PackageSet{}
	if pin == "" {
		return set, nil
	}
	text, err := m.ReadFile(setFile(pin))
	if err == nil {
		err = json.Unmarshal(text, set)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the package set %.12s: %w", pin, err)
	}
	return set, nil
}

// isManaged is false for what no pin changes. An update of the boot loader cannot be undone.
func (n node) isManaged(name string) bool {
	return !deb.IsBootLoader(name) && (n.kernel != "" || !deb.IsKernel(name))
}

// kernelPackage names the installed one that holds a release, if there is one.
func (n node) kernelPackage(release string) string {
	for _, s := range n.db.All {
		if release != "" && deb.KernelRelease(s.Name()) == release {
			return s.Name()
		}
	}
	return ""
}

// flavour is what follows the version in a kernel's release, such as -cloud-amd64 or -aws.
func flavour(release string) string { return strings.TrimPrefix(release, deb.ReleaseABI(release)) }

// pinnedKernel returns the latest release in a set that has the flavour of the running one.
func (n node) pinnedKernel(set *api.PackageSet) (latest string) {
	for _, p := range set.Packages {
		if release := deb.KernelRelease(p.Name); release != "" && flavour(release) == flavour(n.kernel) &&
			deb.Compare(release, latest) > 0 {
			latest = release
		}
	}
	return latest
}
