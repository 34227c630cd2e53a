package containerd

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

	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

const hostsHeader = "# Written by nodekiln-agent, from containerd.mirrors.\n"

// trustedCAs is in the folder from which every Go program takes CAs, on each distro.
const trustedCAs = "/etc/ssl/certs/nodekiln-trusted.pem"

// WriteRegistryFiles writes the mirrors, and the set's CAs.
func WriteRegistryFiles(m *machine.Machine, set store.Set, mirrors map[string][]string) error {
	if bundle := set.Config[render.CAsFile]; bundle != "" {
		return errors.Join(writeMirrors(m, mirrors), m.WriteFile(trustedCAs, []byte(bundle), 0o644))
	}
	return errors.Join(writeMirrors(m, mirrors), m.Remove(trustedCAs))
}

// writeMirrors keeps one hosts file for each registry. containerd reads them at each pull, with no restart.
func writeMirrors(m *machine.Machine, mirrors map[string][]string) error {
	existing, err := os.ReadDir(m.Path(runtimeconfig.HostsDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("listing %s: %w", runtimeconfig.HostsDir, err)
	}
	registries := slices.Sorted(maps.Keys(mirrors))
	for _, dir := range existing {
		if dir.IsDir() && mirrors[dir.Name()] == nil {
			registries = append(registries, dir.Name())
		}
	}
	for _, registry := range registries {
		file := hostsPath(registry)
		var err error
		switch hosts := mirrors[registry]; {
		case isForeign(m, file):
		case len(hosts) > 0:
			err = m.WriteFile(file, hostsFile(hosts), 0o644)
		default:
			err = m.Remove(file)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func hostsPath(registry string) string {
	return path.Join(runtimeconfig.HostsDir, registry, "hosts.toml")
}

// isForeign reports whether someone else, such as a registry cache, has put anything at that path.
func isForeign(m *machine.Machine, file string) bool {
	if _, err := os.Lstat(m.Path(file)); errors.Is(err, fs.ErrNotExist) {
		return false
	}
	text, _ := m.ReadFile(file) // ours can be read
	return !bytes.HasPrefix(text, []byte(hostsHeader))
}

// ForeignHosts lists the files of others that stand where a mirror's file would.
func ForeignHosts(m *machine.Machine, mirrors map[string][]string) (files []string) {
	for _, registry := range slices.Sorted(maps.Keys(mirrors)) {
		if file := hostsPath(registry); len(mirrors[registry]) > 0 && isForeign(m, file) {
			files = append(files, file)
		}
	}
	return files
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
