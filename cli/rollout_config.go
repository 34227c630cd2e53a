package cli

import (
	"maps"
	"slices"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/internal/settings"
)

// forecastConfig shows the difference in the pool's config, and the most that it costs on any node.
func (f *poolForecast) forecastConfig(pool *api.KilnPool, nodes []rollout.Node) {
	target, impacts := rollout.TargetOf(pool), map[api.ConfigStatus]settings.Impact{}
	for _, n := range nodes {
		status := n.Record.Status.Config
		if _, known := impacts[status]; known || n.Node == nil || status.ID == target.ConfigID {
			continue
		}
		impacts[status] = rollout.EstimateConfig(pool, status, target.Config)
		if f.Config == nil {
			f.Config = settings.Diff(rollout.KnownConfig(pool, status.ID), target.Config)
		}
	}
	if len(impacts) == 0 {
		return
	}
	switch impact := settings.Greatest(slices.Collect(maps.Values(impacts))...); impact.Cost {
	case api.CostDrain:
		f.Notes = append(f.Notes, "the config takes a drain, for "+impact.Why)
	case api.CostRestart:
		f.Notes = append(f.Notes, "the config takes a restart, for "+impact.Why+": open exec, attach and port-forward streams are cut")
	default:
		f.Notes = append(f.Notes, "the config takes no restart")
	}
}
