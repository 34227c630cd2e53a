package canary_test

import (
	"errors"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/apply/canary"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/api"
)

func newTest(t *testing.T) (*fakenode.Node, canary.Test) {
	t.Helper()
	n := booted.New(t)
	m := n.Machine()
	daemon, err := containerd.Connect(m)
	n.Must(err)
	t.Cleanup(func() { daemon.Close() })
	return n, canary.Test{Machine: m, Daemon: daemon, Server: n.Config.Cluster.Server, Node: fakenode.Name, Image: "pause"}
}

func TestTheBaselineHoldsOnlyWhatWorks(t *testing.T) {
	for fault, want := range map[fakenode.Fault]journal.Worked{
		"none": {Pod: true, Exec: true}, fakenode.RunsNoExec: {Pod: true}, fakenode.HasNoNetwork: {Exec: true},
	} {
		n, test := newTest(t)
		n.WriteProgram(n.Current().Dir(api.Runc)+"/runc", string(fault))
		if got := test.Baseline(t.Context()); got != want || n.Has("/etc/kubernetes/manifests/nodekiln-canary.json") {
			t.Errorf("with the fault %s, got %+v", fault, got)
		}
	}
}

func TestTheSecondTestNeedsRoomAndAnAPIServer(t *testing.T) {
	n, test := newTest(t)
	repeat := func() error { return test.Repeat(t.Context(), journal.Worked{Pod: true, Exec: true}, time.Minute) }
	n.Must(repeat())
	n.Cluster.PodCount = 108
	if err := repeat(); !errors.Is(err, canary.ErrFull) {
		t.Errorf("on a full node, got %v", err)
	}
	n.Cluster.IsDown = true
	start := n.Clock.Now()
	if err := repeat(); err == nil || n.Clock.Since(start) < time.Minute {
		t.Errorf("with no API server, got %v after %s", err, n.Clock.Since(start))
	}
}
