package rollout

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
	"github.com/nodekiln/nodekiln/internal/settings"
)

// ConfigChange is the name of a Change that is one of the pool's config.
const ConfigChange api.ComponentName = "config"

// Target is all that a pool asks of its nodes at one time.
type Target struct {
	Pins Pins
	// Config is nil for none. ConfigID names it.
	Config   *api.PoolConfig
	ConfigID string
	Packages []api.PackagePin

	allowDowngrade bool
}

// newTarget returns a pool's target of one time.
func newTarget(pool *api.KilnPool, pins api.Pins) Target {
	t := Target{Pins: pins.Components, Config: pins.Config, ConfigID: pins.Config.ID(), allowDowngrade: Rules(pool).AllowDowngrade}
	t.Packages = slices.SortedFunc(slices.Values(pins.Packages), func(a, b api.PackagePin) int {
		return cmp.Compare(a.System(), b.System())
	})
	return t
}

func (t Target) stored() api.Pins {
	return api.Pins{Components: t.Pins, Config: t.Config, Packages: t.Packages}
}

// TargetOf returns what the pool's spec asks for. Its config may be one that is not valid.
func TargetOf(pool *api.KilnPool) Target {
	config, _ := pool.Spec.Config.Checked()
	return newTarget(pool, api.Pins{Components: PinsOf(pool), Config: config, Packages: pool.Spec.Packages})
}

// Revision names the target. With no config and no packages it is that of the pins.
func (t Target) Revision() string {
	if t.Config == nil && t.Packages == nil {
		return Revision(t.Pins)
	}
	parts := []string{Revision(t.Pins), t.ConfigID}
	for _, pin := range t.Packages {
		parts = append(parts, pin.SHA256)
	}
	return digest(parts...)
}

// withPins returns the target of a node that takes only some of the pins.
func (t Target) withPins(pins Pins) Target {
	t.Pins = pins
	return t
}

func isConfig(c Change) bool { return c.Component == ConfigChange }

func isAgent(c Change) bool { return c.Component == api.Agent }

// configRefusal says why a node cannot take the target's config, if that differs from its own.
func configRefusal(report *api.KilnNodeStatus, t Target, changed []Change) error {
	switch {
	case t.Config == nil || report.Config.ID == t.ConfigID:
	case !canConfigure(report) && !slices.ContainsFunc(changed, isAgent):
		return errors.New("its agent cannot take spec.config; pin a later agent")
	case report.Config.Adopted && (len(t.Config.Kubelet) > 0 || !t.Config.Containerd.IsZero()):
		return errors.New("it was adopted, so another tool owns its kubelet's and containerd's settings; " +
			"take kubelet and containerd out of spec.config, or give adopted nodes a pool of their own")
	}
	return nil
}

func canConfigure(report *api.KilnNodeStatus) bool {
	return slices.Contains(report.Capabilities, api.CanConfigure)
}

// awaitsNewAgent reports whether an agent that has just been replaced has left the order's config or packages to the new one.
func (p *planner) awaitsNewAgent(m *member) bool {
	report := &m.Record.Status
	isComing := report.Running[api.Agent].SHA256 != report.Installed[api.Agent].SHA256
	return report.Config.ID != p.target.ConfigID && (canConfigure(report) || isComing) ||
		report.Packages.Pin != p.target.packagesID(report) && (canPatchPackages(report) || isComing)
}

type estimateKey struct{ configID, kubelet string }

// configStep returns what the pool's config takes on a node: by its agent's word once that has staged it, and until then by an estimate.
func (p *planner) configStep(m *member) versions.Step {
	cost, status := m.progress(p.id).Cost, m.Record.Status.Config
	if cost == "" {
		key := estimateKey{status.ID, status.Kubelet}
		if _, known := p.estimates[key]; !known {
			p.estimates[key] = EstimateConfig(p.Pool, status, p.target.Config).Cost
		}
		cost = p.estimates[key]
	}
	switch cost {
	case api.CostNothing:
		return versions.Switch
	case api.CostRestart:
		return versions.Restart
	}
	return versions.Drain
}

// EstimateConfig returns what it would take to bring a node to a config.
func EstimateConfig(pool *api.KilnPool, status api.ConfigStatus, to *api.PoolConfig) settings.Impact {
	var own api.KubeletSettings
	_ = json.Unmarshal([]byte(status.Kubelet), &own) // without them, the kubelet's defaults count
	return settings.Estimate(own, KnownConfig(pool, status.ID), to)
}

// KnownConfig returns the config that a node's report names. For one that the pool has forgotten, the approved one stands in.
func KnownConfig(pool *api.KilnPool, id string) *api.PoolConfig {
	s := pool.Status.Rollout
	switch {
	case id == "" || s == nil:
		return nil
	case s.Previous != nil && s.Previous.Config.ID() == id:
		return s.Previous.Config
	case s.OnTrial.ID() == id:
		return s.OnTrial
	}
	return s.Approved.Config
}
