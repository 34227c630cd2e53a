// Package retry holds the one way to wait, poll and back off.
package retry

import (
	"context"
	"errors"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
)

// Clock tells the time, and waits. A test hands in one that does not really wait.
type Clock interface {
	Now() time.Time
	Since(time.Time) time.Duration
	After(time.Duration) <-chan time.Time
}

// RealClock is the machine's.
var RealClock Clock = clock.RealClock{}

// jitter adds up to a quarter to each delay, so that a fleet that starts together does not ask together.
const jitter = 0.25

// Every gives the same delay each time.
func Every(delay time.Duration) wait.Backoff { return wait.Backoff{Duration: delay, Jitter: jitter} }

// Growing gives delays that are half as long again each time.
func Growing(first, longest time.Duration) wait.Backoff {
	return wait.Backoff{Duration: first, Factor: 1.5, Cap: longest, Steps: math.MaxInt32, Jitter: jitter}
}

// Doubling gives delays that are twice as long each time.
func Doubling(first, longest time.Duration) wait.Backoff {
	delays := Growing(first, longest)
	delays.Factor = 2
	return delays
}

// Sleep waits, or returns the error of ctx.
func Sleep(ctx context.Context, c Clock, d time.Duration) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-c.After(d):
		return nil
	}
}

// Forever is the timeout of a Poll that only its context ends.
const Forever = time.Duration(math.MaxInt64)

// ErrTimeout ends a Poll.
var ErrTimeout = errors.New("it takes too long")

// Poll calls done at once, and then after each delay, until it returns true or an error.
func Poll(ctx context.Context, c Clock, delays wait.Backoff, timeout time.Duration, done func() (bool, error)) error {
	for start := c.Now(); ; {
		if finished, err := done(); finished || err != nil {
			return err
		}
		if c.Since(start) >= timeout {
			return ErrTimeout
		}
		if err := Sleep(ctx, c, delays.Step()); err != nil {
			return err
		}
	}
}

// Until calls try until it succeeds. If the time runs out or ctx ends, it returns the last error of try.
func Until(ctx context.Context, c Clock, delays wait.Backoff, timeout time.Duration, try func() error) (last error) {
	_ = Poll(ctx, c, delays, timeout, func() (bool, error) { // last says more
		last = try()
		return last == nil, nil
	})
	return last
}
