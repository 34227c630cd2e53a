// Package boot runs the steps that turn a machine into a node.
package boot

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/boot/scripts"
	"github.com/nodekiln/nodekiln/agent/internal/cloud"
	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/join/token"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/packages"
	"github.com/nodekiln/nodekiln/agent/internal/node/spare"
	"github.com/nodekiln/nodekiln/agent/internal/report"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
)

// Node is a machine on its way through the steps.
type Node struct {
	*apply.Plan

	// file is the NodeConfig as its file has it, with its token. It is nil if that cannot be read.
	file *api.NodeConfig
	// hasRun is false until the kubelet has first been started. From then on, only package apply changes the set.
	hasRun bool
	// mayAskAhead is true if the step "join" follows. request is then the one that has begun, if any has.
	mayAskAhead bool
	request     *join.Ahead
	packages    packages.Watcher
}

// Step is one stage of the boot. Run again, it changes nothing.
type Step struct {
	Name string
	Run  func(*Node, context.Context) error
}

const runtimeStep = "runtime"

// Local lists the steps that need no cluster.
var Local = []Step{{"host", (*Node).PrepareHost}, {"guard", (*Node).Guard}, {runtimeStep, (*Node).runtime}}

// All is the whole boot, in order.
var All = append(slices.Clone(Local), Step{"join", (*Node).join}, Step{"report", (*Node).report})

func (n *Node) runtime(ctx context.Context) error {
	m := n.Services.Machine
	// The daemon alone decides which set a switch that was cut short ends on.
	if update, err := journal.ReadUpdate(m); err != nil {
		return err
	} else if update.Phase.InSwitch() {
		return cmp.Or(n.startDaemon(ctx), errors.New("the daemon is finishing a switch that was cut short"))
	}
	// No time goes into reading the programs, unless one was written or this step has failed. The daemon reads them all.
	hasFailed := n.Services.Journal.Steps[runtimeStep].Error != ""
	if spare.Kept(m) && (hasFailed || !spare.Untouched(m, n.Set)) {
		warnings, err := spare.Restore(m, n.Set)
		if err != nil {
			return err
		}
		for _, warning := range warnings {
			slog.Warn(warning)
		}
	}
	if err := n.Tune(ctx); err != nil && !n.hasRun {
		return err
	} else if err != nil {
		slog.Warn(err.Error()) // a new kernel may have dropped a sysctl, which must not keep its node down
	}
	if err := n.startContainerd(ctx); err != nil {
		return err
	}
	return n.Setup.PrepareKubelet(ctx, n.Services, n.Kubelet())
}

// startContainerd returns once it has the images.
func (n *Node) startContainerd(ctx context.Context) error {
	m := n.Services.Machine
	var beside errgroup.Group
	if !n.hasRun {
		if err := containerd.CheckImage(ctx, m, n.Set, api.Containerd, api.Runc); err != nil {
			return err
		}
		own, applicant := m.Copy(), n.applicant()
		beside.Go(func() error { return n.prepareJoin(ctx, own, applicant) })
	}
	err := n.StartContainerd(ctx)
	if err == nil {
		err = containerd.Preload(ctx, m, n.Setup.Containerd(), n.Config)
	}
	return cmp.Or(beside.Wait(), err)
}

// prepareJoin runs while containerd starts. A machine whose programs are not as pinned takes no name.
func (n *Node) prepareJoin(ctx context.Context, m *machine.Machine, applicant join.Applicant) error {
	if err := containerd.CheckImage(ctx, m, n.Set, api.Kubelet, api.Kubeadm); err != nil {
		return err
	}
	if n.mayAskAhead && !m.DryRun && n.Setup.OwnsHost() && n.Config.Cluster.Method() == api.JoinByToken && join.Name(m) == "" {
		n.request = join.AskAhead(ctx, m, applicant)
	}
	return nil
}

func (n *Node) applicant() join.Applicant {
	withToken := *n.Config
	if n.file != nil {
		withToken.Cluster.Token = n.file.Cluster.Token
	}
	method := n.Setup.JoinMethod(n.Config, n.Services.Journal.Instance)
	return join.Applicant{Name: n.Name, Config: &withToken, Method: method, First: n.First}
}

