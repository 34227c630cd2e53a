package qemu

import (
	"testing"
	"time"
)

func TestOnlyTheEmulatorsPanicEarnsAnotherBoot(t *testing.T) {
	const panicked = "[   97.506549] Kernel panic - not syncing: Fatal exception in interrupt\n"
	for console, want := range map[string]bool{
		"selfcheck login: [   96.808572] Oops: int3: 0000 [#1] PREEMPT SMP NOPTI\n" + panicked: true,

		"[   96.808572] Oops: int3: 0000 [#1] PREEMPT SMP NOPTI\n":                  false,
		"[    2.100000] Kernel panic - not syncing: VFS: Unable to mount root fs\n": false,
	} {
		if got := HasEmulatorPanic(console); got != want {
			t.Errorf("%q: got %t", console, got)
		}
	}
}

func TestOnlyALongSilenceBeforeLinuxIsAHang(t *testing.T) {
	for _, c := range []struct {
		console string
		silent  time.Duration
		want    bool
	}{
		{"", 2 * time.Minute, true},
		{"Loading initial ramdisk ...\r\n", 2 * time.Minute, true},
		{"Loading initial ramdisk ...\r\n", time.Minute, false},
		{"Loading initial ramdisk ...\nselfcheck login: ", time.Hour, false},
	} {
		if got := HangsInFirmware(c.console, c.silent); got != c.want {
			t.Errorf("%q after %s: got %t", c.console, c.silent, got)
		}
	}
}
