// Package service starts the node's services, and restarts one only when its inputs changed.
package service

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/node/proxy"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/units"
)

// Runner runs the units of package units.
type Runner struct {
	Machine *machine.Machine
	Journal *journal.Journal
	// SkipIfChanging leaves a service alone that systemd is starting or stopping.
	SkipIfChanging bool
	// WrapRestart, if set, is handed the restart of a service that runs, and must call it unless it returns an error.
	WrapRestart func(ctx context.Context, restart func() error) error
}

// reads lists, by the start of their paths, the files that a service reads only when it starts.
var reads = map[string][]string{
	"containerd.service": {store.Dir + "/components/containerd/", store.Current + "/containerd", proxy.Dir},

	"kubelet.service": {store.Dir + "/components/kubelet/", store.Current + "/kubelet", "/etc/kubernetes/", "/var/lib/kubelet/", proxy.Dir},
}

// Ensure leaves a service running with these inputs and its current unit file.
func (s Runner) Ensure(ctx context.Context, unit string, inputs ...string) error {
	digest, err := s.digest(unit, inputs)
	if err != nil {
		return err
	}
	changed := s.Journal.Units[unit] != digest
	if changed {
		// From here on the service may run with either inputs, so a return to the old ones must restart it too.
		delete(s.Journal.Units, unit)
		if err := s.Journal.Save(); err != nil {
			return err
		}
	}
	if err := s.start(ctx, unit, changed); err != nil {
		return err
	}
	// Recorded last, so a crash before this repeats the restart and never loses it.
	s.Journal.Units[unit] = digest
	return s.Journal.Save()
}

// Expect records the inputs of a service that does not run, so that Ensure leaves it alone once another program has started it.
func (s Runner) Expect(ctx context.Context, unit string, inputs ...string) error {
	state, err := s.Machine.Systemd.State(ctx, unit)
	if err != nil || state.Busy {
		return err
	}
	if s.Journal.Units[unit], err = s.digest(unit, inputs); err != nil {
		return err
	}
	return s.Journal.Save()
}

// RestartOwn is Ensure for the caller's own service, so it cannot wait for the restart.
func (s Runner) RestartOwn(ctx context.Context, unit string, inputs ...string) (err error) {
	if s.Journal.Units[unit], err = s.digest(unit, inputs); err != nil {
		return err
	}
	_ = s.Journal.Save() // without it, the next `up` restarts the service once more
	return s.Machine.Systemd.Queue(ctx, systemd.Restart, unit)
}

func (s Runner) digest(unit string, inputs []string) (string, error) {
	text, err := fs.ReadFile(units.Files(), "etc/systemd/system/"+unit)
	if err != nil {
		return "", fmt.Errorf("reading the unit: %w", err)
	}
	if bytes.Contains(text, []byte(proxy.EnvironmentFile)) {
		environment, err := s.Machine.ReadFile(proxy.EnvironmentFile)
		if err != nil {
			return "", fmt.Errorf("reading the proxy's settings: %w", err)
		}
		text = append(text, environment...)
	}
	return fetch.Sum([]byte(strings.Join(append([]string{string(text)}, inputs...), "\x00"))), nil
}

// Restart restarts a service whose inputs have not changed.
func (s Runner) Restart(ctx context.Context, unit string) error { return s.start(ctx, unit, true) }

// Start starts a service that does not run.
func (s Runner) Start(ctx context.Context, unit string) error { return s.start(ctx, unit, false) }

func (s Runner) start(ctx context.Context, unit string, restart bool) error {
	if err := s.runJob(ctx, unit, restart); err != nil {
		return fmt.Errorf("starting %s: %w; see `journalctl -u %[1]s`", unit, err)
	}
	return nil
}

func (s Runner) runJob(ctx context.Context, unit string, restart bool) error {
	ctx, cancel := context.WithTimeout(ctx, systemd.JobTimeout)
	defer cancel()
	m := s.Machine
	state, err := m.Systemd.State(ctx, unit)
	if err != nil {
		return err
	}
	restart = restart || m.EditedBefore(state.Since, append(reads[unit], "/etc/systemd/system/"+unit)...)
	if !restart && (state.Active || state.Changing && s.SkipIfChanging) {
		return nil
	}
	change := "started " + unit
	if state.Active {
		change = "restarted " + unit
	}
	return m.Do(change, func() error {
		if state.NeedsReload {
			if err := m.Systemd.Reload(ctx); err != nil {
				return err
			}
		}
		job := func() error { return m.Systemd.Restart(ctx, unit) }
		if state.Active && s.WrapRestart != nil {
			return s.WrapRestart(ctx, job)
		}
		return job()
	})
}

// StopRunning stops those of the units that run, and lists that as a change.
func (s Runner) StopRunning(ctx context.Context, units ...string) error {
	m := s.Machine
	for _, unit := range units {
		state, err := m.Systemd.State(ctx, unit)
		if err == nil && state.Busy {
			err = m.Do("stopped "+unit, func() error { return m.Systemd.Stop(ctx, unit) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}
