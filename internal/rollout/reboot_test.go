package rollout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodekiln/nodekiln/api"
)

// pending returns a pool of five, of which all but the last have an update staged.
func pending(t *testing.T, rules api.Rollout) *world {
	rules.MaxUnavailable = new(intstr.FromInt32(3))
	w := newWorld(t, 0, rules)
	for i := range 5 {
		w.add("", api.AMD64).report(func(s *api.KilnNodeStatus) { s.RebootPending = i < 4 })
	}
	w.tick()
	return w
}

func (w *world) booted(want string) {
	w.t.Helper()
	var got string
	for _, m := range w.machines {
		got += fmt.Sprint(m.boots)
	}
	if got != want {
		w.t.Fatalf("the nodes have booted %s times, want %s: %+v", got, want, w.plan.Conditions)
	}
}

func TestRebootTakesWhatIsPendingOnceAndThenRests(t *testing.T) {
	w := pending(t, api.Rollout{})
	w.run(20)
	w.booted("00000")
	w.annotate(RebootKey, "first")
	w.until("a second node", func() bool { return len(w.begun) > 1 })
	if w.machines[0].record.Spec.Update != nil {
		t.Errorf("%v began before the canary was back", w.begun)
	}
	w.reach(api.PhaseComplete)
	w.machines[4].report(func(s *api.KilnNodeStatus) { s.RebootPending = true })
	w.run(20)
	w.booted("11110")

	w.annotate(RebootKey, "second, "+RebootAll)
	before := Answered(w.pool)
	w.tick()
	if before || !Answered(w.pool) {
		t.Error("the status should answer a new request after one pass, and not before")
	}
	w.add("", api.AMD64).record.Spec.Identity.Admitted = metav1.NewTime(w.now)
	w.reach(api.PhaseComplete)
	w.booted("222210")
	w.run(3)
	if w.tick() > 0 || w.plan.Recheck != 0 {
		t.Errorf("it does not rest: %s", dump(w.plan.Status))
	}
}

func TestRebootHaltsForOneLostNodeEvenOnceItIsDeleted(t *testing.T) {
	w := pending(t, api.Rollout{MaxFailures: new(int32(5))})
	w.machines[0].ends = "down"
	w.annotate(RebootKey, "first")
	start := w.now
	w.reach(api.PhaseHalted)
	w.stalls(api.StallNodeFailed, "n00001: it has not come back")
	if waited := w.now.Sub(start); waited < 15*time.Minute {
		t.Errorf("it halted after %s", waited)
	}
	w.machines[0].node = nil
	w.run(20)
	w.booted("10000")
	w.annotate(RetryKey, "now")
	w.reach(api.PhaseComplete)
	w.booted("11110")
}

func TestRebootKeepsToWindowsThatAPatchHasIgnored(t *testing.T) {
	w := pending(t, api.Rollout{
		Soak: &metav1.Duration{}, Windows: []api.Window{{Start: "03:00", Duration: metav1.Duration{Duration: time.Hour}}},
	})
	w.want("2.3.7")
	w.annotate(NowKey, Revision(PinsOf(w.pool)))
	w.annotate(RebootKey, "first")
	w.until("the patch", func() bool { return w.machines[4].runs() == "2.3.7" })
	w.reach(api.PhaseWaiting)
	w.booted("00000")
	w.annotate(RebootKey, RebootNow)
	w.reach(api.PhaseComplete)
	w.booted("11110")
}

func TestRebootGivesUpABlockedDrainAndCanBeCalledOff(t *testing.T) {
	w := pending(t, api.Rollout{})
	held, sick := w.machines[0], w.machines[1]
	held.slotStanding = true
	sick.setReady(corev1.ConditionFalse, w.now)
	w.annotate(RebootKey, "first")
	w.until("the others", func() bool { return w.machines[3].boots > 0 })
	w.stalls(api.StallNodeUnhealthy, "n00002: it is not rebooted while it is not Ready")
	w.step(held, api.StepDraining)
	w.annotate(RebootKey, "")
	w.reach(api.PhaseComplete)
	w.booted("00110")
	if held.node.Spec.Unschedulable {
		t.Error("it stays cordoned")
	}
}

func TestAPinOfTheAgentGoesCanaryFirst(t *testing.T) {
	w := newWorld(t, 3, api.Rollout{MaxUnavailable: new(intstr.FromInt32(3))})
	for range 3 {
		w.add("", api.AMD64).report(func(s *api.KilnNodeStatus) {
			set := api.WithPins(s.Baked, Pins{api.Agent: pin("0.1.0")}, s.Image.Arch)
			s.Running, s.Installed, s.Baked = set, set, set
		})
	}
	agents := func() (running []string) {
		for _, m := range w.machines {
			running = append(running, m.record.Status.Running[api.Agent].Version)
		}
		return running
	}
	w.edit(func(p *api.KilnPool) { p.Spec.Components = Pins{api.Agent: pin("0.2.0")} })
	w.reach(api.PhaseSoaking)
	if got := agents(); got[0] != "0.2.0" || slices.Contains(got[1:], "0.2.0") {
		t.Errorf("in the soak, the agents are %q", got)
	}
	w.reach(api.PhaseComplete)
	if got := strings.Join(agents(), " "); got != "0.2.0 0.2.0 0.2.0" {
		t.Errorf("the agents end as %s", got)
	}
}

// A stored status names its pins by these digests, and another would start a new trial.
func TestDigestsOfAPoolWithNoAgentStayAsReleased(t *testing.T) {
	pool := &api.KilnPool{Spec: api.KilnPoolSpec{Components: Pins{api.Runc: {Version: "1.4.0", SHA256: api.Digests{api.AMD64: "a"}}}}}
	if got := Revision(PinsOf(pool)) + " " + Observed(pool); got != "7403935206ea 98daa68775d3" {
		t.Errorf("they are %s", got)
	}
}
