// Package kernel gives a new kernel one try, from which the old one returns unaided.
package kernel

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/deb"
)

const (
	menuFile     = "/boot/grub/grub.cfg"
	settingsFile = "/etc/default/grub.d/zz-nodekiln-kernel.cfg"
	trialScript  = "/etc/grub.d/01_nodekiln_trial"
)

// CheckLoader refuses a machine on which a try would not be the only one.
func CheckLoader(ctx context.Context, m *machine.Machine) error {
	const remedy = "; replace the node, as `nodekiln rollout retire` does"
	if !m.Programs.Has("update-grub") || !m.Programs.Has("grub-reboot") {
		return exit.Refuse("it does not boot through GRUB, so a new kernel cannot get one try%s", remedy)
	}
	format, err := probe(ctx, m, "fs", "/boot/grub")
	if err != nil {
		return err
	}
	layers, err := probe(ctx, m, "abstraction", "/boot/grub")
	if err == nil && (layers != "" || !slices.Contains([]string{"ext2", "xfs", "fat"}, format)) {
		return exit.Refuse("GRUB cannot write to /boot/grub on %s, so a kernel that fails would be tried for ever%s",
			strings.TrimSpace(format+" "+layers), remedy)
	}
	return err
}

func probe(ctx context.Context, m *machine.Machine, what, path string) (string, error) {
	said, err := m.Programs.Output(ctx, "grub-probe", "--target="+what, path)
	if err != nil {
		return "", fmt.Errorf("asking GRUB about %s: %w", path, err)
	}
	return strings.TrimSpace(said), nil
}

// entry returns the id that GRUB's generator gives a kernel in its menu.
func entry(ctx context.Context, m *machine.Machine, release string) (string, error) {
	uuid, err := probe(ctx, m, "fs_uuid", "/")
	return "gnulinux-" + release + "-advanced-" + uuid, err
}

// Hold makes the old kernel the default whatever is installed, and prepares the try of the new one. It comes before any package.
func Hold(ctx context.Context, m *machine.Machine, c journal.KernelChange) error {
	tried, err := entry(ctx, m, c.To)
	if err != nil {
		return err
	}
	script := fmt.Sprintf(`#!/bin/sh
cat <<'END'
if [ "${boot_once}" = true -a "${default}" = '%s' ]; then
	set nodekiln_trial='%s=%d %s'
fi
END
`, tried, trialArgument, int(c.Trial.Seconds()), strings.Join(panicArguments, " "))
	if err := m.WriteFile(trialScript, []byte(script), 0o755); err != nil {
		return err
	}
	if err := writeDeadlines(m); err != nil {
		return err
	}
	return setDefault(ctx, m, c.From, `GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX \$nodekiln_trial"`+"\nGRUB_RECORDFAIL_TIMEOUT=0\n")
}

func setDefault(ctx context.Context, m *machine.Machine, release, more string) error {
	id, err := entry(ctx, m, release)
	if err != nil {
		return err
	}
	settings := "# nodekiln removes this once the latest kernel has passed its trial.\n" +
		"GRUB_DISABLE_SUBMENU=true\nGRUB_DEFAULT='" + id + "'\n" + more
	if err := m.WriteFile(settingsFile, []byte(settings), 0o644); err != nil {
		return err
	}
	if err := writeMenu(ctx, m); err != nil {
		return err
	}
	return checkEntry(m, id)
}

func writeMenu(ctx context.Context, m *machine.Machine) error {
	if err := m.RunProgram(ctx, "wrote "+menuFile, "update-grub"); err != nil {
		return fmt.Errorf("writing GRUB's menu: %w", err)
	}
	return flush(ctx, m)
}

// flush is for a power cut, since GRUB's own tools leave their files in the cache.
func flush(ctx context.Context, m *machine.Machine) error {
	if _, err := m.Programs.Output(ctx, "sync", "--file-system", "/boot/grub"); err != nil {
		return fmt.Errorf("writing /boot to the disk: %w", err)
	}
	return nil
}

func checkEntry(m *machine.Machine, id string) error {
	menu, err := m.ReadFile(menuFile)
	if err == nil && !strings.Contains(string(menu), "$menuentry_id_option '"+id+"'") {
		return fmt.Errorf("GRUB's menu has no entry %s; see what `update-grub` says", id)
	}
	return err
}

// Try has the next boot, and only that, run the new kernel.
func Try(ctx context.Context, m *machine.Machine, c journal.KernelChange) error {
	id, err := entry(ctx, m, c.To)
	if err != nil {
		return err
	}
	// The kernel's own hook has most often written it.
	if checkEntry(m, id) != nil {
		if err := cmp.Or(writeMenu(ctx, m), checkEntry(m, id)); err != nil {
			return err
		}
	}
	if err := m.RunProgram(ctx, "gave the kernel "+c.To+" one try", "grub-reboot", id); err != nil {
		return err
	}
	return flush(ctx, m)
}

// Settle ends a trial, and makes a kernel the default. For the latest one it leaves the distro's own settings, so that a
// kernel which someone installs later is the one that boots.
func Settle(ctx context.Context, m *machine.Machine, release string) error {
	if err := m.RunProgram(ctx, "ended the kernel's trial", "grub-editenv", "-", "unset", "next_entry"); err != nil {
		return err
	}
	if err := m.Remove(trialScript); err != nil {
		return err
	}
	if isLatest(m, release) {
		if err := m.Remove(settingsFile); err != nil {
			return err
		}
		if err := writeMenu(ctx, m); err != nil {
			return err
		}
		if menu, err := m.ReadFile(menuFile); err != nil || strings.Contains(string(menu), `set default="0"`) {
			return err
		}
	}
	return setDefault(ctx, m, release, "")
}

func isLatest(m *machine.Machine, release string) bool {
	images, _ := filepath.Glob(m.Path("/boot/vmlinuz-*")) // the pattern is constant
	return !slices.ContainsFunc(images, func(image string) bool {
		return deb.Compare(strings.TrimPrefix(filepath.Base(image), "vmlinuz-"), release) > 0
	})
}
