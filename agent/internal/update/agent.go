package update

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/tool"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/order"
)

// checkAgent tries what a trial of the daemon does not reach: the boot steps, without which the node would not survive a reboot.
func (u *Updater) checkAgent(ctx context.Context, set store.Set) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	program := u.machine.Path(set.Dir(api.Agent) + "/nodekiln-agent")
	var capabilities []string
	out, err := tool.Output(tool.Command(ctx, program, "capabilities"))
	if refusal := ownFault(err); err != nil && !refusal {
		return fmt.Errorf("asking the new agent what it can do: %w", err)
	} else if refusal || json.Unmarshal([]byte(out), &capabilities) != nil || !slices.Contains(capabilities, order.ReplaceAgent) {
		return exit.Refuse("that agent is from before pools could pin one, and could never be replaced; pin a later release")
	}
	if _, err := tool.Output(tool.Command(ctx, program, "up", "--dry-run")); ownFault(err) {
		return exit.Refuse("the new agent fails a dry run of the boot steps: %w; pin another", err)
	} else if err != nil {
		return fmt.Errorf("a dry run of the new agent's boot steps: %w", err)
	}
	return nil
}

// ownFault is true for a refusal or a crash. What exits with 1, or was killed, may pass.
func ownFault(err error) bool {
	ended, ok := errors.AsType[*exec.ExitError](err)
	return ok && (ended.ExitCode() > exit.Failed || containerd.Crashed(ended))
}

// yield restarts the daemon as the current set's agent, if it is another one.
func (u *Updater) yield(ctx context.Context) error {
	set, _, err := u.store.Current()
	if own := machine.OwnAgent(); err != nil || own == "" || own == set.Components[api.Agent].SHA256 {
		return err
	}
	err = u.locked(func(n *node) error {
		return n.services.Succeed(ctx, systemd.AgentUnit, set.Components[api.Agent].SHA256)
	})
	if err == nil {
		<-ctx.Done() // the next order is for the next agent
		err = ctx.Err()
	}
	return err
}
