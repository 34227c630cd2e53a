// Package boot runs the steps that turn a machine into a node.
package boot

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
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
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/order"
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

// ErrUpdating says that the updater has the node in hand.
var ErrUpdating = errors.New("a switch is under way, or has left the node broken")

// Plan is what the steps make of one config on one machine.
type Plan struct {
	Image store.Image

	services systemd.Services
	set      store.Set
	node     kubelet.Node
	update   journal.Update
	// first is nil on a node that was adopted, or that joined with agent 0.1.0.
	first *journal.FirstJoin
}

// NewPlan finds every fault of a config that shows without a cluster, before anything is changed.
func NewPlan(services systemd.Services, config *api.NodeConfig) (*Plan, error) {
	m := services.Machine
	s := store.Store{Root: m.Root}
	image, errImage := s.Image()
	set, _, errSet := s.Current()
	if err := cmp.Or(errImage, errSet); err != nil {
		return nil, exit.Refuse("%w; run the agent on a disk from `nodekiln build`", err)
	}
	if adopted := image.Adopted != nil; config.Adopted != adopted {
		return nil, exit.Refuse("`adopted` must be %t on this machine; only `nodekiln-agent adopt` sets it", adopted)
	}
	p := &Plan{Image: image, services: services, node: kubelet.Node{Config: config, Providers: image.Providers, Binary: set.Components[api.Kubelet].SHA256}}
	var err error
	if p.update, err = journal.ReadUpdate(m); err != nil {
		return nil, err
	}
	if err := p.recall(); err != nil {
		return nil, err
	}
	if p.set, err = p.Fit(set); err != nil {
		return nil, err
	}
	// A node that has lost its journal keeps the name that it has a certificate for.
	if p.node.Name = join.Name(m); p.node.Name == "" || config.Name != "" {
		if p.node.Name, err = host.Name(m, config, services.Journal); err != nil {
			return nil, err
		}
	}
	if err := join.Check(m, services.Journal.Member, config, p.node.Name); err != nil {
		return nil, err
	}
	if config.Kubelet["resolvConf"] == nil && !config.Adopted {
		if p.node.Resolver, err = host.Resolver(m); err != nil {
			return nil, fmt.Errorf("choosing the pods' resolver: %w", err)
		}
	}
	return p, nil
}

// recall reads what was settled at the node's first join, or settles it for a machine that has yet to join.
func (p *Plan) recall() (err error) {
	m := p.services.Machine
	if p.first, err = journal.ReadFirstJoin(m); err != nil {
		return err
	}
	if p.first == nil && join.Fresh(m, p.services.Journal, p.node.Config) {
		p.first = &journal.FirstJoin{NICs: host.NICs(m)}
	}
	if p.first != nil {
		p.node.Inherited = p.first.Kubelet
	}
	return nil
}

// Fit returns a set with the config that this node gives it, or says why it cannot run here.
func (p *Plan) Fit(set store.Set) (store.Set, error) {
	if err := host.CheckCgroups(p.services.Machine, set.Components[api.Kubelet].Version, p.node.Chosen()); err != nil && p.Image.Adopted == nil {
		return set, err
	}
	return containerd.Configure(set, p.Image, p.node.Config.Containerd)
}

// StartKubelet runs the kubelet of the current set on a node that has joined. It needs no API server.
func (p *Plan) StartKubelet(ctx context.Context, set store.Set) error {
	node := p.node
	node.Binary, node.DNS = set.Components[api.Kubelet].SHA256, join.KnownDNS(p.services.Journal, node.Config)
	return kubelet.Start(ctx, p.services, node)
}

func (p *Plan) host(ctx context.Context) error {
	if p.Image.Adopted != nil {
		return host.PrepareAdopted(ctx, p.services.Machine, p.Image)
	}
	j := p.services.Journal
	n := host.Node{Image: p.Image.BootImage, Name: p.node.Name, Config: p.node.Config, KeepsSwap: string(p.node.Chosen()["failSwapOn"]) == "false"}
	if j.Member != nil {
		n.Direct = j.Member.Service
	}
	var domain string
	if json.Unmarshal(p.node.Chosen()["clusterDomain"], &domain) == nil && domain != "" && domain != "cluster.local" {
		n.Direct = append(slices.Clone(n.Direct), "."+domain)
	}
	if p.first != nil && j.Instance != nil && j.Instance.Cloud == api.AWS {
		n.OwnENIs = p.first.NICs
	}
	return host.Prepare(ctx, p.services.Machine, n)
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
	if order.InSwitch(p.update.Phase) {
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
	if err := containerd.Start(ctx, p.services, p.set, p.Image, p.node.Config.Containerd.Mirrors); err != nil {
		return err
	}
	return containerd.Preload(ctx, p.services.Machine, p.Image, p.node.Config)
}

// Updating reports whether the updater has the node in hand.
func (p *Plan) Updating() bool { return order.InSwitch(p.update.Phase) || p.update.Broken != "" }

// Restore repeats what the steps did on the machine itself, but for the guard and the images. It needs no API server,
// and one part that fails does not hold up the others. The warnings name programs that it cannot put back.
func (p *Plan) Restore(ctx context.Context) (warnings []string, err error) {
	if p.Updating() {
		return nil, ErrUpdating
	}
	warnings, err = spare.Restore(p.services.Machine, p.set)
	return warnings, errors.Join(err, p.host(ctx), containerd.Start(ctx, p.services, p.set, p.Image, p.node.Config.Containerd.Mirrors), p.StartKubelet(ctx, p.set))
}

func (p *Plan) join(ctx context.Context) error {
	m, j := p.services.Machine, p.services.Journal
	before := len(m.Changes)
	if err := join.Enrol(ctx, m, j, p.node.Config, p.node.Name, p.first); err != nil {
		return err
	}
	if err := p.heedCluster(ctx); err != nil {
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

// heedCluster completes the earlier steps with what the cluster has just said: addresses that no proxy reaches, and whether swap stays on.
func (p *Plan) heedCluster(ctx context.Context) error {
	if err := p.recall(); err != nil || p.services.Machine.DryRun {
		return err
	}
	if p.node.Config.Adopted || p.node.Config.Proxy == nil && p.node.Inherited["failSwapOn"] == nil {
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
	client, err := kube.AsNode(config.Cluster.Server)
	if err != nil {
		return err
	}
	if config.Pool == "" {
		err = report.Label(ctx, m, p.services.Journal, client, cloud.Labels(p.services.Journal.Instance, config.Labels))
	} else if p.services.Journal.Member.Managed() {
		var status api.KilnNodeStatus
		if status, err = report.Observe(ctx, m, config, p.services.Journal.Instance, p.update); err == nil {
			err = report.Send(ctx, m, client, p.node.Name, status, report.Alike)
		}
	}
	// The daemon also keeps the guard, so it starts whether or not the report got through.
	return cmp.Or(p.startDaemon(ctx), err)
}

func (p *Plan) startDaemon(ctx context.Context) error {
	return p.services.Ensure(ctx, systemd.AgentUnit, p.set.Components[api.Agent].SHA256)
}
