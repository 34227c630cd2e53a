package systemd

import (
	"context"
	"fmt"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
)

// AgentUnit is the daemon's service.
const AgentUnit = "nodekiln-agent.service"

const askTimeout = 30 * time.Second

func call(ctx context.Context, doing string, do func(context.Context, *dbus.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, jobTimeout)
	defer cancel()
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return fmt.Errorf("connecting to systemd: %w", err)
	}
	defer conn.Close()
	if err := do(ctx, conn); err != nil {
		return fmt.Errorf("%s: %w", doing, err)
	}
	return nil
}

// Stop returns once a service has ended.
func Stop(ctx context.Context, unit string) error {
	return call(ctx, "stopping "+unit, func(ctx context.Context, conn *dbus.Conn) error { return await(ctx, conn.StopUnitContext, unit) })
}

// Process is a service's main process, and how often systemd has started another by itself.
type Process struct{ PID, Restarts uint32 }

// Inspect returns a zero PID for a service that does not run.
func Inspect(ctx context.Context, unit string) (p Process, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	err = call(ctx, "asking systemd about "+unit, func(ctx context.Context, conn *dbus.Conn) error {
		service, err := conn.GetUnitTypePropertiesContext(ctx, unit, "Service")
		p.PID, _ = service["MainPID"].(uint32)
		p.Restarts, _ = service["NRestarts"].(uint32)
		return err
	})
	return p, err
}

// Definition is what a service's unit files add up to.
type Definition struct {
	// Busy is true while it runs, or is about to.
	Busy bool
	// Commands holds each ExecStart as its program and arguments, with variables as they were written.
	Commands [][]string
	KillMode string
	DropIns  []string
	// Stale is true if systemd has not read the latest files.
	Stale bool
}

// Describe also answers for a service that does not exist.
func Describe(ctx context.Context, unit string) (d Definition, err error) {
	err = call(ctx, "asking systemd about "+unit, func(ctx context.Context, conn *dbus.Conn) error {
		all, err := conn.GetAllPropertiesContext(ctx, unit)
		d.Busy, d.Stale = all["ActiveState"] != "inactive" && all["ActiveState"] != "failed", all["NeedDaemonReload"] == true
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

// Queue has systemd read new unit files, and then stop and start units. It waits for none of them.
func Queue(ctx context.Context, stop, start []string) error {
	return call(ctx, "reloading systemd", func(ctx context.Context, conn *dbus.Conn) error {
		if err := conn.ReloadContext(ctx); err != nil {
			return err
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
	})
}
