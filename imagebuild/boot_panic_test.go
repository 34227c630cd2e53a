package imagebuild

import "testing"

func TestOnlyTheEmulatorsPanicEarnsAnotherBoot(t *testing.T) {
	const panicked = "[   97.506549] Kernel panic - not syncing: Fatal exception in interrupt\n"
	for console, want := range map[string]bool{
		"selfcheck login: [   96.808572] Oops: int3: 0000 [#1] PREEMPT SMP NOPTI\n" + panicked: true,

		"[   96.808572] Oops: int3: 0000 [#1] PREEMPT SMP NOPTI\n":                  false,
		"[    2.100000] Kernel panic - not syncing: VFS: Unable to mount root fs\n": false,
	} {
		if got := isEmulatorPanic([]byte(console)); got != want {
			t.Errorf("%q: got %t", console, got)
		}
	}
}
