// Package runtimeconfig renders containerd's config for one of its releases. The agent and `nodekiln validate` share it.
package runtimeconfig

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// Where a node has what containerd's config names.
const (
	Socket    = "/run/containerd/containerd.sock"
	PluginDir = "/opt/cni/bin"
	HostsDir  = "/etc/containerd/certs.d"
	// DropIns are the files of other programs, such as NVIDIA's operator.
	DropIns = "/etc/containerd/conf.d/*.toml"
)

// table is a TOML table. Users may set any key of any plugin, so its values have no closer type.
type table = map[string]any

// AnySandbox is for a caller that does not know the image's sandbox image.
const AnySandbox = ""

// Render writes one whole file, because containerd 1.x lets an import replace a plugin's entire table.
// A later layer wins over an earlier one, key by key. An error is the user's to mend.
func Render(containerd, sandbox string, layers ...api.ContainerdSettings) (string, error) {
	release, err := version.ParseGeneric(containerd)
	if err != nil {
		return "", fmt.Errorf("is for containerd %q, which is no version; correct the pin", containerd)
	}
	wanted := table{}
	for _, layer := range layers {
		next, err := readLayer(release, layer)
		if err != nil {
			return "", err
		}
		for name := range layer.Runtimes {
			delete(handlersIn(release, wanted), name)
		}
		overlay(wanted, next)
	}
	if sandbox == AnySandbox {
		sandbox = sandboxIn(wanted)
	}
	config := base(release, sandbox)
	if more, isList := wanted["imports"].([]any); isList {
		config["imports"] = append(slices.DeleteFunc(more, func(file any) bool { return file == DropIns }), DropIns)
		delete(wanted, "imports")
	}
	if key := merge(config, wanted); key != nil {
		return "", fmt.Errorf("changes %s, which the agent sets; remove it", describe(key))
	}
	for _, handler := range handlersIn(release, config) {
		if handler, isTable := handler.(table); isTable {
			addDefaults(handler)
		}
	}
	if err := checkWhole(release, config); err != nil {
		return "", err
	}
	text, err := toml.Marshal(config)
	if err != nil {
		return "", fmt.Errorf("cannot be written as TOML: %w; remove that value", err)
	}
	return string(text), nil
}

// WithImports returns a rendered config that imports only those of the drop-ins.
func WithImports(rendered string, dropIns ...string) (string, error) {
	var config table
	if err := toml.Unmarshal([]byte(rendered), &config); err != nil {
		return "", fmt.Errorf("reading containerd's config: %w", err)
	}
	imports, _ := config["imports"].([]any)
	imports = slices.DeleteFunc(imports, func(file any) bool { return file == DropIns })
	for _, file := range dropIns {
		imports = append(imports, file)
	}
	config["imports"] = imports
	text, err := toml.Marshal(config)
	return string(text), err
}

// Overlay returns two pieces of a user's TOML as one. The second wins, key by key.
func Overlay(under, over string) (string, error) {
	if strings.TrimSpace(under) == "" || strings.TrimSpace(over) == "" {
		return under + over, nil
	}
	merged, more := table{}, table{}
	if err := errors.Join(toml.Unmarshal([]byte(under), &merged), toml.Unmarshal([]byte(over), &more)); err != nil {
		return "", fmt.Errorf("is not TOML: %w; mend it", err)
	}
	overlay(merged, more)
	text, err := toml.Marshal(merged)
	return string(text), err
}

// readLayer returns the runtimes and the TOML of one layer as one table, in the release's own names.
func readLayer(release *version.Version, layer api.ContainerdSettings) (table, error) {
	var written table
	if err := toml.Unmarshal([]byte(layer.Config), &written); err != nil {
		return nil, fmt.Errorf("is not TOML: %w; mend it", err)
	}
	config, err := translate(release, written)
	if err != nil {
		return nil, err
	}
	handlers := table{}
	for name, h := range layer.Runtimes {
		at := []string{"plugins", runtimePluginOf(release), "containerd", "runtimes", name}
		set(handlers, append(at, "runtime_type"), h.Type)
		if h.Binary != "" {
			set(handlers, append(at, "options", "BinaryName"), h.Binary)
		}
	}
	if key := merge(config, handlers); key != nil {
		return nil, fmt.Errorf("changes %s, which containerd.runtimes sets; keep one of the two", describe(key))
	}
	return config, nil
}

// base uses the lowest config version that a release line reads natively, which keeps a rollback possible.
func base(release *version.Version, sandbox string) table {
	runc := table{}
	addDefaults(runc)
	cni := table{"bin_dir": PluginDir}
	if release.AtLeast(version.MajorMinor(2, 1)) {
		cni = table{"bin_dirs": []string{PluginDir}}
	}
	runtime := table{"containerd": table{"runtimes": table{"runc": runc}}, "cni": cni}
	registry := table{"config_path": HostsDir}
	config := table{"grpc": table{"address": Socket}, "imports": []string{DropIns}}
	if release.Major() == 1 {
		runtime["sandbox_image"], runtime["registry"] = sandbox, registry
		config["version"], config["plugins"] = int64(2), table{criPlugin: runtime}
		return config
	}
	config["version"], config["plugins"] = int64(3), table{
		runtimePlugin: runtime,
		imagesPlugin:  table{"pinned_images": table{"sandbox": sandbox}, "registry": registry},
	}
	return config
}

// addDefaults completes a handler, whether it comes from containerd.runtimes or from the TOML.
func addDefaults(handler table) {
	_ = merge(handler, table{"runtime_type": api.RuncShim}) // the user's value stays
	if handler["runtime_type"] == api.RuncShim {
		// Through the link, so that a new runc reaches running pods at once.
		_ = merge(handler, table{"options": table{"BinaryName": store.Current + "/runc"}})
		_ = merge(handler, table{"options": table{"SystemdCgroup": true}})
	}
}

func sandboxIn(config table) string {
	inOne, _ := get(config, "plugins", criPlugin, "sandbox_image").(string)
	inTwo, _ := get(config, "plugins", imagesPlugin, "pinned_images", "sandbox").(string)
	return cmp.Or(inOne, inTwo)
}

func handlersIn(release *version.Version, config table) table {
	handlers, _ := get(config, "plugins", runtimePluginOf(release), "containerd", "runtimes").(table)
	return handlers
}

// checkWhole finds what CRI would refuse to load.
func checkWhole(release *version.Version, config table) error {
	handlers := handlersIn(release, config)
	name, _ := get(config, "plugins", runtimePluginOf(release), "containerd", "default_runtime_name").(string)
	if name != "" && handlers[name] == nil {
		return fmt.Errorf("makes %q the default runtime, and there is no such handler; add it under containerd.runtimes", name)
	}
	for _, name := range slices.Sorted(maps.Keys(handlers)) {
		const needed = "privileged_without_host_devices"
		if get(handlers, name, needed+"_all_devices_allowed") == true && get(handlers, name, needed) != true {
			return fmt.Errorf("allows the handler %s all devices, which needs %s; set that beside it", name, needed)
		}
	}
	disabled, _ := config["disabled_plugins"].([]any)
	for _, plugin := range []string{"cri", criPlugin, runtimePlugin, imagesPlugin} {
		if slices.ContainsFunc(disabled, func(name any) bool { return name == plugin }) {
			return fmt.Errorf("disables %s, without which no pod runs; take it out of disabled_plugins", plugin)
		}
	}
	return nil
}
