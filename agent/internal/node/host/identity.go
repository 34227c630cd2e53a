package host

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// Name returns the node's name. Once the node has joined, a new host name does not change it.
func Name(m *machine.Machine, config *api.NodeConfig, j *journal.Journal) (string, error) {
	if j.Member != nil {
		return cmp.Or(config.Name, j.Member.Name), nil
	}
	hostname, err := m.ReadFile("/proc/sys/kernel/hostname")
	if err != nil {
		return "", fmt.Errorf("reading the host's name: %w", err)
	}
	if j.Instance != nil {
		hostname = []byte(j.Instance.Name)
	}
	name := cmp.Or(config.Name, strings.ToLower(strings.TrimSpace(string(hostname))))
	if name == "localhost" || len(name) > validation.LabelValueMaxLength || validation.IsDNS1123Subdomain(name) != nil {
		return "", exit.Refuse("%q cannot name a node; "+
			"give the host a DNS name of its own, of up to 63 characters, or set `name` in the NodeConfig", name)
	}
	return name, nil
}

const hostsMark = " # nodekiln"

// listInHosts spares the kubelet its look-ups of its own name, each of which a dead resolver would stall.
// With no name, it removes our line.
func listInHosts(m *machine.Machine, name string) error {
	hosts, err := m.ReadFile("/etc/hosts")
	if err != nil {
		return fmt.Errorf("reading /etc/hosts: %w", err)
	}
	var kept strings.Builder
	for line := range strings.Lines(string(hosts)) {
		line = strings.TrimSuffix(line, "\n")
		entry, _, _ := strings.Cut(line, "#")
		if slices.Contains(strings.Fields(strings.ToLower(entry)), name) {
			return nil
		}
		if !strings.HasSuffix(line, hostsMark) {
			kept.WriteString(line + "\n")
		}
	}
	if name != "" {
		kept.WriteString("127.0.1.1 " + name + hostsMark + "\n")
	} else if !strings.Contains(string(hosts), hostsMark) {
		return nil
	}
	return m.WriteFile("/etc/hosts", []byte(kept.String()), 0o644)
}
