// Package lab runs real parts on one machine: a control plane as processes,
// nodes under runc and in QEMU. It all lives in namespaces that end with the
// program, on a network with no route out.
package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	workVariable = "NODEKILN_LAB_WORK"
	// outside is the machine's own network namespace, which builds use to reach the package archive.
	outside = "/proc/1/fd/3"
)

// home holds what test/setup.sh installs, and the builder's cache.
var home = cmp.Or(os.Getenv("NODEKILN_LAB"), "/var/cache/nodekiln-lab")

// Tool returns a path among what test/setup.sh has installed.
func Tool(path string) string { return filepath.Join(home, "tools", path) }

// work returns a path in the folder of this run.
func work(parts ...string) string {
	return filepath.Join(append([]string{os.Getenv(workVariable)}, parts...)...)
}

// Main starts this program again inside the lab, calls run there, and returns its exit code.
func Main(run func() int) int {
	if os.Getenv(workVariable) != "" {
		syscall.CloseOnExec(3)
		if !Script(func(t T) { prepare(t) }) {
			return 1
		}
		defer printSummary()
		return run()
	}
	code, err := enter()
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return 1
	}
	return code
}

func enter() (code int, err error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("it needs root; use `make test` or `make demo`")
	}
	self, errSelf := os.Executable()
	network, errNetwork := os.Open("/proc/self/ns/net")
	if err := errors.Join(errSelf, errNetwork); err != nil {
		return 0, err
	}
	defer network.Close()
	dir, err := os.MkdirTemp(home, "run-")
	if err != nil {
		return 0, fmt.Errorf("%w; run `make setup`", err)
	}
	defer func() { err = errors.Join(err, removeCgroups(filepath.Base(dir)), os.RemoveAll(dir)) }()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), workVariable+"="+dir)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.ExtraFiles = []*os.File{network}
	// When the first process of a PID namespace ends, the kernel ends all others, and their mounts and links go.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	return cmd.ProcessState.ExitCode() & 0xff, nil
}

// removeCgroups clears what nodes leave when a run is cut short.
func removeCgroups(run string) error {
	var dirs []string
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		// An error is another program's cgroup that has just gone.
		if err == nil && entry.IsDir() && strings.Contains(path, "/"+cgroupPrefix+run+"-") {
			dirs = append(dirs, path)
		}
		return nil
	})
	var errs []error
	for _, dir := range slices.Backward(dirs) {
		errs = append(errs, os.Remove(dir))
	}
	return errors.Join(errs...)
}

func prepare(t T) {
	Must(t, syscall.Mount("proc", "/proc", "proc", 0, ""))
	Must(t, os.Chmod(work(), 0o755))
	path := []string{work("bin")}
	for _, name := range []string{"kubernetes", "bookworm", "qemu", "packer", "ignition", "emulator"} {
		path = append(path, filepath.Join(home, "tools", name))
	}
	Must(t, os.Setenv("PATH", strings.Join(append(path, os.Getenv("PATH"), "/usr/sbin"), ":")))
	prepareNetwork(t)
	prepareBuilder(t)
}
