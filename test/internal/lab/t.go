package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"
)

// T is the part of testing.T that the lab uses, so that the demo can use the lab too.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Script runs do with a T of its own, cleans up, and reports success.
func Script(do func(T)) bool {
	s := &script{}
	s.run(func() { do(s) })
	for _, cleanup := range slices.Backward(s.cleanups) {
		s.run(cleanup)
	}
	return !s.failed
}

type script struct {
	failed   bool
	cleanups []func()
}

func (s *script) Helper()                         {}
func (s *script) Failed() bool                    { return s.failed }
func (s *script) Cleanup(do func())               { s.cleanups = append(s.cleanups, do) }
func (s *script) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *script) Fatalf(format string, args ...any) {
	s.Logf(format, args...)
	s.failed = true
	runtime.Goexit()
}

func (s *script) run(do func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		do()
	}()
	<-done
}

// Must stops at an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// patience is generous, since a wait only lasts that long when something is broken.
const patience = 8 * time.Minute

func limit() time.Duration {
	if d, err := time.ParseDuration(os.Getenv("NODEKILN_LAB_PATIENCE")); err == nil {
		return d
	}
	return patience
}

// Eventually waits until check passes.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(250 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(start) > limit() {
			noteForSummary(fmt.Sprintf("gave up waiting for %s: %v", what, err))
			t.Fatalf("waiting for %s: %v", what, err)
		}
	}
}

// Dir makes a folder that lasts as long as the lab, and that the unprivileged builder owns.
func Dir(t T, name string) string {
	t.Helper()
	dir, err := os.MkdirTemp(work(), name+"-")
	Must(t, err)
	Must(t, os.Chown(dir, nobody, nobody))
	Must(t, os.Chmod(dir, 0o755))
	return dir
}

// WriteFile writes a file and its folders, and returns its path.
func WriteFile(t T, path, content string) string {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// ReadFile returns a file's content.
func ReadFile(t T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	Must(t, err)
	return string(content)
}
