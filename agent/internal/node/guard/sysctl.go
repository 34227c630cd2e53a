package guard

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/confdir"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// settledDir has a file for each link on which an accept_ra of 0 would be somebody's choice, and not the guard's doing.
const settledDir = machine.Run + "/accept-ra/"

func keyOf(link, key string) string { return "net/ipv6/conf/" + link + "/" + key }

// readSysctl returns nothing if IPv6 is off, or the link has gone.
func readSysctl(m *machine.Machine, link, key string) string {
	value, _ := os.ReadFile(m.KernelPath("/proc/sys/" + keyOf(link, key)))
	return strings.TrimSpace(string(value))
}

func sysctl(m *machine.Machine, link, key, value string) error {
	err := m.Sysctl(keyOf(link, key), value)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // IPv6 is off, or the link has gone
	}
	return err
}

// setSysctls sets each link, since the kernel reads neither accept_ra of "all" nor that of "default" for one that exists.
func setSysctls(m *machine.Machine, links []link) error {
	var errs []error
	// So far, no link can have inherited its 0 from the guard.
	if readSysctl(m, "default", "accept_ra") != "0" && !m.ChangedSysctl(keyOf("default", "accept_ra")) {
		for _, l := range links {
			if l.leftToKernel() && readSysctl(m, l.Attrs().Name, "accept_ra") == "0" {
				l.markSettled(m)
			}
		}
	}
	errs = append(errs, sysctl(m, "default", "accept_ra", "0"), sysctl(m, "default", "accept_redirects", "0"))
	for _, l := range links {
		switch name := l.Attrs().Name; {
		case !l.uplink:
			if readSysctl(m, name, "accept_ra") != "0" {
				errs = append(errs, m.Quiet().Remove(l.settledFile()))
			}
			errs = append(errs, sysctl(m, name, "accept_ra", "0"), sysctl(m, name, "accept_redirects", "0"))
		// Under networkd this would start a second client.
		case l.leftToKernel() && !l.port && (readSysctl(m, name, "accept_ra") != "0" || l.zeroIsOurs(m)):
			errs = append(errs, sysctl(m, name, "accept_ra", "2"))
			l.markSettled(m)
		}
	}
	return errors.Join(errs...)
}

func (l *link) settledFile() string { return fmt.Sprint(settledDir, l.Attrs().Index) }

func (l *link) markSettled(m *machine.Machine) {
	_ = m.Quiet().WriteFile(l.settledFile(), nil, 0o600) // the guard must come up even where nothing can be written
}

// zeroIsOurs reports whether the guard is why a link hears no router: it has set that 0, or the default from which the link took it.
func (l *link) zeroIsOurs(m *machine.Machine) bool {
	key := keyOf(l.Attrs().Name, "accept_ra")
	if _, err := os.Stat(m.Path(l.settledFile())); err == nil {
		return false
	}
	// A bridge or a VLAN that was made for pods must not give the node a route through their network.
	inherited := m.ChangedSysctl(keyOf("default", "accept_ra")) && (l.carriesTraffic || l.Type() == "device")
	if !inherited && !m.ChangedSysctl(key) {
		return false
	}
	configured := ""
	for _, s := range confdir.Sysctls(m.Root) {
		if s.Sets(key) {
			configured = s.Value
		}
	}
	return configured != "0"
}
