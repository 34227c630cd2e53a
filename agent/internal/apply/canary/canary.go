// Package canary runs a static pod through the node's kubelet, to test what the probe does not reach: the pod network, and exec.
package canary

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	baselinePatience = time.Minute
	// spareRoom is how many more pods a node must have room for. A full kubelet kills another pod to admit a static one,
	// and the scheduler may place some before it sees ours.
	spareRoom = 3
)

// ErrFull says that the pod was not tried, since the node has no room for it.
var ErrFull = errors.New("the node is full")

// Test is one node's.
type Test struct {
	Machine *machine.Machine
	Daemon  *containerd.Daemon
	// Server is the API server, Node the node's name, and Image the sandbox image.
	Server, Node, Image string
}

// Baseline finds out what works before a switch, since only that can be asked of the new set.
func (t Test) Baseline(ctx context.Context) (worked journal.Worked) {
	err := t.checkRoom(ctx, spareRoom)
	if why := containerd.NoNetwork(ctx, t.Machine); why != "" {
		err = errors.New(why)
	}
	if err == nil {
		worked, err = t.runPod(ctx, baselinePatience, true)
	}
	if !worked.Pod {
		for try := 0; try < 3 && !worked.Exec; try++ {
			worked.Exec = t.Daemon.ProbeExec(ctx, t.Image) == nil
		}
	}
	if err != nil && ctx.Err() == nil {
		slog.Info(fmt.Sprintf("the canary tests the pod network: %t, exec: %t; before the switch, %v", worked.Pod, worked.Exec, err))
	}
	return worked
}

// Repeat runs the pod after the switch. Its error is ErrFull if it could not be tried.
func (t Test) Repeat(ctx context.Context, before journal.Worked, patience time.Duration) error {
	// The API server may run on this very node, and be on its way back.
	var err error
	_ = retry.Poll(ctx, t.Machine.Clock, retry.Every(2*time.Second), patience, func() (bool, error) { // err says more
		err = t.checkRoom(ctx, spareRoom)
		return err == nil || errors.Is(err, ErrFull), nil
	})
	if err != nil {
		return err
	}
	worked, err := t.runPod(ctx, patience, before.Exec)
	if !worked.Pod && errors.Is(t.checkRoom(ctx, 1), ErrFull) {
		return ErrFull
	}
	return err
}

func (t Test) checkRoom(ctx context.Context, needed int) error {
	client, err := t.Machine.AsNode(t.Server)
	if err != nil {
		return err
	}
	node, errNode := kube.Get[corev1.Node](ctx, client, kube.Nodes+"/"+t.Node)
	pods, errPods := kube.Count(ctx, client, "/api/v1/pods", "spec.nodeName="+t.Node+",status.phase!=Succeeded,status.phase!=Failed")
	if err := errors.Join(errNode, errPods); err != nil {
		return fmt.Errorf("asking the API server whether a test pod fits: %w", err)
	}
	if int64(pods+needed) > node.Status.Allocatable.Pods().Value() {
		return ErrFull
	}
	return nil
}
