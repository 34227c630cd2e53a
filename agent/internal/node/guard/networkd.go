package guard

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// networkd reads advertisements from a socket of its own, whatever the sysctls
// say. The names let every other drop-in win over an accept, and none over a deny.
const (
	networkDir = "/etc/systemd/network"
	acceptFile = "00-nodekiln-accept.conf"
	denyFile   = "zz-nodekiln-deny.conf"
)

// askNetworkd reads its state for the link.
func (l *link) askNetworkd(m *machine.Machine) error {
	state, err := m.ReadFile(fmt.Sprint("/run/systemd/netif/links/", l.Attrs().Index))
	if err != nil {
		return fmt.Errorf("reading networkd's state: %w", err)
	}
	for line := range strings.Lines(string(state)) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "NETWORK_FILE":
			l.networkFile = value
		case "ADMIN_STATE":
			l.undecided = value == "pending" || value == "initialized"
		}
	}
	return nil
}

// leftToKernel reports whether networkd leaves the link's advertisements to the kernel.
func (l *link) leftToKernel() bool { return l.networkFile == "" && !l.undecided }

func writeDropIns(m *machine.Machine, links []link) (reload bool, err error) {
	// Where one file matches both kinds of link, it accepts, and the filter denies.
	accepts := map[string]bool{}
	for _, l := range links {
		if l.networkFile != "" {
			accepts[l.networkFile] = accepts[l.networkFile] || l.uplink
		}
	}
	for _, file := range slices.Sorted(maps.Keys(accepts)) {
		changed, err := writeDropIn(m, file, accepts[file])
		if err != nil {
			return false, err
		}
		reload = reload || changed
	}
	return reload, nil
}

// writeDropIn asks for a reload only if the effect changes, since that can interrupt a DHCP lease.
func writeDropIn(m *machine.Machine, file string, accept bool) (reload bool, err error) {
	dir := path.Join(networkDir, path.Base(file)+".d")
	before := len(m.Changes)
	if !accept {
		err = errors.Join(m.Remove(path.Join(dir, acceptFile)),
			m.WriteFile(path.Join(dir, denyFile), []byte("[Network]\nIPv6AcceptRA=no\n"), 0o644))
		return len(m.Changes) > before, err
	}
	if err := m.Remove(path.Join(dir, denyFile)); err != nil {
		return false, err
	}
	reload = len(m.Changes) > before
	keys, err := networkKeys(m, file)
	if err != nil {
		return false, err
	}
	if keys["IPv6AcceptRA"] {
		// The administrator has decided, and a guard must not turn on what they turned off.
		err = m.Remove(path.Join(dir, acceptFile))
		return len(m.Changes) > before, err
	}
	err = m.WriteFile(path.Join(dir, acceptFile), []byte("[Network]\nIPv6AcceptRA=yes\n"), 0o644)
	offByDefault := keys["IPForward"] || keys["IPv6Forwarding"] || keys["IPMasquerade"]
	return reload || offByDefault && len(m.Changes) > before, err
}

func networkKeys(m *machine.Machine, file string) (map[string]bool, error) {
	text, err := m.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", file, err)
	}
	options, err := unit.DeserializeOptions(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", file, err)
	}
	keys := map[string]bool{}
	for _, option := range options {
		if option.Section == "Network" {
			keys[option.Name] = true
		}
	}
	return keys, nil
}

func removeDropIns(m *machine.Machine) (reload bool, err error) {
	before := len(m.Changes)
	dirs, err := fs.Glob(os.DirFS(m.Path(networkDir)), "*.network.d")
	for _, dir := range dirs {
		err = errors.Join(err, m.Remove(path.Join(networkDir, dir, acceptFile)), m.Remove(path.Join(networkDir, dir, denyFile)))
	}
	return len(m.Changes) > before, err
}
