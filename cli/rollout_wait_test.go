package cli

import (
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

func TestWaitingForPatchedOutlastsTheHealthChecks(t *testing.T) {
	w := waitOptions{wait: true, goal: goalPatched}
	for _, c := range []struct {
		phase         api.RolloutPhase
		patched, over bool
		code          int
	}{
		{api.PhaseCanary, true, false, exit.Failed},
		{api.PhaseSoaking, true, false, exit.Failed},
		{api.PhaseWaves, true, false, exit.Failed},
		{api.PhaseComplete, false, false, exit.Found},
		{api.PhaseComplete, true, true, exit.Done},
		{api.PhasePaused, true, true, exit.Done},
		{api.PhasePaused, false, true, exit.Paused},
		{api.PhaseHalted, true, true, exit.Halted},
	} {
		p := poolProgress{Phase: c.phase, Patched: c.patched}
		if over, code := w.isOver(p), exit.Code(w.poolOutcome(p)); over != c.over || code != c.code {
			t.Errorf("%+v: the wait is over: %t, with exit code %d", c, over, code)
		}
	}
}
