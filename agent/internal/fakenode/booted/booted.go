// Package booted runs the boot steps on a fake node. It is apart, so that the tests of those steps can use package fakenode.
package booted

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/boot"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
)

// New returns a node that has joined its pool. Edits change it before its first boot.
func New(t *testing.T, edits ...func(*fakenode.Node)) *fakenode.Node {
	t.Helper()
	n := fakenode.New(t)
	for _, edit := range edits {
		edit(n)
	}
	n.WriteConfig()
	_, err := Up(t, n)
	n.Must(err)
	n.TakeCalls()
	return n
}

// Up runs the boot steps as a new process, and returns its changes. It gives up on an error that still lasts after five minutes.
func Up(t *testing.T, n *fakenode.Node) (changes string, err error) {
	t.Helper()
	m := n.Machine()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	m.Clock = deadline{Clock: n.Clock, end: n.Clock.Now().Add(5 * time.Minute), cancel: cancel}
	err = boot.Up(ctx, m, n.ConfigPath())
	return strings.Join(m.Changes, "\n"), err
}

// deadline ends a context by the node's clock.
type deadline struct {
	*fakenode.Clock

	end    time.Time
	cancel context.CancelFunc
}

func (d deadline) After(wait time.Duration) <-chan time.Time {
	if d.Now().After(d.end) {
		d.cancel()
		return nil
	}
	return d.Clock.After(wait)
}

// Services returns what the boot steps hand to each part.
func Services(n *fakenode.Node) service.Runner {
	m := n.Machine()
	j, err := journal.Open(m)
	n.Must(err)
	return service.Runner{Machine: m, Journal: j}
}
