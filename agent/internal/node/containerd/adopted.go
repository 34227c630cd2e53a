package containerd

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/pelletier/go-toml/v2"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/tool"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// configureAdopted leaves containerd's config to its owner. Shims, and wrappers such as NVIDIA's, find runc on the PATH that they inherit.
func configureAdopted(set store.Set, adoption *store.Adoption) (store.Set, error) {
	if adoption.PluginDir != cniDir && set.Components[api.CNI].SHA256 != adoption.Plugins {
		return set, exit.Refuse("this node's containerd takes its CNI plugins from %s, where no pin reaches; remove the pin of cni, or release the node, point it at %s and adopt it again",
			adoption.PluginDir, cniDir)
	}
	set.Config = map[string]string{environmentFile: "PATH=" + set.Dir(api.Containerd) + ":" + store.Current + ":" + adoption.Path + "\n"}
	return set, nil
}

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
func ReadSettings(ctx context.Context, program, configFile string) (Settings, error) {
	args := []string{"config", "dump"}
	if configFile != "" {
		args = append([]string{"--config", configFile}, args...)
	}
	out, err := tool.Output(tool.Command(ctx, program, args...))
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
		PluginDir: path.Clean(cmp.Or(slices.Concat([]string{p.CNI.Dir}, p.CNI.Dirs, []string{cniDir})...)),
		Handlers:  p.Containerd.Runtimes, Default: p.Containerd.Default,
	}, nil
}

// Sandbox returns the name of the sandbox image. On an adopted node that may be the default of whichever containerd runs.
func Sandbox(ctx context.Context, set store.Set, image store.Image) (string, error) {
	if image.Adopted == nil {
		return image.Sandbox(), nil
	}
	settings, err := ReadSettings(ctx, set.Dir(api.Containerd)+"/containerd", image.Adopted.ConfigFile)
	return cmp.Or(settings.Sandbox, image.Sandbox()), err
}

// CheckSettings refuses a containerd that would read an adopted node's config otherwise. Debian's build has defaults of its own.
func CheckSettings(ctx context.Context, from, to store.Set, adoption *store.Adoption) error {
	before, err := ReadSettings(ctx, from.Dir(api.Containerd)+"/containerd", adoption.ConfigFile)
	if err != nil {
		return err
	}
	after, err := ReadSettings(ctx, to.Dir(api.Containerd)+"/containerd", adoption.ConfigFile)
	if err != nil {
		return fmt.Errorf("%w; mend the config for containerd %s", err, to.Components[api.Containerd].Version)
	} else if after.PluginDir != before.PluginDir {
		return exit.Refuse("that containerd would take CNI plugins from %s, not %s; name the folder in this node's config", after.PluginDir, before.PluginDir)
	}
	return nil
}
