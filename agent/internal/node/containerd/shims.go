package containerd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// programs maps the /proc folder of each shim, and of each process that runs from the store, to its executable.
func programs(m *machine.Machine) (map[string]string, error) {
	processes, err := os.ReadDir(m.Path("/proc"))
	if err != nil {
		return nil, fmt.Errorf("listing processes: %w", err)
	}
	found := map[string]string{}
	for _, process := range processes {
		dir := m.Path("/proc/" + process.Name())
		// An error is a kernel thread, or a process that has just ended.
		if program, _ := os.Readlink(dir + "/exe"); inStore(program) || isShim(program) {
			found[dir] = program
		}
	}
	return found, nil
}

func inStore(program string) bool { return strings.HasPrefix(program, store.Dir+"/") }

func isShim(program string) bool { return strings.HasPrefix(path.Base(program), "containerd-shim") }

// InUse lists the store's files that a process runs, or that containerd has noted for a container.
// It calls that shim again to restart or clean up the container, even after the shim has died.
func InUse(m *machine.Machine) ([]string, error) {
	running, err := programs(m)
	notes, _ := filepath.Glob(m.Path("/run/containerd/io.containerd.*/*/*/shim-binary-path")) // the pattern is constant
	var used []string
	for _, program := range running {
		used = append(used, program)
	}
	for _, note := range notes {
		program, _ := os.ReadFile(note) // its container has just gone
		used = append(used, strings.TrimSpace(string(program)))
	}
	return used, err
}

// ShimmedPod is a pod that runs, and the version of its shim.
type ShimmedPod struct {
	Sandbox, UID, Version string
	// Runc is set for a pod from before an adoption, which calls the machine's own.
	Runc string
	// Runtime is set for a pod that an earlier release of that runtime still runs.
	Runtime api.ComponentName
}

// OnOtherShims lists the pods whose shim is not that of the containerd with this digest.
func (d *Daemon) OnOtherShims(ctx context.Context, layout Layout, digest string) ([]ShimmedPod, error) {
	m, s := d.machine, d.machine.Store()
	known := s.Versions(api.Containerd)
	if len(known) < 2 && !layout.HasEarlierPods {
		return nil, nil
	}
	running, errRunning := programs(m)
	baked, _, errBaked := s.Baked()
	if err := errors.Join(errRunning, errBaked); err != nil {
		return nil, err
	}
	shims := map[string]ShimmedPod{}
	for dir, program := range running {
		var pod ShimmedPod
		switch from := path.Base(path.Dir(program)); {
		case !isShim(program) || from == digest || componentOf(program).IsRuntime():
			continue
		case inStore(program):
			pod.Version = known[from]
		case !layout.HasEarlierPods || !isFromBeforeAdoption(dir, program):
			continue // another runtime's own shim, which no pin changes
		case strings.HasSuffix(program, " (deleted)"):
			pod.Runc = baked.Components[api.Runc].Version // its package has been upgraded since, so its own version is not known
		default:
			pod.Version, pod.Runc = baked.Components[api.Containerd].Version, baked.Components[api.Runc].Version
		}
		if id := sandboxOf(dir); id != "" {
			shims[id] = pod
		}
	}
	if len(shims) == 0 {
		return nil, nil
	}
	sandboxes, err := d.Sandboxes(ctx)
	var pods []ShimmedPod
	for _, sandbox := range sandboxes {
		if pod, ok := shims[sandbox.GetId()]; ok && sandbox.GetState() == cri.PodSandboxState_SANDBOX_READY {
			pod.Sandbox, pod.UID = sandbox.GetId(), sandbox.GetMetadata().GetUid()
			pods = append(pods, pod)
		}
	}
	return pods, err
}

// componentOf returns the component that a program of the store belongs to.
func componentOf(program string) api.ComponentName {
	if !inStore(program) {
		return ""
	}
	return api.ComponentName(path.Base(path.Dir(path.Dir(program))))
}

// sandboxOf returns the id that the shim in a folder of /proc was started for. It is empty if that has just ended.
func sandboxOf(dir string) string {
	line, _ := os.ReadFile(dir + "/cmdline")
	args := strings.Split(string(line), "\x00")
	if i := slices.Index(args, "-id"); i >= 0 && i+1 < len(args) {
		return args[i+1]
	}
	return ""
}

// OnShimsOf returns the ids of the sandboxes that are seen to run on the shim of the containerd with this digest.
func OnShimsOf(m *machine.Machine, digest string) (map[string]bool, error) {
	running, err := programs(m)
	return onShimsOf(running, digest), err
}

func onShimsOf(running map[string]string, digest string) map[string]bool {
	ids := map[string]bool{}
	for dir, program := range running {
		if id := sandboxOf(dir); id != "" && isShim(program) && path.Dir(program) == store.ComponentDir(api.Containerd, digest) {
			ids[id] = true
		}
	}
	return ids
}

// isFromBeforeAdoption reports whether a shim outside the store is runc's, started by a containerd that was not ours.
func isFromBeforeAdoption(dir, program string) bool {
	environment, _ := os.ReadFile(dir + "/environ") // it has just ended
	return strings.HasPrefix(path.Base(program), shimProgram) && !strings.Contains(string(environment), store.Current)
}

// HasShims reports whether any pod runs.
func HasShims(m *machine.Machine) bool {
	running, _ := programs(m) // without /proc there is nothing to go by
	return slices.ContainsFunc(slices.Collect(maps.Values(running)),
		func(program string) bool { return inStore(program) && isShim(program) })
}
