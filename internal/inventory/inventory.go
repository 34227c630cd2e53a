// Package inventory lists what a disk or a node holds, as far as advisories are about it.
package inventory

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/deb"
)

// Inventory holds nothing that names one machine, so that many nodes share it.
type Inventory struct {
	Distro  api.Distro `json:"distro"`
	Release string     `json:"release"`
	// Kernel is the release of the one that runs. A disk has none.
	Kernel   string        `json:"kernel,omitempty"`
	Packages []deb.Package `json:"packages,omitempty"`
	Programs []Program     `json:"programs,omitempty"`
}

// Program is a component, or another file that no package holds.
type Program struct {
	Name string `json:"name"`
	api.Release

	// Modules lists what a program in Go was built from.
	Modules []Module `json:"modules,omitempty"`
}

// Module is one of Go's. The standard library has the path Stdlib.
type Module struct {
	Path    string `json:"path"`
	Version string `json:"version"`
}

// Stdlib is what the databases of vulnerabilities call it.
const Stdlib = "stdlib"

const maxSize = 4 << 20

// Pack returns the inventory as a KilnInventory holds it, and that object's name.
func (inv Inventory) Pack() (data, name string) {
	// Strings always encode, and a buffer takes all.
	text, _ := json.Marshal(inv)
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	_, _ = zipped.Write(text)
	_ = zipped.Close()
	return base64.StdEncoding.EncodeToString(out.Bytes()), fetch.Sum(text)
}

// Unpack refuses data that is not what the name stands for.
func Unpack(data, name string) (inv Inventory, err error) {
	var text []byte
	zipped, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(data)))
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(zipped, maxSize))
	}
	if err == nil && fetch.Sum(text) != name {
		err = errors.New("it has another digest, or is over 4 MiB")
	}
	if err == nil {
		err = json.Unmarshal(text, &inv)
	}
	if err != nil {
		return inv, fmt.Errorf("reading the inventory %.12s: %w", name, err)
	}
	return inv, nil
}

// RunningKernel returns the package of the kernel that runs, if one is installed.
func (inv Inventory) RunningKernel() (deb.Package, bool) {
	i := slices.IndexFunc(inv.Packages, func(p deb.Package) bool { return inv.Kernel != "" && deb.KernelRelease(p.Name) == inv.Kernel })
	if i < 0 {
		return deb.Package{}, false
	}
	return inv.Packages[i], true
}

// InUse returns the packages, less those of the kernels that only lie on the disk.
func (inv Inventory) InUse() []deb.Package {
	if _, isKnown := inv.RunningKernel(); !isKnown {
		return inv.Packages
	}
	running := deb.ReleaseABI(inv.Kernel)
	return slices.DeleteFunc(slices.Clone(inv.Packages), func(p deb.Package) bool {
		abi := deb.KernelABI(p.Name)
		return abi != "" && abi != running
	})
}
