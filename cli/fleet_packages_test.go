package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/pkgset"
	"github.com/nodekiln/nodekiln/internal/deb"
	"github.com/nodekiln/nodekiln/internal/inventory"
)

// holding returns a node that has two kernels on its disk, and runs one of them.
func holding(name, libssl, kernel string, stale ...string) fleetNode {
	n := fleetNode{Name: name, packages: api.PackageStatus{Stale: stale}}
	n.packages.Upload, n.packages.Inventory = inventory.Inventory{Kernel: kernel, Packages: []deb.Package{
		{Name: "libssl3", Version: libssl + "+b1", Source: "openssl", SourceVersion: libssl},
		{Name: "login", Version: "1:4.16-2", Source: "shadow", SourceVersion: "1:4.16-2"},
		{Name: "linux-image-6.1.0-1-amd64", Version: "6.1.4-1", Source: "linux", SourceVersion: "6.1.4-1"},
		{Name: "linux-image-6.1.0-2-amd64", Version: "6.1.10-1", Source: "linux", SourceVersion: "6.1.10-1"},
	}}.Pack()
	return n
}

func TestBelowGoesByWhatRunsAndCountsWhatIsNotKnown(t *testing.T) {
	for flag, want := range map[string]string{
		"openssl=3.5.1-1+deb13u1": "old stale mute",
		"libssl3=3.5.1-1+b1":      "stale mute",
		"kernel=6.1.10-1":         "old own mute",
		"shadow=1:4.16-2":         "mute",
		"login=4.17-1":            "write that in --below too",
		"opensll=3.5.1":           "no node has a package",
	} {
		f := fleet{Nodes: []fleetNode{
			holding("old", "3.5.1-1", "6.1.0-1-amd64"), holding("fixed", "3.5.1-1+deb13u1", "6.1.0-2-amd64"),
			holding("stale", "3.5.2-1", "6.1.0-2-amd64", "libssl3"), holding("own", "3.5.2-1", "7.0.0"), {Name: "mute"},
		}}
		_, floors, err := parseMinimums([]string{flag})
		if err == nil {
			err = f.judgePackages(t.Context(), pkgset.On(nil), floors)
		}
		f.keepBelow(nil)
		var below []string
		for _, n := range f.Nodes {
			below = append(below, n.Name)
		}
		if got := strings.Join(below, " "); err == nil && got != want || err != nil && !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %q, %v; want %q", flag, got, err, want)
		}
	}
}
