// Package settings lays a pool's config over a node's, and works out what a change of them costs.
package settings

import (
	"bytes"
	"maps"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/nodekiln/nodekiln/api"
)

// Overlay returns the NodeConfig that a node acts on. The pool may be nil.
// containerd's runtimes and TOML stay the node's own, since they can be merged only for a given containerd.
func Overlay(node *api.NodeConfig, pool *api.PoolConfig) *api.NodeConfig {
	if pool == nil {
		return node
	}
	merged := *node
	merged.Kubelet = OverlayKubelet(node.Kubelet, pool.Kubelet)
	merged.Containerd.Mirrors = overlayMap(node.Containerd.Mirrors, pool.Containerd.Mirrors)
	merged.Sysctls = overlayMap(node.Sysctls, pool.Sysctls)
	merged.Modules, merged.TrustedCAs = union(node.Modules, pool.Modules), union(node.TrustedCAs, pool.TrustedCAs)
	if guard := pool.RouterAdvertisements; !guard.IsZero() {
		if guard.Policy == api.GuardUplink && len(guard.Uplinks) == 0 {
			guard.Uplinks = node.RouterAdvertisements.Uplinks
		}
		merged.RouterAdvertisements = guard
	}
	return &merged
}

// OverlayKubelet goes into mappings, and replaces lists whole.
func OverlayKubelet(under, over api.KubeletSettings) api.KubeletSettings {
	merged := overlayMap(under, over)
	for name, value := range over {
		if bytes.HasPrefix(value, []byte("{")) && bytes.HasPrefix(under[name], []byte("{")) {
			merged[name], _ = jsonpatch.MergePatch(under[name], value) // both are objects
		}
	}
	return merged
}

func overlayMap[M ~map[string]V, V any](under, over M) M {
	merged := M{}
	maps.Copy(merged, under)
	maps.Copy(merged, over)
	return merged
}

func union(first, second []string) []string {
	all := slices.Clone(first)
	for _, item := range second {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}
