package update

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// checkAgent tries what a trial of the daemon does not reach: the boot steps, without which the node would not survive a reboot.
func (u *Updater) checkAgent(ctx context.Context, c apply.Change) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	program := u.machine.Path(c.To.Set.Dir(api.Agent) + "/nodekiln-agent")
	if c.To.Written.Pool != nil {
		if err := u.checkCapability(ctx, program, api.CanConfigure, "config"); err != nil {
			return err
		}
	}
	if c.Packages != nil || u.takenPin() != "" {
		if err := u.checkCapability(ctx, program, api.CanPatchPackages, "packages"); err != nil {
			return err
		}
	}
	args := []string{"up", "--dry-run"}
	// An edit that is not in effect is no fault of the new agent.
	if c.From.Services.Journal.Steps[journal.ConfigStep].Error != "" {
		args = append(args, "--config", path.Join(store.Current, render.NodeFile))
	}
	if _, err := u.machine.Programs.Output(ctx, program, args...); isOwnFault(err) {
		return exit.Refuse("the new agent fails a dry run of the boot steps: %w; pin another", err)
	} else if err != nil {
		return fmt.Errorf("a dry run of the new agent's boot steps: %w", err)
	}
	return nil
}

func (u *Updater) checkCapability(ctx context.Context, program string, needed api.Capability, field string) error {
	if said, err := u.machine.Programs.Output(ctx, program, "capabilities"); err != nil {
		return fmt.Errorf("asking the new agent what it can do: %w", err)
	} else if !strings.Contains(said, strconv.Quote(string(needed))) {
		return exit.Refuse("the pinned agent cannot take spec.%s; pin a later one, or remove the %[1]s first", field)
	}
	return nil
}

// isOwnFault is true for a refusal or a crash. What exits with 1, or was killed, may pass.
func isOwnFault(err error) bool {
	ended, ok := errors.AsType[*exec.ExitError](err)
	return ok && (ended.ExitCode() > exit.Failed || containerd.Crashed(ended))
}

// restartAsCurrentAgent restarts the daemon as the current set's agent, if it is another one.
func (u *Updater) restartAsCurrentAgent(ctx context.Context) error {
	set, _, err := u.store.Current()
	if own := u.machine.OwnAgent(); err != nil || own == "" || own == set.Components[api.Agent].SHA256 {
		return err
	}
	err = u.withLock(func(services service.Runner) error {
		return services.RestartOwn(ctx, systemd.AgentUnit, set.Components[api.Agent].SHA256)
	})
	if err == nil {
		<-ctx.Done() // the next order is for the next agent
		err = ctx.Err()
	}
	return err
}
