package repair

import (
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	// A service is hung once it has failed its check for hungAfter or, if this process never passed one, for slowStart.
	hungAfter = 40 * time.Second
	slowStart = 5 * time.Minute

	firstPause, lastPause = time.Minute, 16 * time.Minute
)

// backoff spaces out a remedy that may not help.
type backoff struct {
	next   time.Time
	pauses wait.Backoff
}

// allow reports whether it may be tried now, and if so counts that try.
func (b *backoff) allow(now time.Time) bool {
	if now.Before(b.next) {
		return false
	}
	if now.Sub(b.next) > lastPause {
		b.pauses = retry.Doubling(firstPause, lastPause)
		b.pauses.Jitter = 0 // a remedy on one node troubles no server
	}
	b.next = now.Add(b.pauses.Step())
	return true
}

// healthHistory follows the checks of one service.
type healthHistory struct {
	pid     uint32
	passed  bool
	failing time.Time
	backoff
}

// shouldRestart takes one check of the process, and reports whether to restart it. One that exits is left to systemd.
func (p *healthHistory) shouldRestart(now time.Time, pid uint32, healthy bool) bool {
	if pid != p.pid {
		p.pid, p.passed, p.failing = pid, false, time.Time{}
	}
	if healthy || pid == 0 {
		p.passed, p.failing = healthy, time.Time{}
		return false
	}
	if p.failing.IsZero() {
		p.failing = now
	}
	limit := slowStart
	if p.passed {
		limit = hungAfter
	}
	return now.Sub(p.failing) >= limit && p.allow(now)
}
