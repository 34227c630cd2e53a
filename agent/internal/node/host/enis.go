package host

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// eniFile sorts after netplan's files, and before those that take every link. It names links, so it lasts for one boot.
const eniFile = "/run/systemd/network/60-nodekiln-eni.network"

const eniRule = `# A NIC that was attached after the node joined belongs to the CNI.
# To configure one, give it a file that sorts before this.
[Match]
Driver=ena ixgbevf vif
Name=!%s

[Link]
Unmanaged=yes
`

// nicsByMAC maps the address of each link that has a device to its name.
func nicsByMAC(m *machine.Machine) map[string]string {
	const links = "/sys/class/net"
	found := map[string]string{}
	entries, _ := os.ReadDir(m.Path(links)) // a machine with no sysfs has none to tell of
	for _, entry := range entries {
		if _, err := os.Stat(m.Path(path.Join(links, entry.Name(), "device"))); err != nil {
			continue
		}
		if mac, _ := m.ReadFile(path.Join(links, entry.Name(), "address")); mac != nil {
			found[strings.TrimSpace(string(mac))] = entry.Name()
		}
	}
	return found
}

// NICs returns the MACs of the machine's NICs.
func NICs(m *machine.Machine) []string { return slices.Sorted(maps.Keys(nicsByMAC(m))) }

// eniSettings returns nothing unless it finds one of the machine's own NICs.
func eniSettings(m *machine.Machine, ownMACs []string) []byte {
	if len(ownMACs) == 0 {
		return nil
	}
	var own []string
	present := nicsByMAC(m)
	for _, mac := range ownMACs {
		if name := present[mac]; name != "" {
			own = append(own, name)
		}
	}
	if own == nil {
		return nil
	}
	return fmt.Appendf(nil, eniRule, strings.Join(own, " "))
}

// unmanageENIs keeps networkd from the NICs that AWS's CNI attaches.
func unmanageENIs(ctx context.Context, m *machine.Machine, ownMACs []string) (err error) {
	before := len(m.Changes)
	if settings := eniSettings(m, ownMACs); settings == nil {
		err = m.Remove(eniFile)
	} else {
		err = m.WriteFile(eniFile, settings, 0o644)
	}
	if err != nil || len(m.Changes) == before {
		return err
	}
	if networkd, err := m.Systemd.Inspect(ctx, "systemd-networkd.service"); err != nil || networkd.PID == 0 {
		return err
	}
	return m.RunProgram(ctx, "reloaded systemd-networkd", "networkctl", "reload")
}
