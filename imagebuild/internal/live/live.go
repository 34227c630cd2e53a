// Package live turns the running machine into an image's source.
package live

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/leftover"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/progress"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Check refuses a machine that was not meant.
func Check(recipe distros.Recipe) error {
	osRelease, err := os.ReadFile("/etc/os-release")
	if err == nil {
		err = recipe.Fits(string(osRelease))
	}
	if err != nil {
		return exit.Refuse("%w; bake a machine that started from that vendor's image", err)
	}
	if os.Geteuid() != 0 {
		return exit.Refuse("bake needs root; run it with sudo")
	}
	if _, err := os.Stat("/etc/kubernetes/kubelet.conf"); err == nil {
		return exit.Refuse("this machine has joined a cluster, and baking would destroy its identity; bake a new machine")
	}
	return nil
}

// Prepare runs the recipe's script for running machines.
func Prepare(ctx context.Context, recipe distros.Recipe, packages, kernelArguments []string, step *progress.Step) error {
	cmd := tool.Command(ctx, "sh", append([]string{"-c", recipe.Bake, "sh"}, packages...)...)
	cmd.Env = append(cmd.Env, "MORE_ARGUMENTS="+strings.Join(kernelArguments, " "))
	return run(cmd, step)
}

// RunSetup runs the setup.sh in dir, whose hooks get no network.
func RunSetup(ctx context.Context, dir string, step *progress.Step) error {
	cmd := tool.Command(ctx, "sh", filepath.Join(dir, "setup.sh"))
	cmd.Env = append(cmd.Env, "ISOLATE=unshare --net")
	return run(cmd, step)
}

func run(cmd *exec.Cmd, step *progress.Step) error {
	said := &progress.Transcript{Step: step}
	cmd.Stdout, cmd.Stderr = said, said
	err := cmd.Run()
	if ended, ok := errors.AsType[*exec.ExitError](err); ok && ended.ExitCode() == exit.BadInput {
		return exit.Refuse("%s", tool.Tail(said.String(), 1))
	} else if err != nil {
		return fmt.Errorf("preparing the machine: %w, after:\n%s\nmend that, and bake again", err, tool.Tail(said.String(), 25))
	}
	return nil
}

// traces are harmless to a node, and tell of the machine that was baked.
const traces = "/etc/hostname /var/lib/cloud/sem /var/lib/dhcp/*.leases /var/lib/dhcpcd/* /var/log/journal/* /var/log/cloud-init*.log " +
	"/var/log/waagent.log"

// writers would write a seed or a log again when the machine shuts down.
var writers = []string{"systemd-random-seed.service", "systemd-journal-flush.service"}

// Generalize removes all that belongs to this machine, but none of the node layer's files.
func Generalize(ctx context.Context, recipe distros.Recipe, layer map[string]string) error {
	for _, unit := range writers {
		if tool.Command(ctx, "systemctl", "is-active", unit).Run() == nil {
			if _, err := tool.Output(tool.Command(ctx, "systemctl", "stop", unit)); err != nil {
				return fmt.Errorf("generalizing: %w", err)
			}
		}
	}
	if _, err := tool.Output(tool.Command(ctx, "sh", "-ec", recipe.Generalize)); err != nil {
		return fmt.Errorf("generalizing: %w", err)
	}
	found, err := leftover.Find(os.DirFS("/"), layer)
	for _, l := range found {
		// A file of the node layer stays, and so does one that the user must decide on. The check then names them.
		if layer[l.Path] == "" && l.Remedy == "" {
			err = errors.Join(err, os.RemoveAll(l.Path))
		}
	}
	for pattern := range strings.FieldsSeq(traces) {
		paths, _ := filepath.Glob(pattern) // the patterns are valid
		for _, path := range paths {
			if layer[path] == "" {
				err = errors.Join(err, os.RemoveAll(path))
			}
		}
	}
	if err != nil {
		return fmt.Errorf("generalizing: %w", err)
	}
	syscall.Sync()
	return nil
}
