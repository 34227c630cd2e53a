// Package report tells the cluster what a node has and runs.
package report

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodekiln/nodekiln/agent/internal/guard"
	"github.com/nodekiln/nodekiln/agent/internal/kube"
	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/agent/internal/runtime"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/store"
	"github.com/nodekiln/nodekiln/internal/version"
)

// maxUplinks is the CRD's bound.
const maxUplinks = 64

// Observe reads the node's state. While CRI does not answer, containerd is not listed as running.
func Observe(ctx context.Context, m *machine.Machine, config *api.NodeConfig) (api.KilnNodeStatus, error) {
	s := store.Store{Root: m.Root}
	set, id, errSet := s.Current()
	image, errImage := s.Image()
	filter, errGuard := guard.Observe(config.RouterAdvertisements.Policy)
	daemon, errDaemon := runtime.Connect()
	if errDaemon == nil {
		defer daemon.Close()
	}
	if err := errors.Join(errSet, errImage, errGuard, errDaemon); err != nil {
		return api.KilnNodeStatus{}, err
	}
	running := maps.Clone(set.Components)
	running[api.Agent] = api.Release{Version: version.Version, SHA256: running[api.Agent].SHA256}
	if answer, err := daemon.Version(ctx); err != nil {
		delete(running, api.Containerd)
	} else if pinned := running[api.Containerd]; !runtime.SameVersion(answer, pinned.Version) {
		running[api.Containerd] = api.Release{Version: answer}
	}
	filter.Uplinks = filter.Uplinks[:min(len(filter.Uplinks), maxUplinks)]
	return api.KilnNodeStatus{Labels: config.Labels, Taints: config.Taints, Image: image.BootImage, Set: id, Running: running, Guard: filter.GuardStatus}, nil
}

type operation struct {
	Op    string             `json:"op"`
	Path  string             `json:"path"`
	Value api.KilnNodeStatus `json:"value"`
}

// Send writes the status of the node's KilnNode, if it differs.
func Send(ctx context.Context, m *machine.Machine, client kube.Client, name string, status api.KilnNodeStatus) error {
	path := "/apis/" + api.Version + "/kilnnodes/" + name
	record, err := kube.Get[api.KilnNode](ctx, client, path)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no KilnNode %s; restore it, or replace the node", name)
	} else if err != nil {
		return fmt.Errorf("reading the KilnNode: %w", err)
	}
	if equality.Semantic.DeepEqual(record.Status, status) {
		return nil
	}
	if err := kube.Patch(ctx, client, path+"/status", types.JSONPatchType, []operation{{"add", "/status", status}}); err != nil {
		return fmt.Errorf("writing the KilnNode's status: %w", err)
	}
	m.Changed("reported to KilnNode " + name)
	return nil
}
