//go:build lab

package custom

import (
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// audit runs Lynis with its own profile. It must not be bound to one SSH session, which the lab would give up on.
const audit = `cd /opt/lynis; systemd-run --unit audit --same-dir --remain-after-exit ./lynis audit system --quick --no-colors`

var (
	hardeningIndex = regexp.MustCompile(`hardening_index=(\d+)`)
	lostPoints     = `awk '/Performing test ID/ { id = $6 } /sysctl key .* different|Result: OpenSSH option .*(weak|reasonab)/ { why = $6 }
		/assigned partial/ { print id, why, $10, $11, $12; why = "" } /Hardening.* points \(out of/ { sub(/.*having/, ""); total = $0 }
		END { print total }' /var/log/lynis.log`
)

func TestCustomHardeningReachesItsIndex(t *testing.T) {
	c := lab.NewCluster(t)
	targets, disks := map[api.Hardening]int{api.HardeningDefault: 75, api.HardeningCIS: 82}, map[api.Hardening]lab.Disk{}
	for level := range targets {
		disks[level] = lab.NewProject(t, func(image *api.Image) {
			image.Hardening, image.Files = level, append(image.Files, api.File{Path: "/opt/lynis", Source: "parts/lynis/"})
		}).Build(t)
	}
	machines := map[api.Hardening]*lab.VM{}
	for level, disk := range disks {
		machines[level] = lab.NewVM(t, disk, string(level), lab.Config(c.Join, ""))
		c.RunPod(t, string(level), string(level))
	}
	for _, vm := range machines {
		vm.Sh(audit).Out(t)
	}
	for level, vm := range machines {
		t.Run(string(level), func(t *testing.T) {
			deadline := time.Now().Add(45 * time.Minute)
			for vm.Sh("systemctl show -p SubState audit | grep -v running").Code != 0 && time.Now().Before(deadline) {
				time.Sleep(20 * time.Second)
			}
			found := hardeningIndex.FindStringSubmatch(vm.Sh("grep hardening_index /var/log/lynis-report.dat").Out(t))
			index, err := strconv.Atoi(found[1])
			lab.Must(t, err)
			t.Logf("the index is %d. These tests gave less than they could:\n%s", index, vm.Sh(lostPoints).Out(t))
			if index < targets[level] {
				t.Errorf("the index is %d, and its target %d", index, targets[level])
			}
		})
	}
}
