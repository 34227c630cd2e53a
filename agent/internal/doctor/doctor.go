// Package doctor says what is wrong with a node. It changes nothing.
package doctor

import (
	"cmp"
	"context"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// Level is how a check came out.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Fault   Level = "fault"
)

// Check is one finding. Unless it is OK, its detail ends with the remedy.
type Check struct {
	Name   string `json:"name"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
}

// Result is a whole examination. It is OK if no check found a fault.
type Result struct {
	OK     bool         `json:"ok"`
	Checks []Check      `json:"checks"`
	Links  []guard.Link `json:"links"`
}

type doctor struct {
	Result
	machine *machine.Machine
	// config is empty if the file is not valid.
	config *api.NodeConfig
}

// Examine runs every check that can run.
func Examine(ctx context.Context, root, configPath string) Result {
	d := &doctor{Result: Result{OK: true, Links: []guard.Link{}}, machine: &machine.Machine{Root: root, DryRun: true}}
	config, _, err := spec.LoadNodeConfig(configPath)
	d.config = cmp.Or(config, &api.NodeConfig{RouterAdvertisements: api.RouterAdvertisements{Policy: api.GuardUplink}})
	d.judge("config", configPath+" is valid", err)
	d.steps()
	if config != nil {
		d.dns(ctx)
		d.clock(ctx)
		d.membership(ctx)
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
		d.drift(ctx)
	}
	return d.Result
}

func (d *doctor) add(name string, level Level, detail string) {
	d.OK = d.OK && level != Fault
	d.Checks = append(d.Checks, Check{name, level, strings.ReplaceAll(detail, "\n", " | ")})
}

func (d *doctor) judge(name, detail string, fault error) {
	if fault != nil {
		d.add(name, Fault, fault.Error())
	} else {
		d.add(name, OK, detail)
	}
}
