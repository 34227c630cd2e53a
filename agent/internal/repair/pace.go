package repair

import "time"

const (
	// A service is hung once it has failed its check for hungAfter or, if this process never passed one, for slowStart.
	hungAfter = 40 * time.Second
	slowStart = 5 * time.Minute

	firstPause, lastPause = time.Minute, 16 * time.Minute
)

// backoff spaces out a remedy that may not help.
type backoff struct {
	next  time.Time
	pause time.Duration
}

// due reports whether it may be tried now, and if so counts that try.
func (b *backoff) due(now time.Time) bool {
	if now.Before(b.next) {
		return false
	}
	if now.Sub(b.next) > lastPause {
		b.pause = 0
	}
	b.pause = min(max(2*b.pause, firstPause), lastPause)
	b.next = now.Add(b.pause)
	return true
}

// pulse follows the checks of one service.
type pulse struct {
	pid     uint32
	passed  bool
	failing time.Time
	backoff
}

// hung takes one check of the process, and reports whether to restart it. One that exits is left to systemd.
func (p *pulse) hung(now time.Time, pid uint32, healthy bool) bool {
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
	return now.Sub(p.failing) >= map[bool]time.Duration{true: hungAfter, false: slowStart}[p.passed] && p.due(now)
}
