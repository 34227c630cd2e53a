// Package retry paces attempts, so that a fleet that starts together does not ask together.
package retry

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Sleep waits for d and up to a quarter more, or returns the error of ctx.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(wait.Jitter(d, 0.25)):
		return nil
	}
}

// Backoff sleeps half as long again each time, from Next up to Most.
type Backoff struct{ Next, Most time.Duration }

// Sleep waits for the next delay, or returns the error of ctx.
func (b *Backoff) Sleep(ctx context.Context) error {
	d := b.Next
	b.Next = min(d+d/2, b.Most)
	return Sleep(ctx, d)
}
