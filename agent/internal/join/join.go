// Package join gets the node its certificate, and has the kubelet register it.
package join

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const registerPatience = 90 * time.Second

// AwaitNode returns once the Node exists. Without a CNI it stays NotReady, which is no failure.
// fresh is true if the kubelet has just started.
func AwaitNode(ctx context.Context, services service.Runner, node kubelet.Node, fresh bool) error {
	m, server := services.Machine, node.Config.Cluster.Server
	client, err := m.AsNode(server)
	if err != nil {
		return err
	}
	registered := func() error {
		_, err := kube.Get[corev1.Node](ctx, client, kube.Nodes+"/"+node.Name)
		return err
	}
	// A kubelet registers only when it starts, so one whose Node was deleted needs a restart.
	if !fresh && apierrors.IsNotFound(registered()) {
		if err := services.Restart(ctx, kubelet.Unit); err != nil {
			return err
		}
	}
	err = retry.Poll(ctx, m.Clock, retry.Growing(50*time.Millisecond, 250*time.Millisecond), registerPatience, func() (bool, error) {
		err := registered()
		if err != nil && !apierrors.IsNotFound(err) {
			return false, Unreachable(ctx, m, server, err)
		}
		return err == nil || m.DryRun, nil
	})
	if errors.Is(err, retry.ErrTimeout) {
		err = errors.New("the kubelet has not registered its Node; see `journalctl -u kubelet`")
		return services.Explain(ctx, err, kubelet.Unit, m.Clock.Now().Add(-10*time.Second))
	}
	return err
}
