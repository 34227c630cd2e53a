package apply

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/api"
)

// emptyNode stops the kubelet, so that no pod starts in a way that the old set could not take back.
func (a *activeSwitch) emptyNode(ctx context.Context) error {
	state := a.Record.State()
	if err := a.machine.Systemd.Stop(ctx, kubelet.Unit); err != nil || !state.Drained {
		return err
	}
	daemon, err := containerd.Connect(a.machine)
	if err != nil {
		return err
	}
	defer daemon.Close()
	// After a reboot, containerd is not up yet.
	if err = a.From.runContainerd(ctx); err == nil {
		err = daemon.RemoveSandboxes(ctx, func(*cri.PodSandbox) bool { return true })
	}
	if err != nil && state.Broken == "" {
		return fmt.Errorf("emptying the node: %w", err)
	}
	return nil
}

// dropNewPods removes only the pods that it sees on the new set's shim, which the old set could not take back.
// If the shim is the same, the node was emptied. A containerd that does not answer has most likely started none.
func (a *activeSwitch) dropNewPods(ctx context.Context) {
	// A kubelet that runs on would start more, and can crash containerd by stopping a sandbox that is being removed.
	if a.machine.Systemd.Stop(ctx, kubelet.Unit) != nil {
		return
	}
	onNew, errShims := containerd.OnShimsOf(a.machine, a.To.Set.Components[api.Containerd].SHA256)
	daemon, errDaemon := containerd.Connect(a.machine)
	if errDaemon != nil {
		return
	}
	defer daemon.Close()
	if errShims == nil {
		_ = daemon.RemoveSandboxes(ctx, func(sandbox *cri.PodSandbox) bool { return onNew[sandbox.GetId()] })
	}
}

// IsDrained reports whether the node has no pod that a drain would evict. That is also so at a boot, when no pod runs yet.
func (p *Plan) IsDrained(ctx context.Context) (bool, error) {
	m := p.Services.Machine
	if !containerd.HasShims(m) {
		return true, nil
	}
	client, err := m.AsNode(p.Config.Cluster.Server)
	if err != nil {
		return false, err
	}
	pods, err := kube.ListMetadata(ctx, client, "/api/v1/pods", "spec.nodeName="+p.Name+",status.phase!=Succeeded,status.phase!=Failed")
	if err != nil {
		return false, fmt.Errorf("listing the node's pods, to see whether it is drained: %w", err)
	}
	return !slices.ContainsFunc(pods, func(pod metav1.PartialObjectMetadata) bool {
		owner := metav1.GetControllerOf(&pod)
		return pod.Annotations[corev1.MirrorPodAnnotationKey] == "" && (owner == nil || owner.Kind != "DaemonSet")
	}), nil
}
