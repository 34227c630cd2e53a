// Package join gets the node its certificate, and has the kubelet register it.
package join

import (
	"context"
	"errors"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const registerPatience = 90 * time.Second

// Enrol gets the node a certificate if it has none, and asks the cluster what the node has yet to know of it.
// A node that has joined needs no API server for it. first, unless it is nil, is stored with the certificate.
func Enrol(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig, name string, first *journal.FirstJoin) error {
	if err := ensureCredential(ctx, m, j, config, name, first); err != nil || m.DryRun {
		return err
	}
	err := Learn(ctx, m, j, config)
	if err != nil && kubelet.Configured(m) && ctx.Err() == nil {
		slog.Warn(err.Error() + "; the node has joined, and goes on with what it knew")
		return nil
	}
	return err
}

// AwaitNode returns once the Node exists. Without a CNI it stays NotReady, which is no failure.
// fresh is true if the kubelet has just started.
func AwaitNode(ctx context.Context, services systemd.Services, node kubelet.Node, fresh bool) error {
	server := node.Config.Cluster.Server
	client, err := kube.AsNode(server)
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
	pace := retry.Backoff{Next: 50 * time.Millisecond, Most: time.Second}
	for start := time.Now(); ; {
		switch err := registered(); {
		case err == nil, services.Machine.DryRun && apierrors.IsNotFound(err):
			return nil
		case !apierrors.IsNotFound(err):
			return unreachable(ctx, server, err)
		case time.Since(start) > registerPatience:
			return errors.New("the kubelet has not registered its Node; see `journalctl -u kubelet`")
		}
		if err := pace.Sleep(ctx); err != nil {
			return err
		}
	}
}
