package render

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// table is a TOML table. Users may set any key of any plugin, so its values have no closer type.
type table = map[string]any

const (
	runcShim = "io.containerd.runc.v2"

	criPlugin     = "io.containerd.grpc.v1.cri"
	runtimePlugin = "io.containerd.cri.v1.runtime"
	imagesPlugin  = "io.containerd.cri.v1.images"
)

// containerdConfig writes one whole file, because containerd 1.x lets an import replace a plugin's entire table.
func containerdConfig(containerd, sandbox string, settings api.ContainerdSettings) (string, error) {
	release, err := version.ParseGeneric(containerd)
	if err != nil {
		return "", fmt.Errorf("reading containerd's version: %w", err)
	}
	config := base(release, sandbox, settings.Runtimes)
	var overrides table
	if err := toml.Unmarshal([]byte(settings.Config), &overrides); err != nil {
		return "", exit.Refuse("containerd.config is not TOML: %w; mend it", err)
	}
	if key := misplaced(release, overrides); key != "" {
		return "", exit.Refuse("containerd.config sets %s, which containerd %s would not read; write it for config version %d, or for both",
			key, containerd, config["version"])
	}
	if key := merge(config, overrides); key != nil {
		return "", exit.Refuse("containerd.config changes %s, which the agent sets; remove it", strings.Join(key, "."))
	}
	text, err := toml.Marshal(config)
	if err != nil {
		return "", fmt.Errorf("encoding containerd's config: %w", err)
	}
	return string(text), nil
}

// base uses the lowest config version that a release line reads natively, which keeps a rollback possible.
func base(release *version.Version, sandbox string, handlers map[string]api.RuntimeHandler) table {
	runtimes := table{"runc": handler(api.RuntimeHandler{Type: runcShim})}
	for name, h := range handlers {
		runtimes[name] = handler(h)
	}
	cni := table{"bin_dir": PluginDir}
	if release.AtLeast(version.MajorMinor(2, 1)) {
		cni = table{"bin_dirs": []string{PluginDir}}
	}
	runtime := table{"containerd": table{"runtimes": runtimes}, "cni": cni}
	registry := table{"config_path": HostsDir}
	grpc := table{"address": Socket}
	if release.Major() == 1 {
		runtime["sandbox_image"], runtime["registry"] = sandbox, registry
		return table{"version": int64(2), "grpc": grpc, "plugins": table{criPlugin: runtime}}
	}
	return table{"version": int64(3), "grpc": grpc, "plugins": table{
		runtimePlugin: runtime,
		imagesPlugin:  table{"pinned_images": table{"sandbox": sandbox}, "registry": registry},
	}}
}

func handler(h api.RuntimeHandler) table {
	if h.Type != runcShim {
		return table{"runtime_type": h.Type}
	}
	// Through the link, so that a new runc reaches running pods at once.
	binary := store.Current + "/runc"
	if h.Binary != "" {
		binary = h.Binary
	}
	return table{"runtime_type": h.Type, "options": table{"BinaryName": binary, "SystemdCgroup": true}}
}

// stayedInCRI lists the keys that containerd 2 still reads from the old plugin.
var stayedInCRI = []string{
	"disable_tcp_service", "stream_server_address", "stream_server_port", "stream_idle_timeout", "enable_tls_streaming",
	"x509_key_pair_streaming",
}

// misplaced names an override that belongs to the other config version. containerd would only warn of it.
// One that is written for both versions is dropped, so that a node can move from 1.x to 2.x and back.
func misplaced(release *version.Version, overrides table) string {
	plugins, _ := overrides["plugins"].(table)
	sets := func(plugin, key string) bool {
		keys, _ := plugins[plugin].(table)
		return keys[key] != nil
	}
	for _, name := range slices.Sorted(maps.Keys(plugins)) {
		if strings.Count(name, ".") < 3 {
			return fmt.Sprintf("plugins.%q", name)
		}
		keys, _ := plugins[name].(table)
		onlyIn2 := release.Major() == 1 && (name == runtimePlugin || name == imagesPlugin)
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			onlyIn1 := release.Major() > 1 && name == criPlugin && !slices.Contains(stayedInCRI, key)
			if onlyIn2 && !sets(criPlugin, key) || onlyIn1 && !sets(runtimePlugin, key) && !sets(imagesPlugin, key) {
				return fmt.Sprintf("plugins.%q.%s", name, key)
			} else if onlyIn1 {
				delete(keys, key)
			}
		}
		if onlyIn2 {
			delete(plugins, name)
		}
	}
	return ""
}

// merge adds overrides to config, and returns the path of the first that would change one of its values.
func merge(config, overrides table) []string {
	for _, key := range slices.Sorted(maps.Keys(overrides)) {
		ours, isTable := config[key].(table)
		theirs, alsoTable := overrides[key].(table)
		switch {
		case isTable && alsoTable:
			if path := merge(ours, theirs); path != nil {
				return append([]string{key}, path...)
			}
		case config[key] == nil:
			config[key] = overrides[key]
		case fmt.Sprint(config[key]) != fmt.Sprint(overrides[key]):
			return []string{key}
		}
	}
	return nil
}
