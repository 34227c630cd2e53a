package containerd

import (
	"cmp"
	"context"
	"fmt"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Sandboxes lists all, whatever their state.
func (d *Daemon) Sandboxes(ctx context.Context) ([]*cri.PodSandbox, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	list, err := d.CRI.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("listing sandboxes: %w", err)
	}
	return list.GetItems(), nil
}

// IsStatic reports whether a sandbox is that of anything but a pod from the API server.
func IsStatic(sandbox *cri.PodSandbox) bool {
	return sandbox.GetAnnotations()["kubernetes.io/config.source"] != "api"
}

// Containers lists those in one state, in a sandbox or, if that is empty, in all.
func (d *Daemon) Containers(ctx context.Context, sandbox string, state cri.ContainerState) ([]*cri.Container, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	filter := &cri.ContainerFilter{PodSandboxId: sandbox, State: &cri.ContainerStateValue{State: state}}
	list, err := d.CRI.ListContainers(ctx, &cri.ListContainersRequest{Filter: filter})
	if err != nil {
		return nil, fmt.Errorf("listing containers: %w", err)
	}
	return list.GetContainers(), nil
}

// RemoveSandboxes stops and removes those that are chosen, with their containers. The kubelet must be stopped.
func (d *Daemon) RemoveSandboxes(ctx context.Context, chosen func(*cri.PodSandbox) bool) error {
	all, err := d.Sandboxes(ctx)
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
	return d.sandboxStatus(ctx, id).GetLinux().GetNamespaces().GetOptions().GetNetwork() == cri.NamespaceMode_NODE
}

// PodAddress is empty for a sandbox on the host's network.
func (d *Daemon) PodAddress(ctx context.Context, id string) string {
	return d.sandboxStatus(ctx, id).GetNetwork().GetIp()
}

// sandboxStatus is nil if containerd does not tell.
func (d *Daemon) sandboxStatus(ctx context.Context, id string) *cri.PodSandboxStatus {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	answer, _ := d.CRI.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: id})
	return answer.GetStatus()
}

// stopGrace is the time that Kubernetes gives a pod by default.
const stopGrace = 30

func (d *Daemon) removeSandbox(ctx context.Context, sandbox *cri.PodSandbox) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	// To stop a sandbox kills its containers, so they are asked first.
	containers, _ := d.CRI.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: sandbox.GetId()}})
	for _, container := range containers.GetContainers() {
		_, _ = d.CRI.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: container.GetId(), Timeout: stopGrace})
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
