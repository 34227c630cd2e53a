package containerd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/tool"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

const shimProgram = "containerd-shim-runc-v2"

// checkedDir has a mark for each component that CheckImage has passed in this boot.
const checkedDir = machine.Run + "/checked/"

// CheckImage checks those of the components that a set has, before their first run.
func CheckImage(ctx context.Context, m *machine.Machine, set store.Set, names ...api.ComponentName) error {
	// Side by side: on a first boot, each program has yet to be read from the disk.
	var checks errgroup.Group
	for _, name := range names {
		release, has := set.Components[name]
		mark, pin := checkedDir+string(name), release.Version+" "+release.SHA256
		if checked, _ := m.ReadFile(mark); !has || string(checked) == pin {
			continue
		}
		checks.Go(func() error {
			if err := Check(ctx, m, set, name, "the image", "correct components."+string(name)+", and build again"); err != nil {
				return err
			}
			return m.Quiet().WriteFile(mark, []byte(pin), 0o600)
		})
	}
	return checks.Wait()
}

// Check runs a component's programs: the config, and the node's report, rest on the pinned version.
// Its errors name who pinned it, and end with the remedy.
func Check(ctx context.Context, m *machine.Machine, set store.Set, name api.ComponentName, who, remedy string) error {
	commands, pinned := [][]string{{string(name), "--version"}}, set.Components[name].Version
	switch name {
	case api.Containerd:
		commands = append(commands, []string{shimProgram, "-v"})
	case api.Kubeadm:
		commands = [][]string{{"kubeadm", "version", "--output", "short"}}
	case api.Agent:
		commands = [][]string{{"nodekiln-agent", "version"}}
	case api.CNI:
		plugins, err := os.ReadDir(m.Path(set.Dir(name)))
		if err != nil {
			return fmt.Errorf("listing the CNI plugins: %w", err)
		}
		commands = nil
		for _, plugin := range plugins {
			commands = append(commands, []string{plugin.Name()})
		}
	}
	for _, words := range commands {
		program := m.Path(path.Join(set.Dir(name), words[0]))
		out, err := runForVersion(ctx, m, program, words[1:])
		switch said := versions.Number(out); {
		case errors.Is(err, context.DeadlineExceeded), ctx.Err() != nil:
			return fmt.Errorf("asking %s for its version: %w", words[0], err)
		case name == api.CNI && words[0] != "loopback" && errors.Is(err, syscall.ENOEXEC):
			// Releases mark a licence as executable now and then.
		case err != nil:
			return explainStartError(program, err)
		case name == api.CNI && (words[0] != "loopback" || pluginVersion(out) == ""):
			// Distros build the plugins with no version, and an archive may bring others along.
		case said != versions.Number(pinned):
			return exit.Refuse("%s says it is %q, but %s pins it as %s; %s", words[0], said, who, pinned, remedy)
		}
	}
	return nil
}

// pluginVersion reads the first line only: the next lists versions of the protocol.
func pluginVersion(out string) string {
	first, _, _ := strings.Cut(out, "\n")
	return versions.Number(first)
}

func runForVersion(ctx context.Context, m *machine.Machine, program string, args []string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	out, err := m.Programs.CombinedOutput(ctx, program, args...)
	if err != nil {
		err = cmp.Or(ctx.Err(), err)
		if len(out) > 0 {
			err = fmt.Errorf("%w: %s", err, tool.Tail(out, 3))
		}
	}
	return out, err
}
