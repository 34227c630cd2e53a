package distros

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
)

// readBy245 lists settings that systemd 245's manual has. Look a new one up there before you add it.
const readBy245 = `After Before ConditionPathExists DefaultDependencies Delegate Description Driver Environment EnvironmentFile ExecStart
	KillMode LLMNR MulticastDNS LimitCORE LimitNOFILE
	LimitNPROC MACAddressPolicy Name NotifyAccess OOMScoreAdjust PathChanged RemainAfterExit Requires Restart RestartPreventExitStatus
	RestartSec StandardError StandardOutput StartLimitIntervalSec TasksMax Type Unmanaged WantedBy Wants WatchdogSec`

func TestUbuntu2004GetsNothingThatItsSystemdCannotRead(t *testing.T) {
	settings := func(release string) (keys []string) {
		recipe, err := For("ubuntu", release, api.Azure, api.AMD64)
		if err != nil {
			t.Fatal(err)
		}
		for _, file := range slices.Concat(recipe.Files, recipe.Apt.Files) {
			for line := range strings.Lines(string(file.Content)) {
				if key, _, ok := strings.Cut(line, "="); ok && strings.HasPrefix(file.Path, "/etc/systemd/") &&
					!strings.HasPrefix(key, "#") {
					keys = append(keys, key)
				}
			}
		}
		return keys
	}
	for _, key := range settings("20.04") {
		if !slices.Contains(strings.Fields(readBy245), key) {
			t.Errorf("20.04 gets %s", key)
		}
	}
	if !slices.Contains(settings("22.04"), "ManageForeignRoutingPolicyRules") {
		t.Error("22.04 lets networkd delete the CNI's rules")
	}
}

func TestEveryDiskHasARecipeThatHidesNoneOfItsFiles(t *testing.T) {
	for distro, releases := range map[api.Distro][]string{
		"debian": {"12", "13"}, "ubuntu": {"20.04", "22.04", "24.04"}, "flatcar": {"stable", "beta", "alpha", "lts/4081.3.10"},
	} {
		for _, release := range releases {
			for platform := range platforms {
				for arch, other := range map[api.Arch]string{api.AMD64: "arm64", api.ARM64: "amd64"} {
					recipe, err := For(distro, release, platform, arch)
					if err != nil {
						t.Fatal(err)
					}
					names := strings.Join(recipe.Apt.Packages, " ") + recipe.Apt.Script
					if recipe.Vendor != nil {
						names = recipe.Vendor.Disk + recipe.Vendor.Latest
					}
					if !strings.Contains(names, string(arch)) || strings.Contains(names, other) {
						t.Errorf("%s %s for %s names %s", distro, release, arch, names)
					}
					for _, file := range recipe.Files {
						for dir := file.Path; dir != "/"; dir = path.Dir(dir) {
							if slices.Contains(recipe.Mounted, dir) {
								t.Errorf("%s mounts over %s", distro, file.Path)
							}
						}
					}
				}
			}
		}
	}
}
