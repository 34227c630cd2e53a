package host

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// Resolver chooses the file that pods inherit, by its content: a server on the
// host's loopback is out of a pod's reach, and makes CoreDNS loop.
func Resolver(m *machine.Machine) (string, error) {
	var empty, local string
	for _, file := range []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"} {
		content, err := m.ReadFile(file)
		if err != nil {
			return "", fmt.Errorf("reading %s: %w", file, err)
		}
		switch servers := Nameservers(string(content)); {
		case slices.ContainsFunc(servers, func(a netip.Addr) bool { return a.IsLoopback() || a.IsUnspecified() }):
			local = file
		case len(servers) > 0:
			return file, nil
		case content != nil:
			empty = file // it may gain a server later
		}
	}
	switch {
	case empty != "":
		return empty, nil
	case local != "":
		return "", exit.Refuse("%s names a server on the loopback, which pods cannot reach; "+
			"set kubelet.resolvConf to a file with the upstream servers", local)
	}
	return "/dev/null", nil
}

// Nameservers lists those of a resolv.conf.
func Nameservers(content string) (servers []netip.Addr) {
	for line := range strings.Lines(content) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "nameserver" {
			if address, err := netip.ParseAddr(words[1]); err == nil {
				servers = append(servers, address)
			}
		}
	}
	return servers
}
