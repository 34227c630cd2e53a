// Package join gets the node its certificate, and has the kubelet register it.
package join

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/journal"
	"github.com/nodekiln/nodekiln/agent/internal/kube"
	"github.com/nodekiln/nodekiln/agent/internal/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const registerPatience = 90 * time.Second

// Start gets the node a certificate if it has none, and runs the kubelet. A node that has joined needs no API server for it.
func Start(ctx context.Context, services systemd.Services, node kubelet.Node) error {
	m, j, server := services.Machine, services.Journal, node.Config.Cluster.Server
	if err := ensureCredential(ctx, m, j, node.Config, node.Name); err != nil {
		return err
	}
	if m.DryRun {
		node.DNS = KnownDNS(j, node.Config)
		return kubelet.Start(ctx, services, node)
	}
	client, err := kube.AsNode(server)
	if err != nil {
		return err
	}
	if asksDNS(node.Config) {
		if err := learnDNS(ctx, client, j); err != nil {
			return err
		}
	}
	node.DNS = KnownDNS(j, node.Config)
	return kubelet.Start(ctx, services, node)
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

func asksDNS(config *api.NodeConfig) bool {
	return !config.Adopted && len(config.Cluster.DNS) == 0 && config.Kubelet["clusterDNS"] == nil
}

// KnownDNS returns what the cluster has said of its resolver, unless the config names one.
func KnownDNS(j *journal.Journal, config *api.NodeConfig) journal.DNS {
	if !asksDNS(config) || j.Member == nil || j.Member.DNS == nil {
		return journal.DNS{}
	}
	return *j.Member.DNS
}

// learnDNS asks once, so that later boots need no API server to start the kubelet.
func learnDNS(ctx context.Context, client kube.Client, j *journal.Journal) error {
	if j.Member.DNS != nil {
		return nil
	}
	var dns journal.DNS
	published, err := kube.Get[corev1.ConfigMap](ctx, client, "/api/v1/namespaces/kube-system/configmaps/kubelet-config")
	if err == nil {
		err = yaml.Unmarshal([]byte(published.Data["kubelet"]), &dns)
	}
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		slog.Warn("the cluster publishes no kubelet-config, so pods get the node's resolver; set cluster.dns")
	} else if err != nil {
		return fmt.Errorf("reading the cluster's DNS address: %w; set cluster.dns", err)
	}
	j.Member.DNS = &dns
	return j.Save()
}
