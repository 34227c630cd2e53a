package systemd

import (
	"context"
	"fmt"
	"slices"
	"strings"

	godbus "github.com/godbus/dbus/v5"

	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Reboot goes through logind, which first tells every program that has asked to hear of a shutdown. It returns at once.
func (Bus) Reboot(ctx context.Context) error {
	if _, err := tool.Output(tool.Command(ctx, "systemctl", "reboot")); err != nil {
		return fmt.Errorf("asking for a reboot: %w", err)
	}
	return nil
}

// CheckInhibitors returns an error while a program forbids a shutdown. A machine with no logind has no such program.
func (Bus) CheckInhibitors(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var locks []struct {
		What, Who, Why, Mode string
		UID, PID             uint32
	}
	if bus, err := godbus.ConnectSystemBus(godbus.WithContext(ctx)); err == nil {
		defer bus.Close()
		logind := bus.Object("org.freedesktop.login1", "/org/freedesktop/login1")
		_ = logind.CallWithContext(ctx, "org.freedesktop.login1.Manager.ListInhibitors", 0).Store(&locks)
	}
	for _, lock := range locks {
		if lock.Mode == "block" && slices.Contains(strings.Split(lock.What, ":"), "shutdown") {
			return fmt.Errorf("%s forbids a shutdown: %s; see `systemd-inhibit --list`", lock.Who, lock.Why)
		}
	}
	return nil
}
