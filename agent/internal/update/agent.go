package update

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// checkAgent tries what a trial of the daemon does not reach: the boot steps, without which the node would not survive a reboot.
func (u *Updater) checkAgent(ctx context.Context, set store.Set) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	program := u.machine.Path(set.Dir(api.Agent) + "/nodekiln-agent")
	if _, err := u.machine.Programs.Output(ctx, program, "up", "--dry-run"); isOwnFault(err) {
		return exit.Refuse("the new agent fails a dry run of the boot steps: %w; pin another", err)
	} else if err != nil {
		return fmt.Errorf("a dry run of the new agent's boot steps: %w", err)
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
	err = u.withLock(func(n *node) error {
		return n.services.RestartOwn(ctx, systemd.AgentUnit, set.Components[api.Agent].SHA256)
	})
	if err == nil {
		<-ctx.Done() // the next order is for the next agent
		err = ctx.Err()
	}
	return err
}
