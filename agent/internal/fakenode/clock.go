package fakenode

import (
	"sync"
	"time"
)

// Clock moves on by as long as the agent waits.
type Clock struct {
	// RealWait is how long each wait really takes. A test of several goroutines sets it, so that none of them spins.
	RealWait time.Duration

	mutex sync.Mutex
	now   time.Time
}

// Now returns the clock's time.
func (c *Clock) Now() time.Time {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.now
}

// Since returns how far the clock is past t.
func (c *Clock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

// Advance lets time pass.
func (c *Clock) Advance(d time.Duration) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.now = c.now.Add(d)
}

// After lets d pass at once.
func (c *Clock) After(d time.Duration) <-chan time.Time {
	c.Advance(d)
	return time.After(c.RealWait)
}
