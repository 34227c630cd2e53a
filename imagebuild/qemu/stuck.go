package qemu

import (
	"regexp"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Before 8.1, QEMU's emulation of two CPUs now and then hangs the firmware or panics the kernel. One CPU would boot half as fast.

// beforeLinux matches the last line of a console on which no system is running yet.
var beforeLinux = regexp.MustCompile("^$|reboot: Restarting system|BdsDxe: |Booting `|Loading (Linux|initial ramdisk)|EFI stub: ")

const firmwareHangsAfter = 100 * time.Second

// HangsInFirmware judges a console that has been silent for that long.
func HangsInFirmware(console string, silent time.Duration) bool {
	return silent > firmwareHangsAfter && beforeLinux.MatchString(tool.Tail(strings.TrimSpace(console), 1))
}

// HasEmulatorPanic recognizes a CPU that ran code which the kernel had since rewritten.
func HasEmulatorPanic(console string) bool {
	return strings.Contains(console, " int3: 0000 [#") && strings.Contains(console, "Kernel panic - not syncing")
}
