// Package exit sorts errors by the exit code that they deserve.
package exit

import (
	"errors"
	"fmt"

	"github.com/nodekiln/nodekiln/api"
)

// The exit codes of all three programs.
const (
	Done     = 0
	Failed   = 1
	BadInput = 2
	Found    = 3
	// Paused and Halted end a wait for a rollout that needs someone to act.
	Paused = 4
	Halted = 5
)

type coded struct {
	error
	code int
}

func (c coded) Unwrap() error { return c.error }

// Refuse makes an error that only other input can mend, so nothing retries it.
func Refuse(format string, args ...any) error { return coded{fmt.Errorf(format, args...), BadInput} }

// Report makes the error of a check that ran well and found a fault or a difference.
func Report(format string, args ...any) error { return coded{fmt.Errorf(format, args...), Found} }

// With gives an error its exit code.
func With(code int, err error) error { return coded{err, code} }

// Code returns the exit code for err.
func Code(err error) int {
	if err == nil {
		return Done
	}
	if c, ok := errors.AsType[coded](err); ok {
		return c.code
	}
	if _, ok := errors.AsType[api.Problems](err); ok {
		return BadInput
	}
	return Failed
}
