package containerd

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/pelletier/go-toml/v2"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
)

// Settings is what matters here of a config that someone else wrote.
type Settings struct {
	Sandbox, PluginDir string
	// Handlers holds the runtimes by name. Default names that of pods with no RuntimeClass.
	Handlers map[string]Handler
	Default  string
}

// Handler is one runtime.
type Handler struct {
	Type    string `toml:"runtime_type"`
	Shim    string `toml:"runtime_path"`
	Options struct{ BinaryName string }
}

// ReadSettings has a containerd merge its defaults, a config file and that file's imports.
func ReadSettings(ctx context.Context, m *machine.Machine, program, configFile string) (Settings, error) {
	args := []string{"config", "dump"}
	if configFile != "" {
		args = append([]string{"--config", configFile}, args...)
	}
	out, err := m.Programs.Output(ctx, program, args...)
	if err != nil {
		return Settings{}, fmt.Errorf("having containerd read its config: %w", err)
	}
	return parseSettings(out)
}

func parseSettings(dump string) (Settings, error) {
	type plugin struct {
		Sandbox    string                   `toml:"sandbox_image"`
		Pinned     struct{ Sandbox string } `toml:"pinned_images"`
		Containerd struct {
			Default  string `toml:"default_runtime_name"`
			Runtimes map[string]Handler
		}
		CNI struct {
			Dir  string   `toml:"bin_dir"`
			Dirs []string `toml:"bin_dirs"`
		}
	}
	var config struct {
		Plugins struct {
			CRI     plugin `toml:"io.containerd.grpc.v1.cri"`
			Runtime plugin `toml:"io.containerd.cri.v1.runtime"`
			Images  plugin `toml:"io.containerd.cri.v1.images"`
		}
	}
	if err := toml.Unmarshal([]byte(dump), &config); err != nil {
		return Settings{}, fmt.Errorf("reading containerd's config: %w", err)
	}
	p := config.Plugins.Runtime
	if p.Containerd.Runtimes == nil {
		p = config.Plugins.CRI
	}
	return Settings{
		Sandbox:   cmp.Or(config.Plugins.Images.Pinned.Sandbox, p.Sandbox),
		PluginDir: path.Clean(cmp.Or(slices.Concat([]string{p.CNI.Dir}, p.CNI.Dirs, []string{runtimeconfig.PluginDir})...)),
		Handlers:  p.Containerd.Runtimes, Default: p.Containerd.Default,
	}, nil
}
