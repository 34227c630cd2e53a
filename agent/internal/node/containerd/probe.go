package containerd

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

const probeLabel = "nodekiln.dev/probe"

// ErrContainer is a probe's failure that a running kubelet can cause. It stops every sandbox that it does not know
// within seconds, and CRI may go on calling that sandbox ready for seconds more.
var ErrContainer = errors.New("starting a container")

// Probe starts a container with resource limits, through CRI, the shim and runc, and stops it.
func (d *Daemon) Probe(ctx context.Context, image string) error {
	return d.probe(ctx, image, "", false)
}

// ProbeHandler is Probe under another runtime.
func (d *Daemon) ProbeHandler(ctx context.Context, image, handler string) error {
	return d.probe(ctx, image, handler, false)
}

// ProbeExec is Probe, with an exec in that container.
func (d *Daemon) ProbeExec(ctx context.Context, image string) error {
	return d.probe(ctx, image, "", true)
}

// Exec runs a second process in a container of the sandbox image. That holds one program, which prints its version for -v.
func (d *Daemon) Exec(ctx context.Context, container string) error {
	ctx, cancel := context.WithTimeout(ctx, criTimeout)
	defer cancel()
	answer, err := d.CRI.ExecSync(ctx, &cri.ExecSyncRequest{ContainerId: container, Cmd: []string{"/proc/1/exe", "-v"}, Timeout: 15})
	if err != nil {
		return fmt.Errorf("exec in a container: %w", err)
	} else if code := answer.GetExitCode(); code != 0 {
		return fmt.Errorf("exec in a container ended with code %d", code)
	}
	return nil
}

func (d *Daemon) probe(ctx context.Context, image, handler string, exec bool) error {
	defer d.stopProbes(ctx)
	bounded, cancel := context.WithTimeout(ctx, criTimeout)
	defer cancel()
	hostNetwork := &cri.NamespaceOption{Network: cri.NamespaceMode_NODE, Pid: cri.NamespaceMode_CONTAINER}
	config := &cri.PodSandboxConfig{
		Metadata: &cri.PodSandboxMetadata{Name: "probe", Namespace: "nodekiln", Uid: uuid.NewString()},
		Labels:   map[string]string{probeLabel: "true"},
		// The kubelet deletes PATH* with a container. With no log path, that is /bin.
		LogDirectory: machine.Run,

		Linux: &cri.LinuxPodSandboxConfig{
			CgroupParent: "system.slice", SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: hostNetwork},
		},
	}
	sandbox, err := d.CRI.RunPodSandbox(bounded, &cri.RunPodSandboxRequest{Config: config, RuntimeHandler: handler})
	if err != nil {
		return fmt.Errorf("starting a sandbox: %w", err)
	}
	container, err := d.startContainer(bounded,
		&cri.CreateContainerRequest{PodSandboxId: sandbox.GetPodSandboxId(), SandboxConfig: config, Config: &cri.ContainerConfig{
			Metadata: &cri.ContainerMetadata{Name: "probe"},
			Image:    &cri.ImageSpec{Image: image},
			LogPath:  "probe.log",
			Linux: &cri.LinuxContainerConfig{
				Resources: &cri.LinuxContainerResources{
					MemoryLimitInBytes: 64 << 20, CpuShares: 1024, CpuPeriod: 100_000, CpuQuota: 100_000,
				},

				SecurityContext: &cri.LinuxContainerSecurityContext{NamespaceOptions: hostNetwork},
			},
		}})
	if err == nil && exec {
		err = d.Exec(bounded, container)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrContainer, err)
	}
	return nil
}

// stopProbes leaves their removal to the kubelet's garbage collector, which also stops any that this cannot.
// containerd panics if a sandbox is removed while the kubelet is stopping its container.
func (d *Daemon) stopProbes(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, criTimeout)
	defer cancel()
	all, _ := d.Sandboxes(ctx)
	for _, sandbox := range all {
		if sandbox.GetLabels()[probeLabel] != "" && sandbox.GetState() == cri.PodSandboxState_SANDBOX_READY {
			_, _ = d.CRI.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: sandbox.GetId()})
		}
	}
}

func (d *Daemon) startContainer(ctx context.Context, request *cri.CreateContainerRequest) (id string, err error) {
	created, err := d.CRI.CreateContainer(ctx, request)
	if err != nil {
		return "", err
	}
	id = created.GetContainerId()
	if _, err := d.CRI.StartContainer(ctx, &cri.StartContainerRequest{ContainerId: id}); err != nil {
		return "", err
	}
	answer, err := d.CRI.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id})
	if status := answer.GetStatus(); err == nil && status.GetState() != cri.ContainerState_CONTAINER_RUNNING {
		return "", fmt.Errorf("it ended at once, with code %d", status.GetExitCode())
	}
	return id, err
}
