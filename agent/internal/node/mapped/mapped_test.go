package mapped

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
)

func TestScanFindsTheHostsProcessesAndNoContainer(t *testing.T) {
	id := strings.Repeat("ab", 32)
	for group, want := range map[string]string{
		"0::/init.scope":               "init.scope false",
		"0::/system.slice/ssh.service": "ssh.service false",
		"0::/system.slice/system-getty.slice/getty@tty1.service":                  "getty@tty1.service false",
		"0::/system.slice/systemd-udevd.service/udev":                             "systemd-udevd.service false",
		"3:cpu:/\n1:name=systemd:/system.slice/cron.service":                      "cron.service false",
		"0::/user.slice/user-0.slice/session-3.scope":                             "session-3.scope true",
		"0::/kubepods.slice/cri-containerd-" + id + ".scope/system.slice/a.scope": "",
		"0::/system.slice/docker-" + id + ".scope/init.scope":                     "",
		"0::/": "",
	} {
		n := fakenode.NewVendor(t)
		n.Write("/proc/7/cgroup", group+"\n")
		n.Write("/proc/7/maps", `55-56 r-xp 0 fe:01 1   /usr/sbin/a b
56-57 r--p 0 fe:01 2   /usr/lib/locale/archive (deleted)
57-58 r-xp 0 fe:01 3   /lib/libc.so.6.dpkg-new (deleted)
58-59 r-xp 0 00:00 0   [vdso]
`)
		var got string
		for _, p := range Scan(n.Machine()) {
			got += fmt.Sprint(p.Unit, " ", p.IsLogin)
			if files := fmt.Sprint(p.Files, p.Replaced); files != "[/usr/sbin/a b] [/usr/lib/libc.so.6]" {
				t.Errorf("it maps %s", files)
			}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", group, got, want)
		}
	}
}

func TestOnlyWhatHarmsNoPodIsRestarted(t *testing.T) {
	for _, c := range []struct {
		unit, shown, networkd string
		restarts              bool
	}{
		{"ssh.service", "Type=notify", "", true},
		{"containerd.service", "MainPID=7", "", true},
		{"containerd.service", "MainPID=6", "", false},
		{"init.scope", "", "", false},
		{"dbus.service", "", "", false},
		{"run-r1.scope", "", "", false},
		{"setup.service", "Type=oneshot", "", false},
		{"auditd.service", "RefuseManualStop=yes", "", false},
		{"tunnel.service", "RequiredBy=a.service data.mount", "", false},
		{"systemd-networkd.service", "", "ManageForeignRoutes=no", false},
		{"systemd-networkd.service", "", "ManageForeignRoutes=no\nManageForeignRoutingPolicyRules = false", true},
	} {
		n := fakenode.NewVendor(t)
		n.Outputs["systemctl show"] = c.shown
		n.Write("/etc/systemd/networkd.conf.d/cni.conf", c.networkd)
		work, err := Judge(t.Context(), n.Machine(), func() ([]Process, error) { return []Process{{PID: 7, Unit: c.unit}}, nil })
		if err != nil || (work.Reboot == "") != c.restarts || (work.Units != nil) != c.restarts {
			t.Errorf("%+v: got %+v, %v", c, work, err)
		}
	}
}