func (n *Node) join(ctx context.Context) error {
	m, j := n.Services.Machine, n.Services.Journal
	before, applicant := len(m.Changes), n.applicant()
	if n.request != nil {
		applicant.Method = n.request
	}
	if err := join.EnsureCredential(ctx, m, j, applicant); err != nil {
		return err
	}
	if err := n.askCluster(ctx); err != nil {
		return err
	}
	if err := n.applyClusterSettings(ctx); err != nil {
		return err
	}
	if err := n.StartKubelet(ctx); err != nil {
		return err
	}
	j.Applied = journal.Digest(cmp.Or(n.file, n.Config))
	if m.DryRun && join.Name(m) == "" {
		return nil
	}
	if j.Member.InPool() != "" {
		_, _ = n.packages.Status(m, "") // while the kubelet starts, so that the report finds it done
	}
	if err := join.AwaitNode(ctx, n.Services, n.Kubelet(), len(m.Changes) > before); err != nil {
		// The daemon looks after the node while the API server is away.
		return cmp.Or(n.startDaemon(ctx), err)
	}
	return cmp.Or(scripts.StartAfterJoin(ctx, m), n.followCARotation(ctx))
}

// followCARotation leaves a node that gets no new certificate running on its old one.
func (n *Node) followCARotation(ctx context.Context) error {
	if !n.hasRun || !n.Setup.OwnsHost() || n.Services.Journal.Member.Enrols() {
		return nil
	}
	if err := token.RenewForNewCA(ctx, n.Services.Machine, n.Services.Journal, n.Config, n.Name); err != nil {
		slog.Warn(err.Error())
	}
	return n.StartKubelet(ctx)
}

// askCluster lets a node that has joined go on without an API server.
func (n *Node) askCluster(ctx context.Context) error {
	m := n.Services.Machine
	if m.DryRun {
		return nil
	}
	err := n.Setup.AskCluster(ctx, m, n.Services.Journal, n.Config)
	if err != nil && n.hasRun && ctx.Err() == nil {
		slog.Warn(err.Error() + "; the node has joined, and goes on with what it knew")
		return nil
	}
	return err
}

// applyClusterSettings completes the earlier steps with what the cluster has just said: the kubelet's settings, addresses that no proxy
// reaches, and whether swap stays on.
func (n *Node) applyClusterSettings(ctx context.Context) error {
	if n.Services.Machine.DryRun || n.hasRun && n.Config.Proxy == nil {
		return nil
	}
	if !n.hasRun {
		next, err := n.Refreshed()
		if err != nil {
			return err
		}
		n.Plan = next
	}
	quiet := n.Quiet()
	if err := cmp.Or(quiet.PrepareHost(ctx), quiet.StartContainerd(ctx)); err != nil || n.Config.Proxy == nil {
		return err
	}
	return containerd.Preload(ctx, quiet.Services.Machine, n.Setup.Containerd(), n.Config)
}

func (n *Node) report(ctx context.Context) error {
	m, j := n.Services.Machine, n.Services.Journal
	if m.DryRun && join.Name(m) == "" {
		return n.startDaemon(ctx)
	}
	client, err := m.AsNode(n.Config.Cluster.Server)
	if err != nil {
		return err
	}
	if j.Member.InPool() == "" {
		err = report.Label(ctx, m, j, client, cloud.Labels(j.Instance, n.Config.Labels))
	} else if j.Member.Managed() {
		err = n.sendReport(ctx, client)
	}
	// The daemon also keeps the guard and asks for a pool, so it starts whatever came of the report.
	return cmp.Or(n.startDaemon(ctx), err)
}

func (n *Node) sendReport(ctx context.Context, client kube.Client) error {
	m := n.Services.Machine
	update, err := journal.ReadUpdate(m)
	if err != nil {
		return err
	}
	status, err := report.Observe(ctx, m, n.Config, n.Services.Journal, update)
	if err != nil {
		return err
	}
	status.Packages, _ = n.packages.Status(m, update.Phase) // the status says that it cannot tell, and the daemon why
	return report.Send(ctx, m, client, n.Name, status, func(stored, now api.KilnNodeStatus) bool {
		stored.Packages.Upload = "" // only the daemon sends that
		return report.EqualButForDropCount(stored, now)
	})
}

func (n *Node) startDaemon(ctx context.Context) error {
	return n.Services.Ensure(ctx, systemd.AgentUnit, n.Set.Components[api.Agent].SHA256)
}
