// Package host prepares the operating system for a kubelet.
package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/proxy"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
	"github.com/nodekiln/nodekiln/units"
)

// swapMark says that swap was on in this boot.
const swapMark = machine.Run + "/swap"

// Node is all that Prepare depends on.
type Node struct {
	Image  api.BootImage
	Name   string
	Config *api.NodeConfig
	// KeepsSwap is true if the kubelet is allowed to run with swap, which whoever did that then means to keep.
	KeepsSwap bool
	// Direct lists the cluster's own addresses and domains, which no proxy reaches.
	Direct []string
	// OwnENIs holds, on AWS, the MACs of the NICs that the machine joined with. Any other is a CNI's.
	OwnENIs []string
}

// Prepare sets up units, the proxy, swap, modules, the BPF mount, sysctls and the node's own name.
// One that fails does not hold up the others.
func Prepare(ctx context.Context, m *machine.Machine, n Node) error {
	errs := []error{
		writeUnits(ctx, m, n.Image), writeProxy(m, n.Config, n.Direct), dropOverriddenDefaults(ctx, m), unmanageENIs(ctx, m, n.OwnENIs),
	}
	if n.KeepsSwap {
		errs = append(errs, restoreSwap(ctx, m))
	} else {
		errs = append(errs, disableSwap(ctx, m))
	}
	return errors.Join(append(errs, loadModules(ctx, m), mountBPF(m), setSysctls(m), listInHosts(m, n.Name))...)
}

// Undo takes back what Prepare did for one node. Units, modules and the mount belong to the image.
func Undo(ctx context.Context, m *machine.Machine) error {
	return errors.Join(m.RemoveAll(proxy.Dir), listInHosts(m, ""), Tune(ctx, m, &api.NodeConfig{}), m.RestoreSysctls(),
		unmanageENIs(ctx, m, nil), restoreSwap(ctx, m))
}

func writeProxy(m *machine.Machine, config *api.NodeConfig, direct []string) error {
	if config.Proxy == nil {
		return errors.Join(m.Remove(proxy.EnvironmentFile), m.Remove(proxy.CAFile))
	}
	err := m.WriteFile(proxy.EnvironmentFile, proxy.Environment(config, direct), 0o600)
	if config.Proxy.CA == "" {
		return errors.Join(err, m.Remove(proxy.CAFile))
	}
	return errors.Join(err, m.WriteFile(proxy.CAFile, []byte(config.Proxy.CA), 0o644))
}

// mountBPF lets a CNI's programs and maps outlast its pod. systemd has mounted it, except in a container.
func mountBPF(m *machine.Machine) error {
	const dir = "/sys/fs/bpf"
	var found unix.Statfs_t
	if errors.Is(unix.Statfs(m.Path(dir), &found), unix.ENOENT) || found.Type == unix.BPF_FS_MAGIC {
		return nil
	}
	err := m.Do("mounted "+dir, func() error {
		return unix.Mount("bpf", m.Path(dir), "bpf", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=700")
	})
	if err != nil && !errors.Is(err, unix.EPERM) {
		return fmt.Errorf("mounting %s: %w", dir, err)
	}
	return nil
}

// writeUnits keeps the files of package units, as this distro's systemd reads them. The recipe's others are the user's to change.
func writeUnits(ctx context.Context, m *machine.Machine, image api.BootImage) error {
	recipe, err := distros.For(image.Distro, image.Release, api.QEMU, image.Arch)
	if err != nil {
		return exit.Refuse("%w; use the agent that came with the image", err)
	}
	before := len(m.Changes)
	for _, file := range recipe.Files {
		if _, err := fs.Stat(units.Files(), file.Path[1:]); err == nil {
			if err := m.Put(file); err != nil {
				return err
			}
		}
	}
	if len(m.Changes) == before {
		return nil
	}
	// systemd may have read the edited unit, and would stop the service by its rules.
	return m.ReloadSystemd(ctx)
}

// CheckCgroups refuses a kubelet that would exit at once.
func CheckCgroups(m *machine.Machine, kubelet string, settings api.KubeletSettings) error {
	if _, err := os.Stat(m.Path("/sys/fs/cgroup/cgroup.controllers")); err != nil && versions.RefusesCgroupV1(kubelet, settings) {
		return exit.Refuse("kubelet %s exits on cgroup v1, which this machine has; "+
			"boot with systemd.unified_cgroup_hierarchy=1, or set kubelet.failCgroupV1 to false", kubelet)
	}
	return nil
}

// disableSwap runs on every boot, after swap.target, so it needs no edit of fstab or of swap units.
func disableSwap(ctx context.Context, m *machine.Machine) error {
	table, err := m.ReadFile("/proc/swaps")
	if err != nil || bytes.Count(table, []byte("\n")) <= 1 {
		return err
	}
	if err := m.RunProgram(ctx, "turned swap off", "swapoff", "--all"); err != nil {
		return fmt.Errorf("turning swap off: %w; free some memory, or set kubelet.failSwapOn to false", err)
	}
	return m.Quiet().WriteFile(swapMark, nil, 0o600)
}

// restoreSwap undoes a disableSwap of this boot.
func restoreSwap(ctx context.Context, m *machine.Machine) error {
	if mark, err := m.ReadFile(swapMark); mark == nil {
		return err
	}
	if err := m.RunProgram(ctx, "turned swap on", "swapon", "--all"); err != nil {
		return fmt.Errorf("turning swap on again: %w", err)
	}
	return m.Quiet().Remove(swapMark)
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
		if err := m.RunProgram(ctx, "loaded "+module.name, "modprobe", module.name); err != nil {
			return fmt.Errorf("loading %s: %w; use a kernel that has it", module.name, err)
		}
	}
	return nil
}
