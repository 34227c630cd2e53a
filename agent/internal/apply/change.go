package apply

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"

	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
	"github.com/nodekiln/nodekiln/internal/settings"
)

// Change leads from the set that a node runs to another.
type Change struct {
	From, To *Plan
	// Packages is nil unless the pool's pin of them changes, or the node has fallen behind it.
	Packages *journal.PackageChange
}

// Impact works out what the two configs differ by, and what that takes.
func (c Change) Impact() settings.Impact {
	from, to := c.From, c.To
	impacts := []settings.Impact{
		settings.OfKubelet(from.KubeletSettings(), to.KubeletSettings()),
		settings.OfHost(from.Config.Sysctls, to.Config.Sysctls, from.Config.TrustedCAs, to.Config.TrustedCAs),
	}
	// Two releases spell one config differently, so the new config is compared on the old release.
	if same, err := to.Render(from.Set.Components, to.Written); err == nil {
		to = same
	}
	impacts = append(impacts, settings.OfContainerd(from.Set.Config[render.ConfigFile], to.Set.Config[render.ConfigFile]))
	return settings.Greatest(impacts...)
}

// Verify finds what would fail, without a change to anything that runs. It leaves the new set in the store.
func (c Change) Verify(ctx context.Context) error {
	m, to := c.To.Services.Machine, c.To
	if c.differs(render.KubeletFile) {
		if problems := to.KubeletSettings().CheckMerged(); problems != nil {
			return exit.Refuse("%s", problems[0].Brief())
		}
	}
	for i, layer := range to.Written.ContainerdLayers() {
		if layer.Config != c.From.Written.ContainerdLayers()[i].Config {
			if err := runtimeconfig.CheckKeys(to.Set.Components[api.Containerd].Version, layer); err != nil {
				return exit.Refuse("containerd.config %w", err)
			}
		}
	}
	if err := host.CheckTuning(ctx, m, c.From.Config, to.Config); err != nil {
		return err
	}
	if c.changesServer() {
		if err := to.reach(ctx); err != nil && c.From.reach(ctx) == nil {
			return err
		}
	}
	if m.DryRun {
		return nil
	}
	if _, err := m.Store().Add(to.Set); err != nil {
		return err
	}
	if c.replaces(api.Containerd) || c.differs(render.ConfigFile) {
		if err := containerd.Rehearse(ctx, m, to.Set, to.Setup.Containerd()); err != nil {
			// containerd may quote its config.
			return exit.With(exit.Code(err), cmp.Or(ctx.Err(), errors.New(to.Describe(err))))
		}
	}
	return nil
}

func (c Change) differs(files ...string) bool {
	return slices.ContainsFunc(files, func(file string) bool { return c.From.Set.Config[file] != c.To.Set.Config[file] })
}

func (c Change) replaces(name api.ComponentName) bool {
	return c.From.Set.Components[name].SHA256 != c.To.Set.Components[name].SHA256
}

func (c Change) changesConfig() bool {
	return c.differs(render.NodeFile, render.PoolFile, render.KubeletFile, render.UnitsFile)
}

func (c Change) changesServer() bool {
	from, to := c.From.Config.Cluster, c.To.Config.Cluster
	return from.Server != to.Server || from.CA != to.CA
}

func (c Change) changesKernel() bool {
	from, to := c.From.Config, c.To.Config
	return !maps.Equal(from.Sysctls, to.Sysctls) || !slices.Equal(from.Modules, to.Modules) ||
		!reflect.DeepEqual(from.RouterAdvertisements, to.RouterAdvertisements)
}

// changesBothServices is true for what their units read.
func (c Change) changesBothServices() bool {
	return c.differs(render.UnitsFile) || !reflect.DeepEqual(c.From.Config.Proxy, c.To.Config.Proxy)
}

func (c Change) restartsContainerd() bool {
	return c.changesBothServices() || !slices.Equal(containerd.Inputs(c.From.Set), containerd.Inputs(c.To.Set))
}

func (c Change) restartsKubelet() bool {
	from, to := c.From.Config, c.To.Config
	return c.replaces(api.Kubelet) || c.changesBothServices() || c.changesServer() || c.crossesMinor() || c.changesPackages() ||
		settings.OfKubelet(c.From.KubeletSettings(), c.To.KubeletSettings()).Cost != api.CostNothing ||
		!slices.Equal(from.NodeIPs, to.NodeIPs) || from.ExternalCloudProvider != to.ExternalCloudProvider ||
		settings.HugePages(from.Sysctls) != settings.HugePages(to.Sysctls)
}

// touchesPods is false for a change such as that of a label, which needs no probe.
func (c Change) touchesPods() bool {
	return slices.ContainsFunc(api.ComponentsOf(c.To.Set.Components), c.replaces) || c.restartsContainerd() || c.changesKernel() ||
		c.changesPackages()
}

func (c Change) crossesMinor() bool {
	from, to := c.From.Set.Components[api.Containerd], c.To.Set.Components[api.Containerd]
	return versions.StepFor(api.Containerd, from.Version, to.Version) == versions.Drain
}

// recreatesPods is true if the pods that a drain has left must start anew.
func (c Change) recreatesPods() bool { return c.crossesMinor() || c.Impact().RecreatesPods }
