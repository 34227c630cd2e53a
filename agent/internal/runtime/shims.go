package runtime

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/store"
)

// programs maps the /proc folder of each process that runs from the store to its executable.
func programs() (map[string]string, error) {
	processes, err := os.ReadDir("/proc")
	if err != nil {
		return nil, fmt.Errorf("listing processes: %w", err)
	}
	found := map[string]string{}
	for _, process := range processes {
		dir := "/proc/" + process.Name()
		// An error is a kernel thread, or a process that has just ended.
		if program, _ := os.Readlink(dir + "/exe"); strings.HasPrefix(program, store.Dir+"/") {
			found[dir] = program
		}
	}
	return found, nil
}

// InUse lists the store's files that a process runs, or that containerd has noted for a container.
// It calls that shim again to restart or clean up the container, even after the shim has died.
func InUse() ([]string, error) {
	running, err := programs()
	notes, _ := filepath.Glob("/run/containerd/io.containerd.*/*/*/shim-binary-path") // the pattern is constant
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
type ShimmedPod struct{ Sandbox, UID, Version string }

// OnOtherShims lists the pods whose shim is not that of the containerd with this digest.
func (d *Daemon) OnOtherShims(ctx context.Context, s store.Store, digest string) ([]ShimmedPod, error) {
	versions := s.Versions(api.Containerd)
	if len(versions) < 2 {
		return nil, nil
	}
	running, err := programs()
	if err != nil {
		return nil, err
	}
	shims := map[string]string{}
	for dir, program := range running {
		if from := path.Base(path.Dir(program)); strings.HasPrefix(path.Base(program), "containerd-shim") && from != digest {
			line, _ := os.ReadFile(dir + "/cmdline") // it has just ended
			args := strings.Split(string(line), "\x00")
			if i := slices.Index(args, "-id"); i >= 0 && i+1 < len(args) {
				shims[args[i+1]] = versions[from]
			}
		}
	}
	if len(shims) == 0 {
		return nil, nil
	}
	sandboxes, err := d.sandboxes(ctx)
	var pods []ShimmedPod
	for _, sandbox := range sandboxes {
		if version, ok := shims[sandbox.GetId()]; ok && sandbox.GetState() == cri.PodSandboxState_SANDBOX_READY {
			pods = append(pods, ShimmedPod{sandbox.GetId(), sandbox.GetMetadata().GetUid(), version})
		}
	}
	return pods, err
}

// HasShims reports whether any pod runs.
func HasShims() bool {
	running, _ := programs() // without /proc there is nothing to go by
	return slices.ContainsFunc(slices.Collect(maps.Values(running)), func(program string) bool {
		return strings.HasPrefix(path.Base(program), "containerd-shim")
	})
}
