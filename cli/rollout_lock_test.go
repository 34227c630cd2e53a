package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/pkgset"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

func TestALockPinsItsComponentsAndPackagesOnThePoolsThatItFits(t *testing.T) {
	debian := api.BootImage{Distro: api.Debian, Release: "13", Arch: api.AMD64}
	for want, c := range map[string]struct {
		image     api.BootImage
		url, libc string
	}{
		"runc 1.4.1, [ubuntu 24.04 amd64 debian 13 amd64], [socat]": {debian, "", "1"},
		"node web-1 has another; give --url runc=URL":               {debian, "parts/runc", "1"},
		"its platforms have libc6 1 and 2":                          {debian, "", "2"},
		"run `nodekiln rollout reboot`":                             {api.BootImage{Distro: api.Flatcar, Arch: api.AMD64}, "", "1"},
		"fits none of its nodes, which run debian 12": {api.BootImage{Distro: api.Debian, Release: "12", Arch: api.AMD64}, "",
			"1"},
	} {
		locked := func(name, version string) api.Package {
			return api.Package{Name: name, Version: version, SHA256: fetch.Sum([]byte(name + version))}
		}
		var flags pinFlags
		flags.add(&cobra.Command{})
		flags.lock.lock = &api.Lock{
			Distro: api.Debian, Release: "13", Packages: []string{"socat=1", "virtual"},
			Components: rollout.Pins{api.Runc: {Version: "1.4.1", URL: c.url, SHA256: api.Digests{api.AMD64: fetch.Sum(nil)}}},
			Bases: []api.Base{
				{Arch: api.AMD64, Packages: []api.Package{locked("libc6", "1"), locked("socat", "1")}},
				{Arch: api.AMD64, Packages: []api.Package{locked("libc6", c.libc)}},
			},
		}
		record, pool := &api.KilnNode{}, &api.KilnPool{}
		record.Name, record.Status.Image = "web-1", c.image
		record.Status.Installed = map[api.ComponentName]api.Release{api.Runc: {SHA256: "a"}}
		pool.Name, pool.Spec.Packages = "web", []api.PackagePin{{Distro: api.Ubuntu, Release: "24.04", Arch: api.AMD64,
			SHA256: fetch.Sum(nil)}}
		sets, err := pkgset.OfLock(flags.lock.lock)
		if flags.lock.sets = sets; err == nil {
			err = flags.apply(&cobra.Command{}, pool,
				survey{nodes: map[string][]rollout.Node{"web": {{Record: record, Node: &corev1.Node{}}}}})
		}
		got := fmt.Sprint(err)
		if pins := pool.Spec.Packages; err == nil {
			got = fmt.Sprintf("runc %s, %v, %v", pool.Spec.Components[api.Runc].Version, []string{pins[0].System(), pins[1].System()},
				sets[0].Named)
		}
		if !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
