package host

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/confdir"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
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
