package runtime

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

	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/internal/exit"
)

const (
	hostsDir    = "/etc/containerd/certs.d"
	hostsHeader = "# Written by nodekiln-agent, from containerd.mirrors.\n"
)

// writeMirrors keeps one hosts file for each registry. containerd reads them at each pull, with no restart.
func writeMirrors(m *machine.Machine, mirrors map[string][]string) error {
	existing, err := os.ReadDir(m.Path(hostsDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("listing %s: %w", hostsDir, err)
	}
	registries := slices.Sorted(maps.Keys(mirrors))
	for _, dir := range existing {
		if dir.IsDir() && mirrors[dir.Name()] == nil {
			registries = append(registries, dir.Name())
		}
	}
	for _, registry := range registries {
		file := path.Join(hostsDir, registry, "hosts.toml")
		old, err := m.ReadFile(file)
		ours := old == nil || bytes.HasPrefix(old, []byte(hostsHeader))
		switch hosts := mirrors[registry]; {
		case err != nil:
		case len(hosts) > 0 && !ours:
			err = exit.Refuse("%s was written by someone else; remove it, or remove %s from containerd.mirrors", file, registry)
		case len(hosts) > 0:
			err = m.WriteFile(file, hostsFile(hosts), 0o644)
		case ours:
			err = m.Remove(file)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// hostsFile is not marshalled, since the order of its tables is the order of trial.
func hostsFile(mirrors []string) []byte {
	text := []byte(hostsHeader)
	for _, mirror := range mirrors {
		text = fmt.Appendf(text, "\n[host.%q]\ncapabilities = [\"pull\", \"resolve\"]\n", mirror)
		if strings.Contains(strings.TrimSuffix(mirror, "/"), "/v2/") {
			text = append(text, "override_path = true\n"...) // the URL has the API's root in it already
		}
	}
	return text
}
