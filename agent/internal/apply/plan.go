// Package apply is the one way in which a running node changes: it verifies a set, switches to it, probes it, and commits or goes back.
// A pool's order, an edited NodeConfig and a new agent all take it.
package apply

import (
	"errors"
	"fmt"

	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/node/applied"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/node/setup"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// ErrUpdating says that a switch has the node in hand.
var ErrUpdating = errors.New("a switch is under way, or has left the node broken")

// Plan is one set, and all that it takes to run it on this machine.
type Plan struct {
	Image store.Image
	Setup setup.Setup
	Set   store.Set
	// Written is what the set was rendered from, and Config the same with the pool's part merged in.
	Written render.Config
	Config  *api.NodeConfig
	// Name is the Node's.
	Name string
	// First is nil on a node that was adopted, or that joined with agent 0.1.0.
	First    *journal.FirstJoin
	Services service.Runner
}

// New renders a config for the current components.
// It finds every fault of the config that shows without a cluster, before anything is changed.
func New(services service.Runner, config render.Config) (*Plan, error) {
	set, _, err := services.Machine.Store().Current()
	if err != nil {
		return nil, exit.Refuse("%w; run the agent on a disk from `nodekiln build`", err)
	}
	p, err := open(services, set, config)
	if err != nil {
		return nil, err
	}
	if err := p.Setup.CheckConfig(config.Node); err != nil {
		return nil, err
	}
	if err := join.Check(services.Machine, services.Journal.Member, p.Config, p.Name); err != nil {
		return nil, err
	}
	return p.Render(set.Components, config)
}

// Stored returns the plan of the set that a link picks, as that was rendered. With no config in it, the error is applied.ErrNone.
func Stored(services service.Runner, link string) (*Plan, error) {
	set, config, err := applied.Load(services.Machine, link)
	if err != nil {
		return nil, err
	}
	return open(services, set, config)
}

func open(services service.Runner, set store.Set, config render.Config) (*Plan, error) {
	m := services.Machine
	image, err := m.Store().Image()
	if err != nil {
		return nil, exit.Refuse("%w; run the agent on a disk from `nodekiln build`", err)
	}
	p := &Plan{Image: image, Setup: setup.Of(image, config.Node.Cluster), Set: set, Written: config, Config: config.Merged(),
		Services: services}
	// A node that has lost its journal keeps the name that it has a certificate for.
	if p.Name = join.Name(m); p.Name == "" || p.Config.Name != "" {
		if p.Name, err = p.Setup.Name(m, services.Journal, p.Config); err != nil {
			return nil, err
		}
	}
	return p, p.loadFirstJoin()
}

// loadFirstJoin reads what was settled at the node's first join, or settles it for a machine that has yet to join.
func (p *Plan) loadFirstJoin() (err error) {
	m := p.Services.Machine
	if p.First, err = journal.ReadFirstJoin(m); err == nil && p.First == nil {
		p.First = p.Setup.FirstJoin(m, p.Services.Journal)
	}
	return err
}

// Render returns the plan for other components or another config, or says why they cannot run here. It reads the facts anew.
func (p *Plan) Render(components map[api.ComponentName]api.Release, config render.Config) (*Plan, error) {
	next := *p
	next.Written, next.Config = config, config.Merged()
	facts, err := next.facts()
	if err != nil {
		return nil, err
	}
	next.Set, err = p.Setup.Render(p.Services.Machine, store.Set{Components: components}, config, facts)
	return &next, err
}

// Refreshed is Render with the plan's own components and config.
func (p *Plan) Refreshed() (*Plan, error) { return p.Render(p.Set.Components, p.Written) }

func (p *Plan) facts() (facts render.Facts, err error) {
	m, j := p.Services.Machine, p.Services.Journal
	if err := p.loadFirstJoin(); err != nil {
		return facts, err
	}
	if p.First != nil {
		facts.Inherited = p.First.Kubelet
	}
	facts.DNS, facts.HasLeft = join.KnownDNS(j, p.Config), j.Member != nil && j.Member.Left
	if facts.Resolver, err = p.Setup.Resolver(m, p.Config); err != nil {
		return facts, fmt.Errorf("choosing the pods' resolver: %w", err)
	}
	facts.Cloud, err = kubelet.OnCloud(m, j)
	return facts, err
}

// KubeletSettings returns those that the set's kubelet runs with, as far as the agent knows them.
func (p *Plan) KubeletSettings() api.KubeletSettings {
	return p.Setup.KubeletSettings(p.Services.Machine, p.Set)
}

// Quiet returns the same plan, for changes that are not worth listing.
func (p *Plan) Quiet() *Plan {
	quiet := *p
	quiet.Services.Machine = p.Services.Machine.Quiet()
	return &quiet
}

// Updating reports whether a switch has the node in hand.
func Updating(m *machine.Machine) (bool, error) {
	order, errOrder := journal.ReadUpdate(m)
	edit, errEdit := journal.ReadEdit(m)
	return order.Phase.InSwitch() || order.Broken != "" || edit.Phase.InSwitch(), errors.Join(errOrder, errEdit)
}
