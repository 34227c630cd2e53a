// Package shutdown ends the pods that a drain leaves, as they ask to be ended, before the machine goes down.
package shutdown

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// The kubelet notes on each container what it needs to stop it after the pod is gone from the API server.
const (
	graceKey   = "io.kubernetes.pod.terminationGracePeriod"
	preStopKey = "io.kubernetes.container.preStopHandler"
	portsKey   = "io.kubernetes.container.ports"

	// leastGrace is what the kubelet grants a container whose hook has used up its time.
	leastGrace = 2 * time.Second
)

// The order in which pods end: a CNI's agent has the host's network, and the API server is a static pod.
const (
	onPodNetwork = iota
	onHostNetwork
	static
	turns
)

type pod struct {
	parts   machine.Parts
	sandbox *cri.PodSandbox
	address string
	// sidecars names its init containers, in their order.
	sidecars []string
}

// EndPods runs each container's preStop hook, and stops it within its pod's grace period. The kubelet must be stopped.
// The API server tells of sidecars, and of the address of a pod on the host's network. Pods end without it too.
func EndPods(ctx context.Context, m *machine.Machine, daemon *containerd.Daemon, server string) error {
	all, err := daemon.Sandboxes(ctx)
	if err != nil {
		return err
	}
	var byTurn [turns][]pod
	client, errClient := m.AsNode(server)
	for _, sandbox := range all {
		if sandbox.GetState() != cri.PodSandboxState_SANDBOX_READY {
			continue
		}
		p, turn := pod{parts: m.Parts, sandbox: sandbox, address: daemon.PodAddress(ctx, sandbox.GetId())}, onPodNetwork
		if containerd.IsStatic(sandbox) {
			turn = static
		} else if p.address == "" {
			turn = onHostNetwork
		}
		if errClient == nil {
			errClient = p.learn(ctx, client)
		}
		byTurn[turn] = append(byTurn[turn], p)
	}
	for _, pods := range byTurn {
		var group sync.WaitGroup
		for _, p := range pods {
			group.Go(func() { p.end(ctx, daemon) })
		}
		group.Wait()
	}
	return ctx.Err()
}

// learn returns an error only if the API server does not answer, and so is not worth asking again.
func (p *pod) learn(ctx context.Context, client kube.Client) error {
	meta := p.sandbox.GetMetadata()
	found, err := kube.Get[corev1.Pod](ctx, client, "/api/v1/namespaces/"+meta.GetNamespace()+"/pods/"+meta.GetName())
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil
	} else if err != nil {
		return err
	}
	p.address = cmp.Or(p.address, found.Status.PodIP)
	for _, c := range found.Spec.InitContainers {
		p.sidecars = append(p.sidecars, c.Name)
	}
	return nil
}

// end starts all hooks at once. It signals a sidecar only once the main containers, and the sidecars after it, have ended.
func (p pod) end(ctx context.Context, daemon *containerd.Daemon) {
	containers, err := daemon.Containers(ctx, p.sandbox.GetId(), cri.ContainerState_CONTAINER_RUNNING)
	p.warn(err)
	place := func(c *cri.Container) int {
		if i := slices.Index(p.sidecars, c.GetMetadata().GetName()); i >= 0 {
			return i
		}
		return len(p.sidecars)
	}
	ended := make([]sync.WaitGroup, len(p.sidecars)+1)
	for _, c := range containers {
		ended[place(c)].Add(1)
	}
	waitFrom := func(first int) {
		for i := first; i < len(ended); i++ {
			ended[i].Wait()
		}
	}
	for _, c := range containers {
		go func() {
			defer ended[place(c)].Done()
			deadline := p.parts.Clock.Now().Add(grace(c))
			p.warn(p.preStop(ctx, daemon, c, deadline))
			waitFrom(place(c) + 1)
			left := max(deadline.Sub(p.parts.Clock.Now()), leastGrace)
			bounded, cancel := context.WithTimeout(ctx, left+time.Minute)
			defer cancel()
			_, err := daemon.CRI.StopContainer(bounded,
				&cri.StopContainerRequest{ContainerId: c.GetId(), Timeout: int64(left.Round(time.Second).Seconds())})
			p.warn(err)
		}()
	}
	waitFrom(0)
}

func grace(c *cri.Container) time.Duration {
	seconds, err := strconv.ParseInt(c.GetAnnotations()[graceKey], 10, 32)
	if err != nil {
		seconds = corev1.DefaultTerminationGracePeriodSeconds
	}
	return time.Duration(seconds) * time.Second
}

// warn only logs: a pod that cannot be ended well must not keep its node from a reboot.
func (p pod) warn(err error) {
	if err != nil {
		slog.Warn(fmt.Sprintf("ending pod %s/%s: %v", p.sandbox.GetMetadata().GetNamespace(), p.sandbox.GetMetadata().GetName(), err))
	}
}
