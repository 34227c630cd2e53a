package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/pkgset"
	"github.com/nodekiln/nodekiln/internal/deb"
	"github.com/nodekiln/nodekiln/internal/inventory"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

// packageMove is one package that a plan changes on some nodes.
type packageMove struct {
	Name string `json:"name"`
	From string `json:"from"`
	To   string `json:"to"`
}

type packageForecast struct {
	packageMove

	Nodes int `json:"nodes"`
}

// rebootsFor names the packages that D-Bus runs, which cannot be restarted. A node finds the others when it stages.
var rebootsFor = []string{"libc6", "dbus", "dbus-daemon", "libsystemd0", "libexpat1"}

func (m packageMove) reboots() bool {
	return slices.Contains(rebootsFor, m.Name) || strings.HasPrefix(m.Name, "linux-image-")
}

func movesOf(inv *inventory.Inventory, set *api.PackageSet, allowDowngrade bool) (moves []packageMove) {
	installed := map[string]string{}
	for _, p := range inv.Packages {
		installed[p.Name] = p.Version
	}
	for _, p := range set.Packages {
		have := installed[p.Name]
		switch order := deb.Compare(have, p.Version); {
		case deb.IsBootLoader(p.Name), have == "" && !slices.Contains(set.Named, p.Name):
		case order < 0, order > 0 && allowDowngrade:
			moves = append(moves, packageMove{p.Name, cmp.Or(have, "none"), p.Version})
		}
	}
	return moves
}

// forecastPackages lists what the nodes' inventories lack, and returns the nodes that will likely reboot for it.
func (f *poolForecast) forecastPackages(ctx context.Context, known *pkgset.Cluster, pool *api.KilnPool,
	nodes []rollout.Node) (map[string]bool, error) {
	target, counts, reboots := rollout.TargetOf(pool), map[packageMove]int{}, map[string]bool{}
	alike, unknown := map[*inventory.Inventory][]packageMove{}, 0
	for _, n := range nodes {
		pin := target.PackagesFor(n.Record.Status.Image)
		if pin == nil || n.Node == nil {
			continue
		}
		set, errSet := known.Set(ctx, *pin)
		inv, errInventory := known.Inventory(ctx, n.Record.Status.Packages)
		if err := cmp.Or(errSet, errInventory); err != nil {
			return nil, err
		} else if inv == nil {
			unknown++
			continue
		}
		if _, seen := alike[inv]; !seen {
			alike[inv] = movesOf(inv, set, rollout.Rules(pool).AllowDowngrade)
		}
		for _, move := range alike[inv] {
			counts[move]++
		}
		reboots[n.Record.Name] = slices.ContainsFunc(alike[inv], packageMove.reboots)
	}
	for _, move := range slices.SortedFunc(maps.Keys(counts), func(a, b packageMove) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), deb.Compare(a.From, b.From), deb.Compare(a.To, b.To))
	}) {
		f.Packages = append(f.Packages, packageForecast{move, counts[move]})
	}
	if i := slices.IndexFunc(f.Packages, packageForecast.reboots); i >= 0 {
		f.Notes = append(f.Notes, "the packages take a drain and a reboot, for "+f.Packages[i].Name)
	} else if f.Packages != nil {
		f.Notes = append(f.Notes, "the packages restart the services that run them, and no pod. "+
			"A node that finds one which cannot be restarted safely takes a drain and a reboot")
	}
	if unknown > 0 {
		f.Notes = append(f.Notes, fmt.Sprintf("%d nodes cannot tell which packages they have", unknown))
	}
	return reboots, nil
}

// describeSets names a pool's pins of packages.
func describeSets(pool *api.KilnPool) string {
	var ids []string
	for _, pin := range rollout.TargetOf(pool).Packages {
		ids = append(ids, fmt.Sprintf("%.12s", pin.SHA256))
	}
	return cmp.Or(strings.Join(ids, "+"), "no pin")
}
