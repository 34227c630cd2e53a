// Package systemd starts the node's services, and restarts one only when its inputs changed.
package systemd

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/node/proxy"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/units"
)

const jobTimeout = 3 * time.Minute

// Services runs the units of package units.
type Services struct {
	Machine *machine.Machine
	Journal *journal.Journal
	// Patient leaves a service alone that systemd is starting or stopping.
	Patient bool
	// Around, if set, is handed the restart of a service that runs, and must call it unless it returns an error.
	Around func(ctx context.Context, restart func() error) error
}

// reads lists, by the start of their paths, the files that a service reads only when it starts.
var reads = map[string][]string{
	"containerd.service": {store.Dir + "/components/containerd/", store.Current + "/containerd", proxy.Dir},
	"kubelet.service":    {store.Dir + "/components/kubelet/", store.Current + "/kubelet", "/etc/kubernetes/", "/var/lib/kubelet/", proxy.Dir},
}

// Ensure leaves a service running with these inputs and its current unit file.
func (s Services) Ensure(ctx context.Context, unit string, inputs ...string) error {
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

// Succeed is Ensure for the caller's own service, so it cannot wait for the restart.
func (s Services) Succeed(ctx context.Context, unit string, inputs ...string) (err error) {
	if s.Journal.Units[unit], err = s.digest(unit, inputs); err != nil {
		return err
	}
	_ = s.Journal.Save() // without it, the next `up` restarts the service once more
	return call(ctx, "restarting "+unit, func(ctx context.Context, conn *dbus.Conn) error {
		_, err := conn.RestartUnitContext(ctx, unit, "replace", nil)
		return err
	})
}

func (s Services) digest(unit string, inputs []string) (string, error) {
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
func (s Services) Restart(ctx context.Context, unit string) error { return s.start(ctx, unit, true) }

// Start starts a service that does not run.
func (s Services) Start(ctx context.Context, unit string) error { return s.start(ctx, unit, false) }

func (s Services) start(ctx context.Context, unit string, restart bool) error {
	if err := s.runJob(ctx, unit, restart); err != nil {
		return fmt.Errorf("starting %s: %w; see `journalctl -u %[1]s`", unit, err)
	}
	return nil
}

func (s Services) runJob(ctx context.Context, unit string, restart bool) error {
	ctx, cancel := context.WithTimeout(ctx, jobTimeout)
	defer cancel()
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return fmt.Errorf("connecting to systemd: %w", err)
	}
	defer conn.Close()
	state, err := conn.GetUnitPropertiesContext(ctx, unit)
	if err != nil {
		return err
	}
	active, changing := state["ActiveState"] == "active", state["ActiveState"] == "activating" || state["ActiveState"] == "deactivating"
	since, _ := state["ActiveEnterTimestamp"].(uint64)
	restart = restart || s.Machine.EditedBefore(time.UnixMicro(int64(since)), append(reads[unit], "/etc/systemd/system/"+unit)...)
	if !restart && (active || changing && s.Patient) {
		return nil
	}
	return s.Machine.Do(map[bool]string{true: "restarted ", false: "started "}[active]+unit, func() error {
		if state["NeedDaemonReload"] == true || state["LoadState"] == "not-found" {
			if err := conn.ReloadContext(ctx); err != nil {
				return err
			}
		}
		// A restart also starts, and does not wait out the delay of a failing unit.
		job := func() error { return await(ctx, conn.RestartUnitContext, unit) }
		if active && s.Around != nil {
			return s.Around(ctx, job)
		}
		return job()
	})
}

func await(ctx context.Context, job func(context.Context, string, string, chan<- string) (int, error), unit string) error {
	done := make(chan string, 1)
	if _, err := job(ctx, unit, "replace", done); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("its job ended as %q", result)
		}
	}
	return nil
}
