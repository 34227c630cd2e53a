package containerd

import (
	"context"
	"os"
	"path"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// OnOtherRuntimes lists the pods for which a process runs of another release of a runtime than the set's, as gVisor's kernel does.
// A runtime such as crun leaves no process behind, so it has no such pods.
func (d *Daemon) OnOtherRuntimes(ctx context.Context, set store.Set) ([]ShimmedPod, error) {
	if len(api.Runtimes(set.Components)) == 0 {
		return nil, nil
	}
	running, err := programs(d.machine)
	if err != nil {
		return nil, err
	}
	// Each such process has the id of its sandbox among its arguments.
	byArgument := map[string]api.ComponentName{}
	for dir, program := range running {
		if name := componentOf(program); name.IsRuntime() && path.Dir(program) != set.Dir(name) {
			line, _ := os.ReadFile(dir + "/cmdline") // it has just ended
			for argument := range strings.SplitSeq(string(line), "\x00") {
				byArgument[argument] = name
			}
		}
	}
	if len(byArgument) == 0 {
		return nil, nil
	}
	sandboxes, err := d.Sandboxes(ctx)
	var pods []ShimmedPod
	for _, sandbox := range sandboxes {
		if name := byArgument[sandbox.GetId()]; name != "" && sandbox.GetState() == cri.PodSandboxState_SANDBOX_READY {
			pods = append(pods, ShimmedPod{
				Sandbox: sandbox.GetId(), UID: sandbox.GetMetadata().GetUid(), Runtime: name,
				Version: set.Components[api.Containerd].Version,
			})
		}
	}
	return pods, err
}
