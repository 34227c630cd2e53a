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

	"github.com/nodekiln/nodekiln/agent/internal/journal"
	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/internal/fetch"
	"github.com/nodekiln/nodekiln/internal/proxy"
	"github.com/nodekiln/nodekiln/internal/store"
	"github.com/nodekiln/nodekiln/units"
)

const jobTimeout = 3 * time.Minute

// Services runs the units of package units.
type Services struct {
	Machine *machine.Machine
	Journal *journal.Journal
	// Patient leaves a service alone that systemd is starting or stopping.
	Patient bool
}

// reads lists, by the start of their paths, the files that a service reads only when it starts.
var reads = map[string][]string{
	"containerd.service": {store.Dir + "/components/containerd/", store.Current + "/containerd", proxy.Dir},
	"kubelet.service":    {store.Dir + "/components/kubelet/", store.Current + "/kubelet", "/etc/kubernetes/", "/var/lib/kubelet/", proxy.Dir},
}

// Ensure leaves a service running with these inputs and its current unit file.
func (s Services) Ensure(ctx context.Context, unit string, inputs ...string) error {
	text, err := fs.ReadFile(units.Files(), "etc/systemd/system/"+unit)
	if err != nil {
		return fmt.Errorf("reading the unit: %w", err)
	}
	if bytes.Contains(text, []byte(proxy.EnvironmentFile)) {
		environment, err := s.Machine.ReadFile(proxy.EnvironmentFile)
		if err != nil {
			return fmt.Errorf("reading the proxy's settings: %w", err)
		}
		text = append(text, environment...)
	}
	digest := fetch.Sum([]byte(strings.Join(append([]string{string(text)}, inputs...), "\x00")))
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
		return await(ctx, conn.RestartUnitContext, unit)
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

// Stop returns once a service has ended.
func Stop(ctx context.Context, unit string) error {
	ctx, cancel := context.WithTimeout(ctx, jobTimeout)
	defer cancel()
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err == nil {
		defer conn.Close()
		err = await(ctx, conn.StopUnitContext, unit)
	}
	if err != nil {
		return fmt.Errorf("stopping %s: %w", unit, err)
	}
	return nil
}

// Process is a service's main process, and how often systemd has started another by itself.
type Process struct{ PID, Restarts uint32 }

// Inspect returns a zero PID for a service that does not run.
func Inspect(ctx context.Context, unit string) (Process, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return Process{}, fmt.Errorf("connecting to systemd: %w", err)
	}
	defer conn.Close()
	service, err := conn.GetUnitTypePropertiesContext(ctx, unit, "Service")
	if err != nil {
		return Process{}, fmt.Errorf("asking systemd about %s: %w", unit, err)
	}
	pid, _ := service["MainPID"].(uint32)
	restarts, _ := service["NRestarts"].(uint32)
	return Process{pid, restarts}, nil
}

// Queue has systemd read new unit files, and then stop and start units. It waits for none of them.
func Queue(ctx context.Context, stop, start []string) error {
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return fmt.Errorf("connecting to systemd: %w", err)
	}
	defer conn.Close()
	if err := conn.ReloadContext(ctx); err != nil {
		return fmt.Errorf("reloading systemd: %w", err)
	}
	for _, unit := range stop {
		if _, err := conn.StopUnitContext(ctx, unit, "replace", nil); err != nil {
			return fmt.Errorf("stopping %s: %w", unit, err)
		}
	}
	for _, unit := range start {
		if _, err := conn.StartUnitContext(ctx, unit, "replace", nil); err != nil {
			return fmt.Errorf("starting %s: %w", unit, err)
		}
	}
	return nil
}
