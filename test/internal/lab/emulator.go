package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/nodekiln/nodekiln/imagebuild/qemu"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// A fault of the disk comes back after a reset, and so still fails its test.
const maxResets = 2

// resetWhenStuck watches the machine's console until the test ends.
func (vm *VM) resetWhenStuck(t T, machine qemu.Machine) {
	done := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		var seen string
		changed, judged := time.Now(), 0
		for resets := 0; resets < maxResets; {
			select {
			case <-done:
				return
			case <-time.After(5 * time.Second):
			}
			if vm.Unaided.Load() {
				continue
			}
			console, _ := os.ReadFile(filepath.Join(vm.dir, qemu.ConsoleFile)) // it is missing until QEMU has started
			if string(console) != seen {
				seen, changed = string(console), time.Now()
				continue
			}
			// cloud-init does not sync what it writes, and would not write it again after a reset.
			if qemu.HasEmulatorPanic(seen) && !strings.Contains(seen, " finished at ") {
				t.Logf("%s has panicked in its first boot, and starts afresh. Its console ends:\n%s", vm.Name, tool.Tail(seen, 40))
				vm.powerOff()
				vm.powerOn(t, machine)
				resets, changed, judged, seen = resets+1, time.Now(), 0, ""
			} else if qemu.HangsInFirmware(seen, time.Since(changed)) || strings.Contains(seen[judged:], "Kernel panic - not syncing") {
				_, outcome := vm.monitor("system_reset")
				t.Logf("%s is stuck, and is reset (%v). Its console ends:\n%s", vm.Name, outcome, tool.Tail(seen, 40))
				resets, changed, judged = resets+1, time.Now(), len(seen)
			}
		}
	})
	t.Cleanup(func() {
		close(done)
		watcher.Wait()
		if t.Failed() {
			noteForSummary(fmt.Sprintf("the console of %s ends with %q", vm.Name, tool.Tail(strings.TrimSpace(vm.Console(t)), 2)))
		}
	})
}
