// Package doctor says what is wrong with a node. It changes nothing.
package doctor

import (
	"cmp"
	"context"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/node/applied"
	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/node/setup"
	"github.com/nodekiln/nodekiln/agent/internal/node/source"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/checks"
)

// Result is a whole examination.
type Result struct {
	checks.Result

	Links []guard.Link `json:"links"`
}

type doctor struct {
	Result
	machine *machine.Machine
	setup   setup.Setup
	// config is the one that the node runs on. It is empty if there is none.
	config *api.NodeConfig
}

// Examine runs every check that can run.
func Examine(ctx context.Context, m *machine.Machine, configPath string) Result {
	d := &doctor{Result: Result{Links: []guard.Link{}}, machine: m.Dry()}
	image, _ := m.Store().Image() // the check of drift names one that cannot be read
	_, errFile := source.Load(m, configPath)
	config, _ := applied.Config(m, configPath) // it can fail only as the file does
	d.config = cmp.Or(config, &api.NodeConfig{RouterAdvertisements: api.RouterAdvertisements{Policy: api.GuardUplink}})
	d.setup = setup.Of(image, d.config.Cluster)
	d.config.Cluster.Server = kube.NodeAccess(m.Root, d.config.Cluster.Server).Host
	d.addOutcome("config", configPath+" is valid", errFile)
	d.steps()
	if d.config.Cluster.Server != "" {
		d.dns(ctx)
		d.clock(ctx)
		d.membership(ctx)
		d.pool()
	}
	d.cgroups()
	d.disk()
	d.services(ctx)
	d.guard()
	d.metadata()
	d.lookups(ctx)
	d.logins(ctx)
	d.overrides()
	if config != nil {
		d.mirrors()
		d.dropIns()
		d.drift(ctx)
	}
	return d.Result
}

func (d *doctor) add(name string, level checks.Level, detail string) {
	d.Add(name, level, strings.ReplaceAll(detail, "\n", " | "))
}

func (d *doctor) addOutcome(name, detail string, fault error) {
	if fault != nil {
		d.add(name, checks.Fault, fault.Error())
	} else {
		d.add(name, checks.OK, detail)
	}
}
