package adopt

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

// runningService is containerd or the kubelet, as it runs now.
type runningService struct {
	systemd.Definition

	// program is its path, and running the very file, which an upgrade may have replaced since.
	program, running string
	args             []string
	path             string
}

func findService(ctx context.Context, m *machine.Machine, name api.ComponentName) (s runningService, err error) {
	unit := string(name) + ".service"
	process, err := m.Systemd.Inspect(ctx, unit)
	if err == nil {
		s.Definition, err = m.Systemd.Describe(ctx, unit)
	}
	if err != nil {
		return s, err
	} else if process.PID == 0 {
		return s, exit.Refuse("%s does not run; start it", unit)
	}
	dir := fmt.Sprint("/proc/", process.PID)
	s.running = dir + "/exe"
	if s.program, err = os.Readlink(m.Path(s.running)); err != nil {
		return s, fmt.Errorf("looking at %s: %w", unit, err)
	}
	s.program = strings.TrimSuffix(s.program, " (deleted)")
	s.args, s.path = words(m.Path(dir+"/cmdline")), option(words(m.Path(dir+"/environ")), "PATH")
	switch later := slices.IndexFunc(s.DropIns, func(file string) bool { return path.Base(file) >= host.DropIn }); {
	case s.Stale:
		return s, exit.Refuse("the files of %s have changed since systemd read them; run `systemctl daemon-reload`, and restart it", unit)
	case len(s.Commands) != 1 || path.Base(s.Commands[0][0]) != string(name) || path.Base(s.program) != string(name):
		return s, exit.Refuse("%s starts a wrapper or a container, in which no pin can replace %s; "+
			"have its ExecStart name the program itself", unit, name)
	case later >= 0:
		return s, exit.Refuse("%s would win over %s; give it a name that sorts earlier", s.DropIns[later], host.DropIn)
	}
	return s, nil
}

func words(file string) []string {
	text, _ := os.ReadFile(file) // the process has just ended, which a later check finds
	return strings.Split(string(text), "\x00")
}

// option returns the last value of NAME=VALUE, or of a flag that is followed by its value.
func option(words []string, names ...string) (value string) {
	for i, word := range words {
		if name, rest, joined := strings.Cut(word, "="); slices.Contains(names, name) && joined {
			value = rest
		} else if slices.Contains(names, word) && i+1 < len(words) {
			value = words[i+1]
		}
	}
	return value
}

// lookUp finds a program as containerd would: on its PATH, and then beside itself.
func (s runningService) lookUp(m *machine.Machine, name string) string {
	for _, dir := range append(filepath.SplitList(s.path), path.Dir(s.program)) {
		if program := path.Join(dir, name); isProgram(m.Path(program)) {
			return program
		}
	}
	return ""
}

func isProgram(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

func versionOf(ctx context.Context, m *machine.Machine, program string, args ...string) (string, error) {
	out, err := m.Programs.Output(ctx, m.Path(program), args...)
	if err != nil {
		return "", fmt.Errorf("asking %s for its version: %w", program, err)
	} else if versions.Number(out) == "" {
		return "", exit.Refuse("%s names no version; use a released build", program)
	}
	return versions.Number(out), nil
}
