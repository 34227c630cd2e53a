package early

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// netplanFile has the name that cloud-init gives it, so that cloud-init replaces it whenever it goes first on a new instance.
const netplanFile = "/etc/netplan/50-cloud-init.yaml"

// generators are where releases have netplan's generator. The command `netplan` would start Python, and reload systemd.
var generators = []string{"/usr/libexec/netplan/generate", "/usr/lib/netplan/generate"}

// netplanOf takes a seed's network-config, if that is netplan's own format and only sets up NICs.
func netplanOf(text []byte) ([]byte, error) {
	type network struct {
		Version   int                        `json:"version"`
		Ethernets map[string]json.RawMessage `json:"ethernets"`
	}
	var whole struct {
		Network network `json:"network"`
	}
	if yaml.UnmarshalStrict(text, &whole) != nil && yaml.UnmarshalStrict(text, &whole.Network) == nil {
		// The text itself moves under that key, since YAML's dialects read some values differently.
		text = append([]byte("network:\n  "), bytes.ReplaceAll(text, []byte("\n"), []byte("\n  "))...)
	}
	whole.Network = network{}
	if yaml.UnmarshalStrict(text, &whole) != nil || whole.Network.Version != 2 || len(whole.Network.Ethernets) == 0 {
		return nil, errors.New("the seed has no network-config of version 2 with only ethernets")
	}
	return text, nil
}

func writeNetwork(ctx context.Context, m *machine.Machine, netplan []byte) error {
	generator := slices.IndexFunc(generators, func(name string) bool { return exists(m, name) })
	if generator < 0 {
		return errors.New("the machine has no netplan")
	}
	if err := m.WriteFile(netplanFile, netplan, 0o600); err != nil {
		return err
	}
	if _, err := m.Programs.Output(ctx, m.Path(generators[generator]), "--root-dir", m.Root); err != nil {
		return errors.Join(fmt.Errorf("running netplan: %w", err), m.Remove(netplanFile))
	}
	// udev may be past the NICs, and systemd has read its units. cloud-init sees to both.
	for _, pattern := range []string{"/run/systemd/network/10-netplan-*.link", "/run/systemd/system/netplan-sriov-*"} {
		if found, _ := filepath.Glob(m.Path(pattern)); found != nil { // the patterns are constant
			return errors.New("the network's config renames or tunes a NIC")
		}
	}
	return nil
}
