package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const probeLabel = "nodekiln.dev/probe"

// ErrContainer is a probe's failure that a running kubelet can cause. It stops every sandbox that it does not know
// within seconds, and CRI may go on calling that sandbox ready for seconds more.
var ErrContainer = errors.New("starting a container")

// Probe starts a container with resource limits, through CRI, the shim and runc, and removes it.
func (d *Daemon) Probe(ctx context.Context, image string) error {
	// What cannot be removed now is tried again by the next probe, and by the kubelet.
	defer func() {
		_ = d.RemoveSandboxes(ctx, func(s *cri.PodSandbox) bool { return s.GetLabels()[probeLabel] != "" })
	}()
	bounded, cancel := context.WithTimeout(ctx, criTimeout)
	defer cancel()
	hostNetwork := &cri.NamespaceOption{Network: cri.NamespaceMode_NODE, Pid: cri.NamespaceMode_CONTAINER}
	config := &cri.PodSandboxConfig{
		Metadata: &cri.PodSandboxMetadata{Name: "probe", Namespace: "nodekiln", Uid: uuid.NewString()},
		Labels:   map[string]string{probeLabel: "true"},
		Linux:    &cri.LinuxPodSandboxConfig{CgroupParent: "system.slice", SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: hostNetwork}},
	}
	sandbox, err := d.CRI.RunPodSandbox(bounded, &cri.RunPodSandboxRequest{Config: config})
	if err != nil {
		return fmt.Errorf("starting a sandbox: %w", err)
	}
	err = d.startContainer(bounded, &cri.CreateContainerRequest{PodSandboxId: sandbox.GetPodSandboxId(), SandboxConfig: config, Config: &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: "probe"},
		Image:    &cri.ImageSpec{Image: image},
		Linux: &cri.LinuxContainerConfig{
			Resources:       &cri.LinuxContainerResources{MemoryLimitInBytes: 64 << 20, CpuShares: 1024, CpuPeriod: 100_000, CpuQuota: 100_000},
			SecurityContext: &cri.LinuxContainerSecurityContext{NamespaceOptions: hostNetwork},
		},
	}})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrContainer, err)
	}
	return nil
}

func (d *Daemon) startContainer(ctx context.Context, request *cri.CreateContainerRequest) error {
	created, err := d.CRI.CreateContainer(ctx, request)
	if err != nil {
		return err
	}
	if _, err := d.CRI.StartContainer(ctx, &cri.StartContainerRequest{ContainerId: created.GetContainerId()}); err != nil {
		return err
	}
	answer, err := d.CRI.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: created.GetContainerId()})
	if status := answer.GetStatus(); err == nil && status.GetState() != cri.ContainerState_CONTAINER_RUNNING {
		return fmt.Errorf("it ended at once, with code %d", status.GetExitCode())
	}
	return err
}

func (d *Daemon) sandboxes(ctx context.Context) ([]*cri.PodSandbox, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	list, err := d.CRI.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("listing sandboxes: %w", err)
	}
	return list.GetItems(), nil
}

// RemoveSandboxes stops and removes those that are chosen, with their containers.
func (d *Daemon) RemoveSandboxes(ctx context.Context, chosen func(*cri.PodSandbox) bool) error {
	all, err := d.sandboxes(ctx)
	if err != nil {
		return err
	}
	// Those with a network of their own go first: their CNI may need its agent, which has the host's.
	for _, onHost := range []bool{false, true} {
		for _, sandbox := range all {
			if chosen(sandbox) && d.onHostNetwork(ctx, sandbox.GetId()) == onHost {
				err = cmp.Or(err, d.removeSandbox(ctx, sandbox))
			}
		}
	}
	return err
}

func (d *Daemon) onHostNetwork(ctx context.Context, id string) bool {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	answer, _ := d.CRI.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: id}) // it only decides the order
	return answer.GetStatus().GetLinux().GetNamespaces().GetOptions().GetNetwork() == cri.NamespaceMode_NODE
}

// stopGrace is the time that Kubernetes gives a pod by default.
const stopGrace = 30

func (d *Daemon) removeSandbox(ctx context.Context, sandbox *cri.PodSandbox) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	// To stop a sandbox kills its containers, so they are asked first.
	containers, _ := d.CRI.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: sandbox.GetId()}})
	for _, container := range containers.GetContainers() {
		if sandbox.GetLabels()[probeLabel] == "" {
			_, _ = d.CRI.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: container.GetId(), Timeout: stopGrace})
		}
	}
	_, err := d.CRI.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: sandbox.GetId()})
	if err == nil {
		_, err = d.CRI.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: sandbox.GetId()})
	}
	if err != nil {
		return fmt.Errorf("removing pod %s/%s: %w", sandbox.GetMetadata().GetNamespace(), sandbox.GetMetadata().GetName(), err)
	}
	return nil
}
