package host

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
)

// rebootFlag is made by Ubuntu's packages and by Flatcar's update-engine. Debian makes it only with unattended-upgrades installed.
const rebootFlag = "/run/reboot-required"

// Kernel returns the release of the one that runs.
func Kernel(m *machine.Machine) string {
	release, _ := m.ReadFile("/proc/sys/kernel/osrelease") // it is then not known
	return strings.TrimSpace(string(release))
}

// RebootPending reports whether the distro has asked for a reboot, or has installed a kernel in this boot.
func RebootPending(m *machine.Machine, image api.BootImage) bool {
	if _, err := os.Stat(m.Path(rebootFlag)); err == nil {
		return true
	}
	recipe, err := distros.For(image.Distro, image.Release, api.QEMU, image.Arch)
	var system unix.Sysinfo_t
	if err != nil || recipe.Kernels == "" || unix.Sysinfo(&system) != nil {
		return false
	}
	booted := m.Clock.Now().Add(-time.Duration(system.Uptime) * time.Second)
	kernels, _ := filepath.Glob(m.Path(recipe.Kernels)) // the pattern is constant
	for _, kernel := range kernels {
		// A package sets the time of modification to that of its build.
		var info unix.Stat_t
		if unix.Stat(kernel, &info) == nil && time.Unix(info.Ctim.Unix()).After(booted) {
			return true
		}
	}
	return false
}
