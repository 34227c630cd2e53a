// Package containerd runs the current set's containerd, with its config, plugins and images.
package containerd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// Unit is containerd's service.
const Unit = "containerd.service"

// Layout is where a node's containerd finds things, and what the agent looks after beside it.
type Layout struct {
	// PluginDir is where containerd looks for CNI plugins. The agent fills only the usual folder.
	PluginDir string
	// ConfigFile returns the config for the set in a folder. It is empty for containerd's default one.
	ConfigFile func(setDir string) string
	// PlacedPlugins is the digest of those that the build has put there.
	PlacedPlugins string
	// Archives are the images that the agent keeps in containerd.
	Archives []store.Archive
	// WritesCrictl has the agent point crictl at containerd.
	WritesCrictl bool
	// ImportsDropIns is true if the agent renders the config, which then imports other programs' files.
	ImportsDropIns bool
	// HasEarlierPods is true if pods may run on the machine's own shim, from before the agent came.
	HasEarlierPods bool
}

// crictl's config is written only where there is none.
const (
	crictlFile   = "/etc/crictl.yaml"
	crictlConfig = "runtime-endpoint: " + render.Endpoint + "\nimage-endpoint: " + render.Endpoint + "\n"
)

// Start switches to a configured set, and leaves its containerd running.
func Start(ctx context.Context, services service.Runner, set store.Set, layout Layout, mirrors map[string][]string) error {
	m := services.Machine
	if err := WriteRegistryFiles(m, set, mirrors); err != nil {
		return err
	}
	if err := switchTo(ctx, m, set); err != nil {
		return err
	}
	if _, err := os.Lstat(m.Path(crictlFile)); err != nil && layout.WritesCrictl {
		_ = m.WriteFile(crictlFile, []byte(crictlConfig), 0o644) // a node runs without it, as it must with a full disk
	}
	services.WrapRestart = func(ctx context.Context, restart func() error) error {
		if err := CheckRestart(ctx, m); err != nil {
			return err
		}
		return withPodsFrozen(ctx, m, restart)
	}
	return launch(ctx, services, set, layout)
}

// Run starts a set that is current already, and preloads. It is for a switch, which has called CheckRestart while it could still refuse.
func Run(ctx context.Context, services service.Runner, set store.Set, layout Layout, config *api.NodeConfig) error {
	services = freezingPods(services)
	if err := launch(ctx, services, set, layout); err != nil {
		return err
	}
	return Preload(ctx, services.Machine, layout, config)
}

func launch(ctx context.Context, services service.Runner, set store.Set, layout Layout) error {
	if layout.PluginDir == runtimeconfig.PluginDir {
		if err := installPlugins(services.Machine, services.Journal, set.Components[api.CNI].SHA256); err != nil {
			return err
		}
	}
	return services.Ensure(ctx, Unit, Inputs(set)...)
}

// Inputs returns those of a set's files that containerd reads only when it starts.
func Inputs(set store.Set) []string {
	inputs := []string{set.Config[render.ConfigFile], set.Config[render.EnvironmentFile]}
	if bundle := set.Config[render.CAsFile]; bundle != "" {
		inputs = append(inputs, bundle)
	}
	return inputs
}

// Preload returns once CRI answers and has the image's archives.
func Preload(ctx context.Context, m *machine.Machine, layout Layout, config *api.NodeConfig) error {
	daemon, err := Connect(m)
	if err != nil {
		return err
	}
	defer daemon.Close()
	if !m.DryRun {
		if err := daemon.awaitCRI(ctx); err != nil {
			return err
		}
	}
	var imports errgroup.Group
	imports.SetLimit(4)
	each := make([]*machine.Machine, len(layout.Archives))
	for i, archive := range layout.Archives {
		each[i] = m.Quiet()
		imports.Go(func() error {
			if err := daemon.preload(ctx, each[i], archive, config); err != nil {
				return fmt.Errorf("importing %s: %w", archive.Names[0], err)
			}
			return nil
		})
	}
	err = imports.Wait()
	for _, one := range each {
		m.Changes = append(m.Changes, one.Changes...)
	}
	return err
}

// Undo takes back what Start wrote outside the store, and returns to the image's own set.
func Undo(m *machine.Machine, j *journal.Journal) error {
	errs := []error{WriteRegistryFiles(m, store.Set{}, nil), removePlugins(m, j.CNI)}
	if text, _ := m.ReadFile(crictlFile); string(text) == crictlConfig {
		errs = append(errs, m.Remove(crictlFile))
	}
	s := m.Store()
	set, _, err := s.Baked()
	if err != nil {
		return errors.Join(append(errs, err)...)
	}
	// A set's config may hold a registry's password.
	set.Config = nil
	if err := addAndSwitch(m, set); err != nil {
		return errors.Join(append(errs, err)...)
	}
	for _, link := range []string{store.Baked, store.Previous, store.Staged, store.Unedited, store.Edited} {
		errs = append(errs, m.Remove(link))
	}
	configured, _ := filepath.Glob(m.Path(path.Join(store.Dir, "sets/*", render.ConfigFile))) // the pattern is constant
	for _, file := range configured {
		errs = append(errs, m.RemoveAll(path.Join(store.Dir, "sets", filepath.Base(filepath.Dir(file)))))
	}
	_, err = s.Prune(func() ([]string, error) { return InUse(m) })
	return errors.Join(append(errs, err)...)
}

func switchTo(ctx context.Context, m *machine.Machine, set store.Set) error {
	s := m.Store()
	current, _, err := s.Current()
	if err != nil {
		return err
	} else if maps.Equal(current.Components, set.Components) && maps.Equal(current.Config, set.Config) {
		return restoreSet(m, set)
	}
	if current.Config != nil && maps.Equal(current.Components, set.Components) {
		return addAndSwitch(m.Quiet(), set) // its programs have been checked
	}
	if err := CheckImage(ctx, m, set, api.Containerd, api.Runc); err != nil {
		return err
	}
	return addAndSwitch(m, set)
}

func addAndSwitch(m *machine.Machine, set store.Set) error {
	s := m.Store()
	if _, current, _ := s.Current(); current == set.ID() {
		return nil
	}
	return m.Do("switched to set "+set.ID(), func() error { return s.AddAs(store.Current, set) })
}

// restoreSet puts back the files and links of the current set's folder.
func restoreSet(m *machine.Machine, set store.Set) error {
	var errs []error
	for name, content := range set.Config {
		errs = append(errs, m.WriteFile(path.Join(store.Current, name), []byte(content), 0o600))
	}
	for name, target := range set.Links() {
		errs = append(errs, m.Symlink(target, path.Join(store.Current, name)))
	}
	return errors.Join(errs...)
}
