package boot

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	notify "github.com/coreos/go-systemd/v22/daemon"

	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// Up retries until the node has joined, an error is terminal, or ctx ends. Each
// attempt reads the config anew, so a mended one takes effect by itself.
func Up(ctx context.Context, m *machine.Machine, configPath string) error {
	return retrySteps(ctx, m, configPath, func(error) bool { return false })
}

// UpToKubeadm is Up, but ends once the machine is ready for kubeadm.
func UpToKubeadm(ctx context.Context, m *machine.Machine, configPath string) error {
	return retrySteps(ctx, m, configPath, func(err error) bool { return errors.Is(err, join.ErrAwaited) })
}

// retrySteps takes an error for which isEnough is true as success.
func retrySteps(ctx context.Context, m *machine.Machine, configPath string, isEnough func(error) bool) error {
	delays := retry.Growing(500*time.Millisecond, 30*time.Second)
	var last error
	// Someone who asks again on a running node gets another try of an edit that has failed. A boot does not risk it.
	process, _ := m.Systemd.Inspect(ctx, kubelet.Unit) // the attempt reports a systemd that does not answer
	for retryEdit := process.PID != 0; ; retryEdit = false {
		before, _ := os.ReadFile(configPath) // the attempt reports a file that cannot be read
		err := attempt(ctx, m, configPath, retryEdit)
		m.ForgetEdits()
		if err != nil {
			_ = m.Quiet().Remove(distros.StartsWell) // cloud-init waits only so long for this
		}
		// systemd does not start this again for a change that came while it ran.
		if after, _ := os.ReadFile(configPath); !bytes.Equal(before, after) && ctx.Err() == nil {
			continue
		}
		if isEnough(err) {
			return nil
		}
		if err == nil || exit.Code(err) == exit.BadInput || m.DryRun {
			return err
		}
		if ctx.Err() != nil {
			return cmp.Or(last, err)
		}
		if last == nil || last.Error() != err.Error() {
			slog.Warn(oneLine(err) + " (will retry)")
		}
		last = err
		if retry.Sleep(ctx, m.Clock, delays.Step()) != nil {
			return last
		}
	}
}

func attempt(ctx context.Context, m *machine.Machine, configPath string, retryEdit bool) error {
	unlock, err := m.AwaitLock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	j, err := journal.Open(m)
	if err != nil {
		return err
	}
	if j.Damaged {
		m.Changed("replaced the damaged journal")
	}
	if edit, err := journal.ReadEdit(m); err == nil && retryEdit && edit.Phase.IsFailure() {
		if err := journal.ClearEdit(m); err != nil {
			return err
		}
	}
	var node *Node
	m.Repairing = false
	unapplied := run(m, j, journal.ConfigStep, func() (err error) {
		node, err = configure(ctx, service.Runner{Machine: m, Journal: j}, configPath)
		return err
	})
	if node == nil || ctx.Err() != nil {
		return cmp.Or(unapplied, ctx.Err())
	}
	m.Repairing = node.hasRun && !m.DryRun
	node.mayAskAhead = true
	defer func() {
		if node.request != nil {
			node.request.Stop()
		}
	}()
	for _, step := range All {
		_, _ = notify.SdNotify(false, "STATUS="+step.Name) // only for `systemctl status`
		if err := run(m, j, step.Name, func() error { return step.Run(node, ctx) }); err != nil {
			return err
		}
	}
	return unapplied
}

// run records a step's outcome, and words it as one line.
func run(m *machine.Machine, j *journal.Journal, step string, do func() error) error {
	start := m.Clock.Now()
	outcome := do()
	if errors.Is(outcome, context.Canceled) {
		return outcome
	}
	if err := j.Record(step, outcome, m.Clock.Since(start)); outcome == nil {
		outcome = err
	}
	if exit.Code(outcome) == exit.BadInput {
		return exit.Refuse("%s: %s", step, oneLine(outcome))
	} else if outcome != nil {
		return fmt.Errorf("%s: %w", step, outcome)
	}
	return nil
}

func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", " | ") }
