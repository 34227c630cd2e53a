package containerd

import (
	"bufio"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// crashes are the signals that a program brings on itself. Any other was sent to it.
var crashes = []syscall.Signal{
	syscall.SIGILL, syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGABRT, syscall.SIGFPE, syscall.SIGSYS, syscall.SIGTRAP,
}

// Crashed reports whether a program ended by one of those. Under our units, so does a Go program that panics.
func Crashed(ended *exec.ExitError) bool {
	status, _ := ended.Sys().(syscall.WaitStatus)
	return status.Signaled() && slices.Contains(crashes, status.Signal())
}

// explainStartError refuses a program only for a fault of its own. A refusal halts a whole
// pool, so a node that was short of memory or processes for a moment tries again.
func explainStartError(program string, err error) error {
	own := errors.Is(err, syscall.ENOEXEC) || errors.Is(err, syscall.ELIBBAD) || errors.Is(err, syscall.EACCES)
	if ended, ok := errors.AsType[*exec.ExitError](err); ok {
		own = ended.Exited() || Crashed(ended)
	} else if needs := interpreter(program); errors.Is(err, syscall.ENOENT) && needs != "" {
		if _, missing := os.Stat(needs); errors.Is(missing, fs.ErrNotExist) {
			own, err = true, fmt.Errorf("it needs %q", needs)
		}
	}
	if own {
		return exit.Refuse("%s does not run on this machine: %w; pin a static build for its architecture", filepath.Base(program), err)
	}
	return fmt.Errorf("starting %s: %w; check the node's memory and disk", filepath.Base(program), err)
}

// interpreter returns the loader or shell that the kernel starts in a program's place, if any.
func interpreter(program string) string {
	file, err := os.Open(program)
	if err != nil {
		return ""
	}
	defer file.Close()
	if binary, err := elf.NewFile(file); err == nil {
		for _, segment := range binary.Progs {
			if segment.Type == elf.PT_INTERP {
				name, _ := io.ReadAll(io.LimitReader(segment.Open(), syscall.PathMax)) // a short name is not found either
				return strings.TrimRight(string(name), "\x00")
			}
		}
		return ""
	}
	first, _ := bufio.NewReader(io.LimitReader(file, 256)).ReadString('\n') // the kernel reads no more
	line, isScript := strings.CutPrefix(first, "#!")
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' || r == '\n' })
	if !isScript || len(words) == 0 {
		return ""
	}
	return words[0]
}
