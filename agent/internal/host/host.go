// Package host prepares the operating system for a kubelet.
package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/tool"
	"github.com/nodekiln/nodekiln/units"
)

// Prepare sets up units, swap, modules, sysctls and the node's own name.
func Prepare(ctx context.Context, m *machine.Machine, name string, kubelet api.KubeletSettings) error {
	if err := writeUnits(m); err != nil {
		return err
	}
	// Whoever lets the kubelet run with swap means to keep it.
	if string(kubelet["failSwapOn"]) != "false" {
		if err := disableSwap(ctx, m); err != nil {
			return err
		}
	}
	if err := loadModules(ctx, m); err != nil {
		return err
	}
	return errors.Join(setSysctls(m), listInHosts(m, name))
}

func writeUnits(m *machine.Machine) error {
	return fs.WalkDir(units.Files(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(units.Files(), name)
		if err != nil {
			return err
		}
		return m.WriteFile("/"+name, content, 0o644)
	})
}

// disableSwap runs on every boot, after swap.target, so it needs no edit of fstab or of swap units.
func disableSwap(ctx context.Context, m *machine.Machine) error {
	table, err := m.ReadFile("/proc/swaps")
	if err != nil || bytes.Count(table, []byte("\n")) <= 1 {
		return err
	}
	if _, err := tool.Output(tool.Command(ctx, "swapoff", "--all")); err != nil {
		return fmt.Errorf("turning swap off: %w; free some memory, or set kubelet.failSwapOn to false", err)
	}
	m.Changed("turned swap off")
	return nil
}

// loadModules looks for each module's effect, since a kernel may have it built in.
func loadModules(ctx context.Context, m *machine.Machine) error {
	filesystems, err := m.ReadFile("/proc/filesystems")
	if err != nil {
		return err
	}
	_, noBridgeFilter := os.Stat(m.Path("/proc/sys/net/bridge"))
	for _, module := range []struct {
		name   string
		loaded bool
	}{{"overlay", bytes.Contains(filesystems, []byte("\toverlay\n"))}, {"br_netfilter", noBridgeFilter == nil}} {
		if module.loaded {
			continue
		}
		if _, err := tool.Output(tool.Command(ctx, "modprobe", module.name)); err != nil {
			return fmt.Errorf("loading %s: %w; use a kernel that has it", module.name, err)
		}
		m.Changed("loaded " + module.name)
	}
	return nil
}

func setSysctls(m *machine.Machine) error {
	settings, err := fs.ReadFile(units.Files(), "etc/sysctl.d/99-zz-nodekiln.conf")
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(settings)) {
		key, value, ok := strings.Cut(strings.TrimSpace(line), " = ")
		if !ok || strings.HasPrefix(key, "#") {
			continue
		}
		key, optional := strings.CutPrefix(key, "-")
		if err := m.Sysctl(strings.ReplaceAll(key, ".", "/"), value); err != nil && (!optional || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	return nil
}
