// Package trial runs a new agent as the daemon for a while, before anything lasting points at it.
// The old agent watches from a service of its own. All of a trial is under /run, so a power cut ends it too.
package trial

import (
	"context"
	"errors"
	"fmt"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// Command is the agent's subcommand that calls Watch.
const Command = "try-staged"

const (
	unit    = "nodekiln-trial.service"
	dropIn  = "/run/systemd/system/" + systemd.AgentUnit + ".d/zz-nodekiln-trial.conf"
	verdict = machine.Run + "/verdict"
	passed  = "passed"
)

// ErrUnderWay says that there is no verdict yet.
var ErrUnderWay = fmt.Errorf("%w: a new one is on trial", machine.ErrBusy)

// Outcome starts the trial of the staged agent if need be, and returns nil once that has passed.
func Outcome(ctx context.Context, m *machine.Machine) error {
	// The watcher ends only after it has brought the old daemon back, so the one on trial never gets further than this.
	if watcher, err := m.Systemd.State(ctx, unit); err != nil || watcher.Busy {
		return errors.Join(ErrUnderWay, err)
	}
	text, err := m.ReadFile(verdict)
	switch {
	case err != nil:
		return err
	case text == nil:
		if err := journal.SaveCopies(m); err != nil {
			return err
		}
		if err := m.Systemd.Launch(ctx, unit, "nodekiln's trial of a new agent", store.Current+"/nodekiln-agent", Command); err != nil {
			return err
		}
		return ErrUnderWay
	case string(text) != passed:
		return errors.Join(errors.New(string(text)), journal.RestoreCopies(m))
	}
	return journal.RestoreCopies(m)
}

// Clear ends a trial, and forgets its verdict.
func Clear(ctx context.Context, m *machine.Machine) error {
	if watcher, err := m.Systemd.State(ctx, unit); err != nil {
		return err
	} else if watcher.Busy {
		if err := m.Systemd.Stop(ctx, unit); err != nil {
			return err
		}
	}
	return errors.Join(m.Quiet().Remove(verdict), m.Quiet().Remove(dropIn))
}
