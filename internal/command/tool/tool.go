// Package tool finds and runs the host's programs.
package tool

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nodekiln/nodekiln/internal/version"
)

// systemDirs hold mke2fs and its like, but are not on a Debian user's PATH.
var systemDirs = []string{"/usr/sbin", "/sbin"}

// Need is a program, or a file if Name is absolute, and the Debian package that has it.
type Need struct {
	Name, Package string
	// Else is the remedy where the package is not to be had.
	Else string
}

// Require names all that is missing, in one error.
func Require(needs ...Need) error {
	if err := RequireLinux(); err != nil && len(needs) > 0 {
		return err
	}
	var names, packages []string
	var others string
	for _, need := range needs {
		if _, ok := find(need.Name); !ok && !slices.Contains(names, need.Name) {
			names = append(names, need.Name)
			packages = append(packages, need.Package)
			if need.Else != "" {
				others += fmt.Sprintf("; where there is no %s, %s", need.Package, need.Else)
			}
		}
	}
	if names == nil {
		return nil
	}
	slices.Sort(packages)
	return fmt.Errorf("this machine lacks %s; run `apt-get install %s`%s", strings.Join(names, ", "),
		strings.Join(slices.Compact(packages), " "), others)
}

// RequireLinux sends the users of other systems to the builder image.
func RequireLinux() error { return onlyLinux(runtime.GOOS) }

func onlyLinux(system string) error {
	if system == "linux" {
		return nil
	}
	return fmt.Errorf(`this command needs Linux tools; run it in the builder image: `+
		`docker run --rm --privileged -v "$PWD:/work" %s COMMAND`, version.BuilderImage)
}

func find(name string) (string, bool) {
	if filepath.IsAbs(name) {
		_, err := os.Stat(name)
		return name, err == nil
	}
	for _, dir := range append([]string{""}, systemDirs...) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, true
		}
	}
	return name, false
}

// Path is the caller's PATH with the system's folders added.
func Path() string { return os.Getenv("PATH") + ":" + strings.Join(systemDirs, ":") }

// Command prepares a program that speaks English, and ends with all its children when ctx does.
func Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	path, _ := find(name)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C", "TZ=UTC", "PATH="+Path())
	cmd.SysProcAttr = ownGroup()
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// Output runs cmd and returns what it printed. An error ends with what it complained of.
func Output(cmd *exec.Cmd) (string, error) {
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		return string(out), fmt.Errorf("running %s: %w: %s", filepath.Base(cmd.Path), err, Tail(complaints.String(), 8))
	}
	return string(out), nil
}

// Tail returns the last lines of text.
func Tail(text string, lines int) string {
	all := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}
