package host

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/confdir"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/units"
)

const sysctlFile = "/etc/sysctl.d/99-zz-nodekiln.conf"

func ourSysctls() []confdir.Sysctl {
	text, err := fs.ReadFile(units.Files(), sysctlFile[1:])
	if err != nil {
		panic(err) // it is embedded
	}
	return confdir.ParseSysctls(string(text))
}

func setSysctls(m *machine.Machine) error {
	for _, s := range ourSysctls() {
		// In a dry run, the module that brings a key may be missing.
		if err := m.Sysctl(s.Key, s.Value); err != nil && (!s.Optional && !m.DryRun || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	return nil
}

// SysctlOverrides names each file that would change one of our values at a boot, or at `sysctl --system`.
func SysctlOverrides(m *machine.Machine, guarded bool) (found []string) {
	wanted := append(ourSysctls(), confdir.Sysctl{Key: "net/ipv4/conf/all/forwarding", Value: "1"}) // ip_forward, by another name
	if guarded {
		wanted = append(wanted, confdir.Sysctl{Key: "net/ipv6/conf/all/forwarding", Value: "1"},
			confdir.Sysctl{Key: "net/ipv6/conf/default/accept_ra", Value: "0"})
	}
	last := make([]string, len(wanted))
	for _, s := range confdir.Sysctls(m.Root) {
		for i, w := range wanted {
			same := s.Key == "net/ipv4/ip_forward" && w.Key == "net/ipv4/conf/all/forwarding"
			if s.Sets(w.Key) && s.Value != w.Value {
				last[i] = fmt.Sprintf("%s sets %s to %s", s.File, strings.ReplaceAll(w.Key, "/", "."), s.Value)
			} else if (s.Sets(w.Key) || same) && s.Value == w.Value {
				last[i] = ""
			}
		}
	}
	return slices.DeleteFunc(last, func(override string) bool { return override == "" })
}

// leastSysctls are raised to these values, and never lowered.
var leastSysctls = map[string]int64{
	// All pods that run as one user share the limits of inotify. image-builder, EKS and kOps set the same.
	"fs.inotify.max_user_instances": 8192, "fs.inotify.max_user_watches": 524288,
	// Search engines refuse to start with fewer. kOps sets the same.
	"vm.max_map_count": 262144,
	// The kubelet sets these itself or, with protectKernelDefaults, exits. Its sixth, vm.panic_on_oom, is 0 on every distro.
	"vm.overcommit_memory": 1, "kernel.panic": 10, "kernel.panic_on_oops": 1,
	"kernel.keys.root_maxkeys": 1000000, "kernel.keys.root_maxbytes": 25000000,
}

// RaiseSysctls comes after Tune, and leaves alone each that the user has set, in the config or under /etc.
func RaiseSysctls(m *machine.Machine, configured api.Sysctls) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(leastSysctls)) {
		key, least := api.SysctlPath(name), fmt.Sprint(leastSysctls[name])
		if configured[name] == "" {
			if now, err := readSysctl(m, key); err == nil && isTooLow(m, name, now) {
				errs = append(errs, m.Sysctl(key, least))
			}
		} else if mark, found := readMark(m, name); found && isTooLow(m, name, mark.Earlier) {
			// When the config drops this key, running pods must not meet the kernel's default, even for a moment.
			mark.Earlier = least
			errs = append(errs, writeMark(m, name, mark))
		}
	}
	return errors.Join(errs...)
}

func isTooLow(m *machine.Machine, name, value string) bool {
	number, err := strconv.ParseInt(value, 10, 64)
	isUsers := func(s confdir.Sysctl) bool { return s.Sets(api.SysctlPath(name)) && strings.HasPrefix(s.File, "/etc/") }
	return err == nil && number < leastSysctls[name] && !slices.ContainsFunc(confdir.Sysctls(m.Root), isUsers)
}

func readSysctl(m *machine.Machine, key string) (string, error) {
	text, err := os.ReadFile(m.KernelPath("/proc/sys/" + key))
	return strings.TrimSpace(string(text)), err
}
