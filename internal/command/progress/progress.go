// Package progress shows long steps: as a live line on a terminal, as plain lines elsewhere and under NO_COLOR.
package progress

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

const plainInterval = 10 * time.Second

// Step is a running step. As a Writer it counts bytes, from any goroutine.
type Step struct {
	name  string
	start time.Time

	mu    sync.Mutex
	bytes int64
	note  string
}

// Run shows a step on w while do runs.
func Run(w io.Writer, name string, do func(*Step) error) error {
	step := &Step{name: name, start: time.Now()}
	show := step.showLines
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" {
		show = step.showLive
	}
	stop := show(w)
	err := do(step)
	stop()
	if err == nil {
		fmt.Fprintf(w, "%s: done in %.1fs\n", name, time.Since(step.start).Seconds())
	}
	return err
}

func (s *Step) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bytes += int64(len(p))
	return len(p), nil
}

// Note says what the step is at.
func (s *Step) Note(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.note = text
}

func (s *Step) line() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	parts := []string{time.Since(s.start).Round(time.Second).String()}
	if s.bytes > 0 {
		parts = append(parts, fmt.Sprintf("%d MiB", s.bytes>>20))
	}
	if s.note != "" {
		parts = append(parts, fmt.Sprintf("%.80s", s.note))
	}
	return s.name + ": " + strings.Join(parts, ", ")
}

func (s *Step) showLive(w io.Writer) (stop func()) {
	bars := mpb.New(mpb.WithOutput(w))
	bar := bars.New(0, mpb.NopStyle(), mpb.PrependDecorators(decor.Any(func(decor.Statistics) string { return s.line() })))
	return func() {
		bar.Abort(true)
		bars.Wait()
	}
}

func (s *Step) showLines(w io.Writer) (stop func()) {
	done := make(chan struct{})
	var shown sync.WaitGroup
	shown.Go(func() {
		for wait := time.Second; ; wait = plainInterval {
			select {
			case <-done:
				return
			case <-time.After(wait):
				fmt.Fprintln(w, s.line())
			}
		}
	})
	return func() {
		close(done)
		shown.Wait()
	}
}
