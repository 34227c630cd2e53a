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
	"github.com/nodekiln/nodekiln/agent/internal/journal"
	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/agent/internal/systemd"
	"github.com/nodekiln/nodekiln/internal/exit"
	"github.com/nodekiln/nodekiln/internal/retry"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// ConfigStep is the journal's name for reading the config and the cloud's metadata, which comes before the steps.
const ConfigStep = "config"

// Up retries until the node has joined, an error is terminal, or ctx ends. Each
// attempt reads the config anew, so a mended one takes effect by itself.
func Up(ctx context.Context, m *machine.Machine, configPath string) error {
	pace := retry.Backoff{Next: 500 * time.Millisecond, Most: 30 * time.Second}
	var last error
	for {
		before, _ := os.ReadFile(configPath) // the attempt reports a file that cannot be read
		err := attempt(ctx, m, configPath)
		// systemd does not start this again for a change that came while it ran.
		if after, _ := os.ReadFile(configPath); !bytes.Equal(before, after) && ctx.Err() == nil {
			continue
		}
		if err == nil || exit.Code(err) == exit.BadInput {
			return err
		}
		if ctx.Err() != nil {
			return cmp.Or(last, err)
		}
		if last == nil || last.Error() != err.Error() {
			slog.Warn(oneLine(err) + " (will retry)")
		}
		if last = err; pace.Sleep(ctx) != nil {
			return last
		}
	}
}

func attempt(ctx context.Context, m *machine.Machine, configPath string) error {
	unlock, err := m.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	j, err := journal.Open(m)
	if err != nil {
		return err
	}
	var plan *Plan
	config, _, err := spec.LoadNodeConfig(configPath)
	if err == nil {
		err = cloud.Learn(ctx, m, j, config)
	}
	if err == nil {
		plan, err = NewPlan(systemd.Services{Machine: m, Journal: j}, config)
	}
	if err := finish(j, ConfigStep, err); err != nil {
		return err
	}
	for _, step := range All {
		_, _ = notify.SdNotify(false, "STATUS="+step.Name) // only for `systemctl status`
		if err := finish(j, step.Name, step.Run(plan, ctx)); err != nil {
			return err
		}
	}
	return nil
}

func finish(j *journal.Journal, step string, outcome error) error {
	if errors.Is(outcome, context.Canceled) {
		return outcome
	}
	if err := j.Record(step, outcome); outcome == nil {
		return err
	}
	if exit.Code(outcome) == exit.BadInput {
		return exit.Refuse("%s: %s", step, oneLine(outcome))
	}
	return fmt.Errorf("%s: %w", step, outcome)
}

func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", " | ") }
