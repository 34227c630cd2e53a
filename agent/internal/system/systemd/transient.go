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
	return call(ctx, JobTimeout, "starting "+unit, func(ctx context.Context, conn *dbus.Conn) error {
		return await(ctx, func(ctx context.Context, unit, mode string, done chan<- string) (int, error) {
			return conn.StartTransientUnitContext(ctx, unit, mode, properties, done)
		}, unit)
	})
}

// End stops a transient service, unless it has ended by itself.
func (b Bus) End(ctx context.Context, unit string) error {
	err := b.Stop(ctx, unit)
	if refusal, ok := errors.AsType[godbus.Error](err); ok && refusal.Name == "org.freedesktop.systemd1.NoSuchUnit" {
		return nil
	}
	return err
}

// Launch starts a transient service.
func (Bus) Launch(ctx context.Context, unit, description string, words ...string) error {
	return startTransient(ctx, unit, description,
		command(ctx, "ExecStart", words...), property("Restart", "on-failure"), microseconds("RestartUSec", 5*time.Second))
}

// Hold starts a transient service that sleeps between Do and Undo.
func (b Bus) Hold(ctx context.Context, h Hold) error {
	if err := b.End(ctx, h.Unit); err != nil {
		return err
	}
	return startTransient(ctx, h.Unit, h.Description,
		command(ctx, "ExecStartPre", h.Do...),
		command(ctx, "ExecStart", "sleep", fmt.Sprint(h.Limit.Seconds())),
		command(ctx, "ExecStopPost", h.Undo...),
		microseconds("TimeoutStartUSec", h.Limit), property("DefaultDependencies", false), property("Nice", int32(-10)))
}

// Isolate starts a transient service in namespaces of its own.
func (Bus) Isolate(ctx context.Context, s Sandbox) error {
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
