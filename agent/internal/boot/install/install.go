// Package install brings the node layer to a vendor's unmodified image, at its first boot.
package install

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/mirror"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/place"
	"github.com/nodekiln/nodekiln/internal/node/stock"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// Run installs what the user data's plan names, and queues the boot steps. Cut short, it can run again.
func Run(ctx context.Context, m *machine.Machine, configPath string) error {
	plan, recipe, err := load(m)
	if err != nil {
		return err
	}
	unlock, err := m.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	// A node's set may have moved on from the one in its user data.
	if _, err := os.Stat(m.Path(store.ImageFile)); err != nil {
		// Only its proxy and mirror matter here, and the boot steps report its faults.
		config, _, _ := spec.LoadNodeConfig(configPath)
		if err := installLayer(ctx, m, cmp.Or(config, &api.NodeConfig{}), plan, recipe); err != nil {
			return fmt.Errorf("install: %w", err)
		}
		if err := host.StartDefaults(ctx, m.Quiet()); err != nil {
			slog.Warn(err.Error() + "; its new settings take effect at the next boot")
		}
		if err := rereadKernelFiles(ctx, m, plan.Files); err != nil {
			slog.Warn(err.Error() + "; see its journal, and correct the Image's kernel.modules or sysctls")
		}
	}
	return queueUnits(ctx, m, slices.Concat(recipe.Files, plan.Files))
}

// rereadKernelFiles has systemd load the modules and set the sysctls that came too late for this boot.
func rereadKernelFiles(ctx context.Context, m *machine.Machine, files []filetree.Entry) (err error) {
	for _, reader := range []struct{ dir, unit string }{
		{"/etc/modules-load.d", "systemd-modules-load.service"}, {"/etc/sysctl.d", "systemd-sysctl.service"},
	} {
		if slices.ContainsFunc(files, func(file filetree.Entry) bool { return path.Dir(file.Path) == reader.dir }) {
			err = errors.Join(err, service.Runner{Machine: m.Quiet()}.Restart(ctx, reader.unit))
		}
	}
	return err
}

// queueUnits stops the units that the files mask, and then starts those that they enable. It waits for none of them.
func queueUnits(ctx context.Context, m *machine.Machine, files []filetree.Entry) error {
	units := map[systemd.Job][]string{}
	for _, file := range files {
		switch dir, unit := path.Split(file.Path); {
		case dir == "/etc/systemd/system/" && file.Target == "/dev/null":
			units[systemd.Stop] = append(units[systemd.Stop], unit)
		case file.Target != "" && (strings.HasSuffix(dir, ".wants/") || strings.HasSuffix(dir, ".requires/")):
			units[systemd.Start] = append(units[systemd.Start], unit)
		}
	}
	if err := m.Systemd.Reload(ctx); err != nil {
		return err
	}
	for _, job := range []systemd.Job{systemd.Stop, systemd.Start} {
		for _, unit := range units[job] {
			if err := m.Systemd.Queue(ctx, job, unit); err != nil {
				return err
			}
		}
	}
	return nil
}

func load(m *machine.Machine) (plan stock.Plan, recipe distros.Recipe, err error) {
	const remedy = "boot with the output of `nodekiln userdata --stock`"
	text, err := os.ReadFile(m.Path(stock.Path))
	if err == nil {
		err = json.Unmarshal(text, &plan)
	}
	if err == nil && plan.Format != stock.Format {
		err = fmt.Errorf("%s has format %d", stock.Path, plan.Format)
	}
	if err == nil {
		recipe, err = distros.For(plan.Image.Distro, plan.Image.Release, api.QEMU, api.Arch(runtime.GOARCH))
	}
	if err != nil {
		return plan, recipe, exit.Refuse("install: %w; %s", err, remedy)
	}
	osRelease, err := os.ReadFile(m.Path("/etc/os-release"))
	if err == nil {
		err = recipe.Fits(string(osRelease))
	}
	if err != nil {
		return plan, recipe, exit.Refuse("install: %w; boot that vendor's image, or change the Image", err)
	}
	return plan, recipe, nil
}

func installLayer(ctx context.Context, m *machine.Machine, config *api.NodeConfig, plan stock.Plan, recipe distros.Recipe) error {
	s := m.Store()
	set, err := fetchSet(ctx, m, config, plan)
	if err != nil {
		return err
	}
	id, err := s.Add(set)
	if err == nil {
		err = s.Switch(id)
	}
	for _, file := range slices.Concat(recipe.Files, plan.Files) {
		err = errors.Join(err, place.Entry(m.Root, file))
	}
	description, errDescription := json.MarshalIndent(plan.Image, "", "  ")
	if err := errors.Join(err, errDescription); err != nil {
		return err
	}
	// This file says that all else is in place.
	syscall.Sync()
	return place.File(m.Path(store.ImageFile), bytes.NewReader(description), 0o644)
}

func fetchSet(ctx context.Context, m *machine.Machine, config *api.NodeConfig, plan stock.Plan) (store.Set, error) {
	s := m.Store()
	self, err := os.ReadFile(m.Path("/proc/self/exe"))
	if err != nil {
		return store.Set{}, fmt.Errorf("reading the agent: %w", err)
	}
	agent := api.Release{SHA256: fetch.Sum(self)}
	set := store.Set{Components: map[api.ComponentName]api.Release{api.Agent: agent}}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.Unpack(api.Agent, agent.SHA256, bytes.NewReader(self)) })
	for name, pin := range plan.Components {
		keep := func(body io.Reader) error { return s.Unpack(name, pin.SHA256, body) }
		if name.IsProvider() {
			keep = func(body io.Reader) error {
				return place.File(m.Path(path.Join(store.ProviderDir, string(name))), fetch.Verify(body, pin.SHA256), 0o755)
			}
		} else if set.Components[name] = pin.Release; s.Has(name, pin.SHA256) {
			continue
		}
		group.Go(func() error {
			err := mirror.Download(ctx, config, pin.URL, pin.SHA256, keep)
			_, mismatch := errors.AsType[*fetch.MismatchError](err)
			if _, misshapen := errors.AsType[*store.ShapeError](err); mismatch || misshapen {
				return exit.Refuse("%w; mend that server, then run `systemctl restart nodekiln-install`", err)
			} else if err != nil {
				return fmt.Errorf("%w; check that server and the network", err)
			}
			return nil
		})
	}
	return set, group.Wait()
}
