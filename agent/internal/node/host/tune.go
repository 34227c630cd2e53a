package host

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

const (
	// tunedDir has a tunedSysctl for each key of the config that was set in this boot.
	tunedDir = machine.Run + "/tuned"
	// modulesDir marks the modules that were loaded in this boot. One that is built in shows nowhere else.
	modulesDir = machine.Run + "/modules"
)

type tunedSysctl struct {
	Earlier string `json:"earlier"`
	// Shown is how the kernel spells the value Written.
	Written string `json:"written"`
	Shown   string `json:"shown"`
}

// Tune loads a config's modules and sets its sysctls. A sysctl that the config no longer has gets its earlier value back.
// One that fails does not hold up the others.
func Tune(ctx context.Context, m *machine.Machine, config *api.NodeConfig) error {
	var errs []error
	for _, module := range config.Modules {
		errs = append(errs, loadModule(ctx, m, module))
	}
	marks, _ := os.ReadDir(m.Path(tunedDir)) // there is no folder if nothing was set
	for _, mark := range marks {
		if name, err := url.PathUnescape(mark.Name()); err == nil && config.Sysctls[name] == "" {
			errs = append(errs, untune(m, name))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(config.Sysctls)) {
		if err := tune(m, name, string(config.Sysctls[name])); err != nil && !m.DryRun {
			errs = append(errs, exit.Refuse("the kernel refuses the sysctl %s: %w; correct its name or value", name, err))
		}
	}
	return errors.Join(errs...)
}

// CheckTuning refuses a module or a sysctl that is new in the config, and that this kernel lacks. It changes nothing.
func CheckTuning(ctx context.Context, m *machine.Machine, from, to *api.NodeConfig) error {
	bringsModule := false
	for _, module := range to.Modules {
		if slices.Contains(from.Modules, module) || isLoaded(m, module) {
			continue
		}
		if _, err := m.Programs.Output(ctx, "modprobe", "--dry-run", module); err != nil {
			return exit.Refuse("the module %s cannot be loaded: %w; correct its name, or bake it into the image", module, err)
		}
		bringsModule = true
	}
	for _, name := range slices.Sorted(maps.Keys(to.Sysctls)) {
		_, err := readSysctl(m, api.SysctlPath(name))
		if err != nil && from.Sysctls[name] == "" && !bringsModule {
			return exit.Refuse("the sysctl %s cannot be read here: %w; correct its name, or add its module to `modules`", name, err)
		}
	}
	return nil
}

func isLoaded(m *machine.Machine, module string) bool {
	_, errKernel := os.Stat(m.Path("/sys/module/" + strings.ReplaceAll(module, "-", "_")))
	_, errMark := os.Stat(m.Path(path.Join(modulesDir, module)))
	return errKernel == nil || errMark == nil
}

func loadModule(ctx context.Context, m *machine.Machine, module string) error {
	if isLoaded(m, module) {
		return nil
	}
	if err := m.RunProgram(ctx, "loaded "+module, "modprobe", module); err != nil {
		return exit.Refuse("loading the module %s: %w; correct its name, or bake it into the image", module, err)
	}
	return m.Quiet().WriteFile(path.Join(modulesDir, module), nil, 0o600)
}

func tune(m *machine.Machine, name, value string) error {
	key := api.SysctlPath(name)
	now, err := readSysctl(m, key)
	if err != nil {
		return err
	}
	mark, found := readMark(m, name)
	if found && mark.Written == value && mark.Shown == now {
		return nil
	}
	// The earlier value is noted first, so that no crash can lose it.
	if !found {
		mark.Earlier = now
		if err := writeMark(m, name, mark); err != nil {
			return err
		}
	}
	if err := m.SetSysctl(key, value); err != nil {
		return err
	}
	mark.Written = value
	if mark.Shown, err = readSysctl(m, key); err != nil {
		return err
	}
	return writeMark(m, name, mark)
}

func untune(m *machine.Machine, name string) error {
	if mark, found := readMark(m, name); found {
		if err := m.SetSysctl(api.SysctlPath(name), mark.Earlier); err != nil && !errors.Is(err, fs.ErrNotExist) {
			slog.Warn(err.Error() + "; the kernel keeps this value until the next boot")
		}
	}
	return m.Quiet().Remove(markOf(name))
}

func markOf(name string) string { return path.Join(tunedDir, url.PathEscape(name)) }

func readMark(m *machine.Machine, name string) (mark tunedSysctl, found bool) {
	text, _ := m.ReadFile(markOf(name)) // it then does not decode
	err := json.Unmarshal(text, &mark)
	return mark, err == nil
}

func writeMark(m *machine.Machine, name string, mark tunedSysctl) error {
	text, _ := json.Marshal(mark) // it holds only strings
	return m.Quiet().WriteFile(markOf(name), text, 0o600)
}
