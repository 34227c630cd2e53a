package host

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/internal/exit"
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
		switch servers, loopback := nameservers(string(content)); {
		case loopback:
			local = file
		case servers:
			return file, nil
		case content != nil:
			empty = file // it may gain a server later
		}
	}
	switch {
	case empty != "":
		return empty, nil
	case local != "":
		return "", exit.Refuse("%s names a server on the loopback, which pods cannot reach; set kubelet.resolvConf to a file with the upstream servers", local)
	}
	return "/dev/null", nil
}

func nameservers(content string) (some, loopback bool) {
	for line := range strings.Lines(content) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "nameserver" {
			if address, err := netip.ParseAddr(words[1]); err == nil {
				some, loopback = true, loopback || address.IsLoopback() || address.IsUnspecified()
			}
		}
	}
	return some, loopback
}
