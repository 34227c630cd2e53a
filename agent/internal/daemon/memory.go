package daemon

import (
	"context"
	"runtime"
	"runtime/debug"

	"github.com/nodekiln/nodekiln/internal/retry"
)

// shrinkOnceSettled suits the Go runtime to a process that mostly waits, on a machine whose memory is for pods.
func shrinkOnceSettled(ctx context.Context, clock retry.Clock) {
	runtime.GOMAXPROCS(min(2, runtime.GOMAXPROCS(0)))
	debug.SetGCPercent(25)
	if retry.Sleep(ctx, clock, 2*interval) == nil {
		debug.FreeOSMemory()
	}
}
