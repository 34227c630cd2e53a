package rollout

import (
	"slices"
	"time"
	_ "time/tzdata" // the controller's image has no zone files

	"github.com/nodekiln/nodekiln/api"
)

// nextOpening returns now if there are no windows or one is open, and else the start of the next.
func nextOpening(windows []api.Window, now time.Time) time.Time {
	var next time.Time
	for _, w := range windows {
		// The pool is valid, so both read.
		zone, _ := time.LoadLocation(w.TimeZone)
		clock, _ := time.Parse("15:04", w.Start)
		year, month, today := now.In(zone).Date()
		for day := today - 7; day <= today+7; day++ {
			weekday := time.Date(year, month, day, 12, 0, 0, 0, zone).Format("Mon")
			switch start := time.Date(year, month, day, clock.Hour(), clock.Minute(), 0, 0, zone); {
			case len(w.Days) > 0 && !slices.Contains(w.Days, weekday):
			case !start.After(now) && now.Sub(start) < w.Duration.Duration:
				return now
			case start.After(now) && (next.IsZero() || start.Before(next)):
				next = start
			}
		}
	}
	if next.IsZero() {
		return now
	}
	return next
}
