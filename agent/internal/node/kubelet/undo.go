package kubelet

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

const stateDir = "/var/lib/kubelet/"

// state is what the agent and the kubelet keep there. An image may have put more beside it, such as seccomp profiles.
var state = []string{
	"pki", "pods", "plugins", "plugins_registry", "device-plugins", "pod-resources", "checkpoints", "cpu_manager_state",
	"memory_manager_state",
	"dra_manager_state", "allocated_pods_state", "actuated_pods_state", "graceful_node_shutdown_state", "image_manager",
	"config.yaml", "instance-config.yaml", "kubeadm-flags.env", path.Base(providersFile), path.Base(acrFile),
}

// Undo removes the node's credential and what its pods have left. The kubelet and the pods must have ended.
func Undo(m *machine.Machine) error {
	if err := unmountVolumes(m); err != nil {
		return err
	}
	errs := []error{m.Remove(kube.KubeconfigFile), m.Remove(kube.CAFile)}
	for _, name := range state {
		errs = append(errs, m.RemoveAll(stateDir+name))
	}
	return errors.Join(errs...)
}

// unmountVolumes must succeed before anything is removed, or the data of a volume would go too.
func unmountVolumes(m *machine.Machine) error {
	dir, err := filepath.EvalSymlinks(m.Path(stateDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("finding the kubelet's folder: %w", err)
	}
	for {
		mounts, err := mountinfo.GetMounts(func(mount *mountinfo.Info) (skip, stop bool) {
			return !slices.ContainsFunc(state, func(name string) bool {
				return strings.HasPrefix(mount.Mountpoint+"/", path.Join(dir, name)+"/")
			}), false
		})
		if err != nil {
			return fmt.Errorf("listing mounts: %w", err)
		} else if len(mounts) == 0 {
			return nil
		}
		// One at a time, the newest first: with shared mounts, one can take others along.
		point := mounts[len(mounts)-1].Mountpoint
		if err := m.Do("unmounted "+point, func() error { return unix.Unmount(point, unix.UMOUNT_NOFOLLOW) }); err != nil {
			return fmt.Errorf("unmounting %s: %w; end what uses it, and reset again", point, err)
		}
	}
}
