package daemon

import (
	"context"
	"debug/elf"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"
)

// shrinkOnceSettled suits the Go runtime to a process that mostly waits, on a machine whose memory is for pods.
func shrinkOnceSettled(ctx context.Context) {
	runtime.GOMAXPROCS(min(2, runtime.GOMAXPROCS(0)))
	debug.SetGCPercent(25)
	select {
	case <-ctx.Done():
		return
	case <-time.After(2 * interval):
	}
	debug.FreeOSMemory()
	if err := unmapProgram(); err != nil {
		slog.Warn(err.Error())
	}
}

// unmapProgram lets go of the program's read-only pages, most of which only the libraries' start-up has read.
// The kernel maps again those that are still used, and may reclaim the rest first.
func unmapProgram() error {
	program, err := elf.Open("/proc/self/exe")
	if err != nil {
		return fmt.Errorf("reading the agent's own layout: %w", err)
	}
	defer program.Close()
	if program.Type != elf.ET_EXEC {
		return nil // a position-independent build lies elsewhere than its headers say
	}
	page := uint64(os.Getpagesize())
	for _, segment := range program.Progs {
		if segment.Type != elf.PT_LOAD || segment.Flags&elf.PF_W != 0 {
			continue
		}
		start, end := (segment.Vaddr+page-1)/page*page, (segment.Vaddr+segment.Filesz)/page*page
		if end <= start {
			continue
		}
		if _, _, errno := unix.Syscall(unix.SYS_MADVISE, uintptr(start), uintptr(end-start), unix.MADV_DONTNEED); errno != 0 {
			return fmt.Errorf("unmapping the agent's start-up pages: %w", errno)
		}
	}
	return nil
}
