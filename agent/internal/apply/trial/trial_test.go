package trial_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/apply/trial"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

const unit = "nodekiln-trial.service"

// staged returns a node on which the trial of a new agent has been launched.
func staged(t *testing.T) (*fakenode.Node, fakenode.Release) {
	t.Helper()
	n, next := booted.New(t), fakenode.NewRelease(api.Agent, "9.0.0")
	set := n.Current()
	set.Components[api.Agent] = api.Release{Version: next.Version, SHA256: next.SHA256}
	n.Must(n.Store().Unpack(api.Agent, next.SHA256, bytes.NewReader(next.File)))
	id, err := n.Store().Add(set)
	n.Must(err, n.Store().Link(store.Staged, id))
	for range 2 {
		if err := trial.Outcome(t.Context(), n.Machine()); !errors.Is(err, trial.ErrUnderWay) {
			t.Fatalf("got %v", err)
		}
	}
	return n, next
}

func TestAWatcherThatIsKilledAtAnyStepStillBringsTheOldAgentBack(t *testing.T) {
	for calls, killed := 0, true; killed; calls++ {
		n, next := staged(t)
		n.Cluster.Record.Status.Running[api.Agent] = api.Release{SHA256: next.SHA256}
		killed = n.RunKilled(calls, func(m *machine.Machine) { _ = trial.Watch(context.Background(), m) })
		n.Must(trial.Watch(t.Context(), n.Machine()))
		n.Crash(unit)
		if err := trial.Outcome(t.Context(), n.Machine()); err != nil || strings.Contains(n.Running(systemd.AgentUnit), next.Version) {
			t.Fatalf("after %d calls, the daemon is %q: %v", calls, n.Running(systemd.AgentUnit), err)
		}
	}
}

func TestAnOutageOfTheAPIServerIsWaitedOutForLongerThanASilentAgent(t *testing.T) {
	for down, least := range map[bool]time.Duration{false: 2 * time.Minute, true: 30 * time.Minute} {
		n, _ := staged(t)
		n.Cluster.IsDown = down
		start := n.Clock.Now()
		n.Must(trial.Watch(t.Context(), n.Machine()))
		n.Crash(unit)
		fakenode.Contains(t, fmt.Sprint(trial.Outcome(t.Context(), n.Machine())), "it did not report")
		if took := n.Clock.Since(start); took < least || took > least+time.Minute {
			t.Errorf("with the API server down: %t, it took %s", down, took)
		}
		n.Must(trial.Clear(t.Context(), n.Machine()))
		if err := trial.Outcome(t.Context(), n.Machine()); !errors.Is(err, trial.ErrUnderWay) {
			t.Errorf("the verdict is left: %v", err)
		}
	}
}
