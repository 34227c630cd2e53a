package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Result is how a command ended.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Err is nil if the command succeeded.
func (r Result) Err() error {
	if r.Code == 0 {
		return nil
	}
	return fmt.Errorf("exit code %d:\n%s\n%s", r.Code, tool.Tail(r.Stdout, 30), tool.Tail(r.Stderr, 30))
}

// Out returns the output of a command that must have succeeded.
func (r Result) Out(t T) string {
	t.Helper()
	Must(t, r.Err())
	return strings.TrimSpace(r.Stdout)
}

// JSON decodes the output of a command that must have succeeded.
func JSON[V any](t T, r Result) V {
	t.Helper()
	var value V
	Must(t, json.Unmarshal([]byte(r.Out(t)), &value))
	return value
}

// Command prepares a program inside the lab.
func Command(name string, args ...string) *exec.Cmd {
	return exec.CommandContext(context.Background(), name, args...)
}

// Run runs a program inside the lab.
func Run(name string, args ...string) Result { return Finish(Command(name, args...)) }

// Finish runs a prepared command.
func Finish(cmd *exec.Cmd) Result {
	var stdout, stderr bytes.Buffer
	cmd.Stdout = &stdout
	if cmd.Stderr == nil {
		cmd.Stderr = &stderr
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		return Result{Code: -1, Stderr: err.Error()}
	}
	return Result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// Start runs a server until stop is called or the test ends. If that fails, it shows how the server's log ends.
func Start(t T, cmd *exec.Cmd) (stop func()) {
	t.Helper()
	log, err := os.CreateTemp(work(), filepath.Base(cmd.Path)+"-*.log")
	Must(t, err)
	cmd.Stdout, cmd.Stderr = log, log
	Must(t, cmd.Start())
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill() // it may have ended already
		_ = cmd.Wait()
		log.Close()
	})
	t.Cleanup(func() {
		stop()
		if t.Failed() {
			t.Logf("--- %s\n%s", filepath.Base(cmd.Path), tool.Tail(ReadFile(t, log.Name()), 4))
		}
	})
	return stop
}
