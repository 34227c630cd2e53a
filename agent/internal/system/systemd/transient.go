package systemd

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"

	"github.com/nodekiln/nodekiln/internal/command/tool"
)

func property[T any](name string, value T) dbus.Property {
	return dbus.Property{Name: name, Value: godbus.MakeVariant(value)}
}

func microseconds(name string, d time.Duration) dbus.Property {
	return property(name, uint64(d.Microseconds()))
}

// command makes one of a service's Exec settings. systemd goes on even if it fails.
func command(ctx context.Context, setting string, words ...string) dbus.Property {
	program := tool.Command(ctx, words[0]).Path
	p := dbus.PropExecStart(append([]string{program}, words[1:]...), true)
	p.Name = setting
	return p
}

// startTransient starts a service that has no file, and that systemd forgets once it has ended.
func startTransient(ctx context.Context, unit, description string, properties ...dbus.Property) error {
	properties = append(properties, dbus.PropDescription(description), property("CollectMode", "inactive-or-failed"))
	return call(ctx, "starting "+unit, func(ctx context.Context, conn *dbus.Conn) error {
		return await(ctx, func(ctx context.Context, unit, mode string, done chan<- string) (int, error) {
			return conn.StartTransientUnitContext(ctx, unit, mode, properties, done)
		}, unit)
	})
}

// End stops a transient service, unless it has ended by itself.
func End(ctx context.Context, unit string) error {
	err := Stop(ctx, unit)
	if refusal, ok := errors.AsType[godbus.Error](err); ok && refusal.Name == "org.freedesktop.systemd1.NoSuchUnit" {
		return nil
	}
	return err
}

// Launch runs a command as a service of its own, which outlasts the caller's and is started again if it fails.
func Launch(ctx context.Context, unit, description string, words ...string) error {
	return startTransient(ctx, unit, description,
		command(ctx, "ExecStart", words...), property("Restart", "on-failure"), microseconds("RestartUSec", 5*time.Second))
}

// Hold is a change that must not last. systemd both makes it and takes it back, so that happens even if the agent dies.
type Hold struct {
	Unit, Description string
	Do, Undo          []string
	// Limit is when Undo runs, unless End has stopped the unit before.
	Limit time.Duration
}

// Begin returns once Do has run.
func (h Hold) Begin(ctx context.Context) error {
	if err := End(ctx, h.Unit); err != nil {
		return err
	}
	return startTransient(ctx, h.Unit, h.Description,
		command(ctx, "ExecStartPre", h.Do...),
		command(ctx, "ExecStart", "sleep", fmt.Sprint(h.Limit.Seconds())),
		command(ctx, "ExecStopPost", h.Undo...),
		microseconds("TimeoutStartUSec", h.Limit), property("DefaultDependencies", false), property("Nice", int32(-10)))
}

// Sandbox is a program that can change nothing on the machine. It has no network and no device, and sees Scratch as /run.
type Sandbox struct {
	Unit, Description string
	Command           []string
	EnvironmentFile   string
	// Scratch is the one folder that it can write to, and Log the file that takes what it prints.
	Scratch, Log string
	// Limit is when it is killed, unless End has stopped the unit before.
	Limit time.Duration
}

// Begin starts it.
func (s Sandbox) Begin(ctx context.Context) error {
	type bind struct {
		Source, Target string
		Optional       bool
		Flags          uint64
	}
	type file struct {
		Path     string
		Optional bool
	}
	return startTransient(ctx, s.Unit, s.Description,
		command(ctx, "ExecStart", s.Command...),
		property("EnvironmentFiles", []file{{Path: s.EnvironmentFile}}), property("Environment", []string{"TMPDIR=/run"}),
		property("BindPaths", []bind{{Source: s.Scratch, Target: "/run"}}), property("StandardOutputFile", s.Log),
		property("ProtectSystem", "strict"), property("ProtectHome", "read-only"), property("ProtectControlGroups", true),
		property("PrivateNetwork", true), property("PrivateDevices", true),
		microseconds("RuntimeMaxUSec", s.Limit), property("KillSignal", int32(syscall.SIGKILL)))
}
