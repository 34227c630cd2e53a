package boot

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/node/setup"
	"github.com/nodekiln/nodekiln/agent/internal/node/spare"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// ErrUpdating says that the updater has the node in hand.
var ErrUpdating = errors.New("a switch is under way, or has left the node broken")

// Plan is what the steps make of one config on one machine.
type Plan struct {
	Image store.Image
	Setup setup.Setup

	services service.Runner
	set      store.Set
	node     kubelet.Node
	update   journal.Update
	// first is nil on a node that was adopted, or that joined with agent 0.1.0.
	first *journal.FirstJoin
}

// NewPlan finds every fault of a config that shows without a cluster, before anything is changed.
func NewPlan(services service.Runner, config *api.NodeConfig) (*Plan, error) {
	m := services.Machine
	s := m.Store()
	image, errImage := s.Image()
	set, _, errSet := s.Current()
	if err := cmp.Or(errImage, errSet); err != nil {
		return nil, exit.Refuse("%w; run the agent on a disk from `nodekiln build`", err)
	}
	p := &Plan{
		Image: image, Setup: setup.Of(image), services: services,
		node: kubelet.Node{Config: config, Providers: image.Providers, Binary: set.Components[api.Kubelet].SHA256},
	}
	if err := p.Setup.CheckConfig(config); err != nil {
		return nil, err
	}
	var err error
	if p.update, err = journal.ReadUpdate(m); err != nil {
		return nil, err
	}
	if err := p.loadFirstJoin(); err != nil {
		return nil, err
	}
	if p.set, err = p.Render(set); err != nil {
		return nil, err
	}
	// A node that has lost its journal keeps the name that it has a certificate for.
	p.node.Name = join.Name(m)
	if p.node.Name == "" || config.Name != "" {
		if p.node.Name, err = host.Name(m, config, services.Journal); err != nil {
			return nil, err
		}
	}
	if err := join.Check(m, services.Journal.Member, config, p.node.Name); err != nil {
		return nil, err
	}
	if p.node.Resolver, err = p.Setup.Resolver(m, config); err != nil {
		return nil, fmt.Errorf("choosing the pods' resolver: %w", err)
	}
	return p, nil
}

// loadFirstJoin reads what was settled at the node's first join, or settles it for a machine that has yet to join.
func (p *Plan) loadFirstJoin() (err error) {
	m := p.services.Machine
	if p.first, err = journal.ReadFirstJoin(m); err != nil {
		return err
	}
	if p.first == nil {
		p.first = p.Setup.FirstJoin(m, p.services.Journal)
	}
	if p.first != nil {
		p.node.Inherited = p.first.Kubelet
	}
	return nil
}

// Render returns a set with the config that this node gives it, or says why it cannot run here.
func (p *Plan) Render(set store.Set) (store.Set, error) {
	return p.Setup.Render(p.services.Machine, set, p.node)
}

// StartKubelet runs the kubelet of the current set on a node that has joined. It needs no API server.
func (p *Plan) StartKubelet(ctx context.Context, set store.Set) error {
	node := p.node
	node.Binary, node.DNS = set.Components[api.Kubelet].SHA256, join.KnownDNS(p.services.Journal, node.Config)
	return p.Setup.StartKubelet(ctx, p.services, node)
}

// Updating reports whether the updater has the node in hand.
func (p *Plan) Updating() bool { return p.update.Phase.InSwitch() || p.update.Broken != "" }

// Restore repeats what the steps did on the machine itself, but for the guard and the images. It needs no API server,
// and one part that fails does not hold up the others. The warnings name programs that it cannot put back.
func (p *Plan) Restore(ctx context.Context) (warnings []string, err error) {
	if p.Updating() {
		return nil, ErrUpdating
	}
	warnings, err = spare.Restore(p.services.Machine, p.set)
	return warnings, errors.Join(err, p.host(ctx),
		containerd.Start(ctx, p.services, p.set, p.Setup.Containerd(), p.node.Config.Containerd.Mirrors), p.StartKubelet(ctx, p.set))
}
