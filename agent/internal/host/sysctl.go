package host

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/internal/confdir"
	"github.com/nodekiln/nodekiln/units"
)

const sysctlFile = "/etc/sysctl.d/99-zz-nodekiln.conf"

// sysctl is one line of such a file. Its key is written with slashes, and may be a pattern.
type sysctl struct {
	key, value string
	optional   bool
}

func parseSysctls(text string) (list []sysctl) {
	swap := strings.NewReplacer(".", "/", "/", ".")
	for line := range strings.Lines(text) {
		key, value, ok := strings.Cut(line, "=")
		if key = strings.TrimSpace(key); !ok || key == "" || key[0] == '#' || key[0] == ';' {
			continue
		}
		key, optional := strings.CutPrefix(key, "-")
		if i := strings.IndexAny(key, "./"); i >= 0 && key[i] == '.' {
			key = swap.Replace(key)
		}
		list = append(list, sysctl{strings.TrimLeft(key, "/"), strings.TrimSpace(value), optional})
	}
	return list
}

func ourSysctls() []sysctl {
	text, err := fs.ReadFile(units.Files(), sysctlFile[1:])
	if err != nil {
		panic(err) // it is embedded
	}
	return parseSysctls(string(text))
}

func setSysctls(m *machine.Machine) error {
	for _, s := range ourSysctls() {
		// In a dry run, the module that brings a key may be missing.
		if err := m.Sysctl(s.key, s.value); err != nil && (!s.optional && !m.DryRun || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	return nil
}

// SysctlOverrides names each file that would change one of our values at a boot, or at `sysctl --system`.
func SysctlOverrides(m *machine.Machine, guarded bool) (found []string) {
	wanted := append(ourSysctls(), sysctl{key: "net/ipv4/conf/all/forwarding", value: "1"}) // ip_forward, by another name
	if guarded {
		wanted = append(wanted, sysctl{key: "net/ipv6/conf/all/forwarding", value: "1"}, sysctl{key: "net/ipv6/conf/default/accept_ra", value: "0"})
	}
	last := make([]string, len(wanted))
	// procps reads sysctl.conf after all others.
	for _, file := range append(confdir.List(m.Root, "sysctl.d"), "/etc/sysctl.conf") {
		text, _ := m.ReadFile(file) // what cannot be read sets nothing
		for _, s := range parseSysctls(string(text)) {
			for i, w := range wanted {
				matches, _ := path.Match(s.key, w.key)
				if same := s.key == "net/ipv4/ip_forward" && w.key == "net/ipv4/conf/all/forwarding"; matches && s.value != w.value {
					last[i] = fmt.Sprintf("%s sets %s to %s", file, strings.ReplaceAll(w.key, "/", "."), s.value)
				} else if (matches || same) && s.value == w.value {
					last[i] = ""
				}
			}
		}
	}
	return slices.DeleteFunc(last, func(override string) bool { return override == "" })
}
