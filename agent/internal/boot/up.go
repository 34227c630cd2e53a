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

	"github.com/nodekiln/nodekiln/agent/internal/cloud"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/place"
	"github.com/nodekiln/nodekiln/internal/retry"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// ConfigStep is the journal's name for reading the config and the cloud's metadata, which comes before the steps.
const ConfigStep = "config"

// Up retries until the node has joined, an error is terminal, or ctx ends. Each
// attempt reads the config anew, so a mended one takes effect by itself.
func Up(ctx context.Context, m *machine.Machine, configPath string) error {
	delays := retry.Growing(500*time.Millisecond, 30*time.Second)
	var last error
	for {
		before, _ := os.ReadFile(configPath) // the attempt reports a file that cannot be read
		err := attempt(ctx, m, configPath)
		m.ForgetEdits()
		// systemd does not start this again for a change that came while it ran.
		if after, _ := os.ReadFile(configPath); !bytes.Equal(before, after) && ctx.Err() == nil {
			continue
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

func attempt(ctx context.Context, m *machine.Machine, configPath string) error {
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
	var (
		plan   *Plan
		config *api.NodeConfig
	)
	err = run(m, j, ConfigStep, func() (err error) {
		if config, _, err = spec.LoadNodeConfig(configPath); err != nil {
			return err
		}
		if err := cloud.Learn(ctx, m, j, config); err != nil {
			return err
		}
		if plan, err = NewPlan(service.Runner{Machine: m, Journal: j}, config); err != nil {
			return err
		}
		m.Repairing = j.Applied == journal.Digest(config)
		if !m.Repairing {
			// The daemon must not put back what the steps are about to change.
			j.Applied = ""
			// cloud-init writes the config once, and does not wait for the disk. A pipe cannot be synced.
			_ = m.DoQuietly(func() error { return place.Sync(configPath) })
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, step := range All {
		_, _ = notify.SdNotify(false, "STATUS="+step.Name) // only for `systemctl status`
		if err := run(m, j, step.Name, func() error { return step.Run(plan, ctx) }); err != nil {
			return err
		}
	}
	return nil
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
