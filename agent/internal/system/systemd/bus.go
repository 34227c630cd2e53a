package systemd

import (
	"context"
	"fmt"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
)

// Bus reaches the machine's systemd through D-Bus. Its methods are documented on Manager.
type Bus struct{}

const askTimeout = 30 * time.Second

func connect(ctx context.Context, timeout time.Duration, use func(context.Context, *dbus.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return fmt.Errorf("connecting to systemd: %w", err)
	}
	defer conn.Close()
	return use(ctx, conn)
}

func call(ctx context.Context, timeout time.Duration, doing string, use func(context.Context, *dbus.Conn) error) error {
	if err := connect(ctx, timeout, use); err != nil {
		return fmt.Errorf("%s: %w", doing, err)
	}
	return nil
}

// State reads the unit's properties.
func (Bus) State(ctx context.Context, unit string) (s State, err error) {
	err = call(ctx, JobTimeout, "asking systemd about "+unit, func(ctx context.Context, conn *dbus.Conn) error {
		all, err := conn.GetUnitPropertiesContext(ctx, unit)
		state, _ := all["ActiveState"].(string)
		since, _ := all["ActiveEnterTimestamp"].(uint64)
		s = State{
			Active: state == "active", Changing: state == "activating" ||
				state == "deactivating", Busy: state != "inactive" && state != "failed",
			Since: time.UnixMicro(int64(since)), NeedsReload: all["NeedDaemonReload"] == true || all["LoadState"] == "not-found",
		}
		return err
	})
	return s, err
}

// Inspect asks for two properties. For all of a service's, systemd would read its cgroup and send several hundred.
func (Bus) Inspect(ctx context.Context, unit string) (p Process, err error) {
	err = call(ctx, askTimeout, "asking systemd about "+unit, func(ctx context.Context, conn *dbus.Conn) error {
		if p.PID, err = serviceNumber(ctx, conn, unit, "MainPID"); err != nil {
			return err
		}
		p.Restarts, err = serviceNumber(ctx, conn, unit, "NRestarts")
		return err
	})
	return p, err
}

func serviceNumber(ctx context.Context, conn *dbus.Conn, unit, name string) (number uint32, err error) {
	found, err := conn.GetServicePropertyContext(ctx, unit, name)
	if err == nil {
		err = found.Value.Store(&number)
	}
	return number, err
}

// Describe reads the properties of the unit and of its service.
func (Bus) Describe(ctx context.Context, unit string) (d Definition, err error) {
	err = call(ctx, JobTimeout, "asking systemd about "+unit, func(ctx context.Context, conn *dbus.Conn) error {
		all, err := conn.GetAllPropertiesContext(ctx, unit)
		d.Stale = all["NeedDaemonReload"] == true
		d.KillMode, _ = all["KillMode"].(string)
		d.DropIns, _ = all["DropInPaths"].([]string)
		commands, _ := all["ExecStart"].([][]any) // D-Bus's a(sasb…)
		for _, command := range commands {
			words, _ := command[1].([]string)
			d.Commands = append(d.Commands, words)
		}
		return err
	})
	return d, err
}

// Reload is `systemctl daemon-reload`.
func (Bus) Reload(ctx context.Context) error {
	return call(ctx, JobTimeout, "reloading systemd", func(ctx context.Context, conn *dbus.Conn) error { return conn.ReloadContext(ctx) })
}

// Restart leaves it to the caller to say what was being done, since that may be a first start.
func (Bus) Restart(ctx context.Context, unit string) error {
	return connect(ctx, JobTimeout, func(ctx context.Context, conn *dbus.Conn) error { return await(ctx, conn.RestartUnitContext, unit) })
}

// Stop is `systemctl stop`.
func (Bus) Stop(ctx context.Context, unit string) error {
	return call(ctx, JobTimeout, "stopping "+unit, func(ctx context.Context, conn *dbus.Conn) error {
		return await(ctx, conn.StopUnitContext, unit)
	})
}

// Queue is `systemctl --no-block`.
func (Bus) Queue(ctx context.Context, job Job, unit string) error {
	return call(ctx, JobTimeout, fmt.Sprintf("asking systemd to %s %s", job, unit), func(ctx context.Context, conn *dbus.Conn) error {
		jobs := map[Job]jobCall{Start: conn.StartUnitContext, Stop: conn.StopUnitContext, Restart: conn.RestartUnitContext}
		_, err := jobs[job](ctx, unit, "replace", nil)
		return err
	})
}

type jobCall func(ctx context.Context, unit, mode string, done chan<- string) (int, error)

func await(ctx context.Context, job jobCall, unit string) error {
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
