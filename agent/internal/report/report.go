// Package report tells the cluster what a node has and runs.
package report

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodekiln/nodekiln/agent/internal/cloud"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/node/setup"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/redact"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
	"github.com/nodekiln/nodekiln/internal/settings"
	"github.com/nodekiln/nodekiln/internal/version"
)

// The CRD's bounds.
const (
	maxUplinks = 64
	maxPods    = 256
	maxPlugins = 32
	maxKubelet = 4096
)

// Observe reads the node's state, but for its packages, which cost more to read.
// While CRI does not answer, containerd is not listed as running.
func Observe(
	ctx context.Context, m *machine.Machine, config *api.NodeConfig, j *journal.Journal, update journal.Update,
) (api.KilnNodeStatus, error) {
	s := m.Store()
	set, id, errSet := s.Current()
	baked, _, errBaked := s.Baked()
	image, errImage := s.Image()
	filter, errGuard := guard.Observe(m, config.RouterAdvertisements.Policy)
	runtime, errContainerd := m.Systemd.Inspect(ctx, containerd.Unit)
	node, errKubelet := m.Systemd.Inspect(ctx, kubelet.Unit)
	agent, errAgent := m.Systemd.Inspect(ctx, systemd.AgentUnit)
	repairs, errRepairs := journal.ReadRepairs(m)
	boot, errBoot := m.BootID()
	daemon, errDaemon := containerd.Connect(m)
	if errDaemon == nil {
		defer daemon.Close()
	}
	if err := errors.Join(errSet, errBaked, errImage, errGuard, errContainerd, errKubelet, errAgent, errRepairs, errBoot,
		errDaemon); err != nil {
		return api.KilnNodeStatus{}, err
	}
	filter.Uplinks = filter.Uplinks[:min(len(filter.Uplinks), maxUplinks)]
	status := api.KilnNodeStatus{
		Labels: cloud.Labels(j.Instance, config.Labels), Taints: render.OwnTaints(config), Image: image.BootImage,
		Guard: filter.GuardStatus,
		Set:   id, Running: maps.Clone(set.Components), Installed: set.Components, Baked: baked.Components,
		Repairs: repairs, MTU: host.MTU(m), Kernel: host.Kernel(m), BootID: boot, RebootPending: host.RebootPending(m, image.BootImage),
		Restarts: int32(runtime.Restarts + node.Restarts + agent.Restarts), Broken: update.Broken, Capabilities: api.Capabilities,
	}
	status.Running[api.Agent] = api.Release{Version: version.Version, SHA256: cmp.Or(m.OwnAgent(), set.Components[api.Agent].SHA256)}
	// An image records no version for its agent.
	for _, releases := range []map[api.ComponentName]api.Release{status.Installed, status.Baked} {
		if releases[api.Agent].SHA256 == status.Running[api.Agent].SHA256 {
			releases[api.Agent] = status.Running[api.Agent]
		}
	}
	if update.Order != "" {
		status.Progress = &api.Progress{Order: update.Order, Phase: update.Phase, Message: update.Message, Cost: update.Cost}
	}
	status.Config = configStatus(m, j, set)
	layout := setup.Of(image, config.Cluster).Containerd()
	answer, errVersion := daemon.Version(ctx)
	old, errOld := daemon.OnOtherShims(ctx, layout, set.Components[api.Containerd].SHA256)
	outlived, errOutlived := daemon.OnOtherRuntimes(ctx, set)
	if errVersion != nil || errOld != nil || errOutlived != nil {
		delete(status.Running, api.Containerd)
	} else if !versions.Same(answer, set.Components[api.Containerd].Version) {
		status.Running[api.Containerd] = api.Release{Version: answer}
	}
	foreign := containerd.ForeignPlugins(m, set, layout)
	status.OldShims, status.ForeignPlugins = oldShims(append(old, outlived...)), foreign[:min(len(foreign), maxPlugins)]
	return status, nil
}

func configStatus(m *machine.Machine, j *journal.Journal, set store.Set) (status api.ConfigStatus) {
	config, err := render.ConfigOf(set)
	if err != nil {
		return status // a set of agent 0.1.0 has none
	}
	status.ID, status.Adopted = config.Pool.ID(), config.Node.Adopted
	status.Unapplied = fmt.Sprintf("%.1000s", redact.Of(config.Node).Hide(j.Steps[journal.ConfigStep].Error))
	own := config.Node.Kubelet
	if first, _ := journal.ReadFirstJoin(m); first != nil { // they serve only an estimate
		own = settings.OverlayKubelet(first.Kubelet, own)
	}
	own = settings.MayDrain(own)
	if text, _ := json.Marshal(own); len(own) > 0 && len(text) <= maxKubelet {
		status.Kubelet = string(text)
	}
	return status
}

func oldShims(pods []containerd.ShimmedPod) *api.OldShims {
	if len(pods) == 0 {
		return nil
	}
	old := &api.OldShims{Oldest: pods[0].Version}
	for _, pod := range pods {
		old.Pods = append(old.Pods, fmt.Sprintf("%.64s", pod.UID))
		old.Runc = cmp.Or(old.Runc, pod.Runc)
		if pod.Runtime != "" && !slices.Contains(old.Runtimes, pod.Runtime) {
			old.Runtimes = append(old.Runtimes, pod.Runtime)
		}
		if versions.IsOlder(pod.Version, old.Oldest) {
			old.Oldest = pod.Version
		}
	}
	slices.Sort(old.Pods)
	slices.Sort(old.Runtimes)
	old.Pods = slices.Compact(old.Pods)
	old.Count, old.Pods = int32(len(old.Pods)), old.Pods[:min(len(old.Pods), maxPods)]
	return old
}

type operation struct {
	Op    string             `json:"op"`
	Path  string             `json:"path"`
	Value api.KilnNodeStatus `json:"value"`
}

// Equal compares two reports.
func Equal(a, b api.KilnNodeStatus) bool { return equality.Semantic.DeepEqual(a, b) }

// EqualButForDropCount is Equal, but for how many packets were dropped: a pod must not be able to make its node write all the time.
func EqualButForDropCount(a, b api.KilnNodeStatus) bool {
	a.Guard.Dropped, b.Guard.Dropped = min(a.Guard.Dropped, 1), min(b.Guard.Dropped, 1)
	return Equal(a, b)
}

// Send writes the status of the node's KilnNode, unless it is the same by that measure.
func Send(
	ctx context.Context, m *machine.Machine, client kube.Client, name string, status api.KilnNodeStatus,
	same func(a, b api.KilnNodeStatus) bool,
) error {
	path := kube.KilnNodes + "/" + name
	record, err := kube.Get[api.KilnNode](ctx, client, path)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no KilnNode %s; restore it, or run `nodekiln-agent reset` and join again", name)
	} else if err != nil {
		return fmt.Errorf("reading the KilnNode: %w", err)
	}
	if same(record.Status, status) {
		return nil
	}
	return m.Do("reported to KilnNode "+name, func() error {
		if err := kube.Patch(ctx, client, path+"/status", types.JSONPatchType, []operation{{"add", "/status", status}}); err != nil {
			return fmt.Errorf("writing the KilnNode's status: %w", err)
		}
		return nil
	})
}

// Withdraw erases the report of a node that is about to stop reporting, if the API server can be reached. The daemon must have ended.
func Withdraw(ctx context.Context, m *machine.Machine, server string, member *journal.Member) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if client, err := m.AsNode(server); err == nil && member.Managed() {
		_ = Send(ctx, m.Quiet(), client, member.Name, api.KilnNodeStatus{}, Equal) // the controller still compares it with the Node
	}
}
