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
	if err := dropProgram(); err != nil {
		slog.Warn(err.Error())
	}
}

// dropProgram frees the program's read-only pages, most of which only the libraries' start-up has read.
// Those that are still used come back one by one: read ahead, they would come in blocks of up to 2 MiB.
func dropProgram() error {
	file, err := os.Open("/proc/self/exe")
	if err != nil {
		return fmt.Errorf("opening the agent's own program: %w", err)
	}
	defer file.Close()
	program, err := elf.NewFile(file)
	if err != nil {
		return fmt.Errorf("reading the agent's own layout: %w", err)
	}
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
		for _, advice := range []uintptr{unix.MADV_RANDOM, unix.MADV_DONTNEED} {
			if _, _, errno := unix.Syscall(unix.SYS_MADVISE, uintptr(start), uintptr(end-start), advice); errno != 0 {
				return fmt.Errorf("unmapping the agent's start-up pages: %w", errno)
			}
		}
	}
	if err := unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil {
		return fmt.Errorf("freeing the agent's start-up pages: %w", err)
	}
	return nil
}
