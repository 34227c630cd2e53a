// Package boot runs the steps that turn a machine into a node.
package boot

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"

	"github.com/nodekiln/nodekiln/agent/internal/cloud"
	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/node/spare"
	"github.com/nodekiln/nodekiln/agent/internal/report"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
)

// Step is one stage of the boot. Run again, it changes nothing.
type Step struct {
	Name string
	Run  func(*Plan, context.Context) error
}

// Local lists the steps that need no cluster.
var Local = []Step{{"host", (*Plan).host}, {"guard", (*Plan).guard}, {"runtime", (*Plan).runtime}}

// All is the whole boot, in order.
var All = append(slices.Clone(Local), Step{"join", (*Plan).join}, Step{"report", (*Plan).report})

func (p *Plan) host(ctx context.Context) error {
	j := p.services.Journal
	n := host.Node{
		Image: p.Image.BootImage, Name: p.node.Name, Config: p.node.Config,
		KeepsSwap: string(p.node.ExplicitSettings()["failSwapOn"]) == "false",
	}
	if j.Member != nil {
		n.Direct = j.Member.Service
	}
	var domain string
	if json.Unmarshal(p.node.ExplicitSettings()["clusterDomain"], &domain) == nil && domain != "" && domain != "cluster.local" {
		n.Direct = append(slices.Clone(n.Direct), "."+domain)
	}
	if p.first != nil && cloud.CNIAttachesNICs(j.Instance) {
		n.OwnENIs = p.first.NICs
	}
	return p.Setup.PrepareHost(ctx, p.services.Machine, n)
}

func (p *Plan) guard(ctx context.Context) error {
	m, config := p.services.Machine, p.node.Config
	if err := guard.Enforce(ctx, m, config.RouterAdvertisements); err != nil {
		return err
	}
	return guard.EnforceMetadata(ctx, m, config, p.first != nil)
}

func (p *Plan) runtime(ctx context.Context) error {
	// The daemon alone decides which set a switch that was cut short ends on.
	if p.update.Phase.InSwitch() {
		return cmp.Or(p.startDaemon(ctx), errors.New("the daemon is finishing a switch that was cut short"))
	}
	// On a first boot there is nothing to restore from, and no time goes into reading the programs.
	if m := p.services.Machine; spare.Kept(m) {
		warnings, err := spare.Restore(m, p.set)
		if err != nil {
			return err
		}
		for _, warning := range warnings {
			slog.Warn(warning)
		}
	}
	if err := containerd.Start(ctx, p.services, p.set, p.Setup.Containerd(), p.node.Config.Containerd.Mirrors); err != nil {
		return err
	}
	return containerd.Preload(ctx, p.services.Machine, p.Setup.Containerd(), p.node.Config)
}

func (p *Plan) join(ctx context.Context) error {
	m, j := p.services.Machine, p.services.Journal
	before := len(m.Changes)
	config := p.node.Config
	applicant := join.Applicant{Name: p.node.Name, Config: config, Method: p.Setup.JoinMethod(config, j.Instance), First: p.first}
	if err := join.EnsureCredential(ctx, m, j, applicant); err != nil {
		return err
	}
	if err := p.askCluster(ctx); err != nil {
		return err
	}
	if err := p.applyClusterSettings(ctx); err != nil {
		return err
	}
	if err := p.StartKubelet(ctx, p.set); err != nil {
		return err
	}
	j.Applied = journal.Digest(p.node.Config)
	if m.DryRun && join.Name(m) == "" {
		return nil
	}
	if err := join.AwaitNode(ctx, p.services, p.node, len(m.Changes) > before); err != nil {
		// The daemon looks after the node while the API server is away.
		return cmp.Or(p.startDaemon(ctx), err)
	}
	return nil
}

// askCluster lets a node that has joined go on without an API server.
func (p *Plan) askCluster(ctx context.Context) error {
	m := p.services.Machine
	if m.DryRun {
		return nil
	}
	err := p.Setup.AskCluster(ctx, m, p.services.Journal, p.node.Config)
	if err != nil && kubelet.Configured(m) && ctx.Err() == nil {
		slog.Warn(err.Error() + "; the node has joined, and goes on with what it knew")
		return nil
	}
	return err
}

// applyClusterSettings completes the earlier steps with what the cluster has just said: addresses that no proxy reaches, and whether swap
// stays on.
func (p *Plan) applyClusterSettings(ctx context.Context) error {
	if err := p.loadFirstJoin(); err != nil || p.services.Machine.DryRun {
		return err
	}
	if p.node.Config.Proxy == nil && p.node.Inherited["failSwapOn"] == nil {
		return nil
	}
	quiet := *p
	quiet.services.Machine = p.services.Machine.Quiet()
	if err := quiet.host(ctx); err != nil {
		return err
	}
	return quiet.runtime(ctx)
}

func (p *Plan) report(ctx context.Context) error {
	m, config := p.services.Machine, p.node.Config
	if m.DryRun && join.Name(m) == "" {
		return p.startDaemon(ctx)
	}
	client, err := m.AsNode(config.Cluster.Server)
	if err != nil {
		return err
	}
	if config.Pool == "" {
		err = report.Label(ctx, m, p.services.Journal, client, cloud.Labels(p.services.Journal.Instance, config.Labels))
	} else if p.services.Journal.Member.Managed() {
		var status api.KilnNodeStatus
		if status, err = report.Observe(ctx, m, config, p.services.Journal.Instance, p.update); err == nil {
			err = report.Send(ctx, m, client, p.node.Name, status, report.EqualButForDropCount)
		}
	}
	// The daemon also keeps the guard, so it starts whether or not the report got through.
	return cmp.Or(p.startDaemon(ctx), err)
}

func (p *Plan) startDaemon(ctx context.Context) error {
	return p.services.Ensure(ctx, systemd.AgentUnit, p.set.Components[api.Agent].SHA256)
}
