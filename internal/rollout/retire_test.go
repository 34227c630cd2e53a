package rollout

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodekiln/nodekiln/api"
)

// retiring returns a pool of five nodes of an old build, two of which may be out at a time.
func retiring(t *testing.T, rules api.Rollout) *world {
	rules.MaxUnavailable = new(intstr.FromInt32(2))
	w := newWorld(t, 0, rules)
	for range 5 {
		w.add("", api.AMD64)
	}
	w.tick()
	w.annotate(RetireKey, "first,build=new")
	return w
}

// drained waits until as many owners are told, and checks that no more follow.
func (w *world) drained(want int) {
	w.t.Helper()
	w.until("the drains", func() bool { return len(w.plan.Remove) >= want })
	w.run(40)
	if len(w.plan.Remove) != want {
		w.t.Fatalf("%q are to be removed, want %d: %+v", w.plan.Remove, want, w.plan.Conditions)
	}
}

func (w *world) removeDrained() {
	w.machines = slices.DeleteFunc(w.machines, func(m *machine) bool {
		if slices.Contains(w.plan.Remove, m.record.Name) && m.pods > 0 {
			w.t.Fatalf("%s is removed with its pods", m.record.Name)
		}
		return slices.Contains(w.plan.Remove, m.record.Name)
	})
	w.tick()
}

func (w *world) launch(build string) {
	m := w.add("", api.AMD64)
	m.record.Spec.Identity.Admitted, m.record.Status.Image.Build = metav1.NewTime(w.now), build
}

func TestRetireTakesOneNodeAndThenTheBudgetAsReplacementsCome(t *testing.T) {
	w := retiring(t, api.Rollout{})
	for _, wave := range []int{1, 2, 2} {
		w.drained(wave)
		w.removeDrained()
		w.drained(0)
		for range wave {
			w.launch("new")
		}
	}
	w.reach(api.PhaseComplete)
	w.launch("later")
	w.run(20)
	if w.plan.Status.Phase != api.PhaseComplete || len(w.begun) != 5 || w.plan.Status.Vanished != nil {
		t.Errorf("%q began, and it has %+v", w.begun, w.plan.Status)
	}
}

func TestRetireHaltsForAReplacementOfTheOldImage(t *testing.T) {
	w := retiring(t, api.Rollout{})
	w.drained(1)
	w.removeDrained()
	w.launch("old")
	w.comesToSay(api.ConditionProgressing, "Halted: new nodes came with another build than the wanted one: n00006")
	w.drained(0)
	w.annotate(RetryKey, "again")
	w.drained(1)
}

func TestRetireStallsAndSaysWhy(t *testing.T) {
	w := retiring(t, api.Rollout{})
	w.comesToSay(api.ConditionStalled, "NotRemoved: n00001: Retiring: it is drained, and nothing has removed it")
	w.removeDrained()
	w.comesToSay(api.ConditionStalled, "NotReplaced: n00001 is gone, and no new node of the wanted build is healthy")
	w.displaced = Pods{Left: 1, Obstacle: "Deployment a/b has 1 of 2 pods ready"}
	w.launch("new")
	w.comesToSay(api.ConditionStalled, "NotReplaced: n00001 is gone, and Deployment a/b")
	w.displaced = Pods{}
	w.drained(2)
}

func TestRetireNeedsNoReplacementWherePodsFoundRoom(t *testing.T) {
	for oneForOne, next := range map[bool]int{false: 2, true: 0} {
		w := retiring(t, api.Rollout{})
		w.machines[0].owner.OneForOne, w.machines[4].record.Status.Image.Build = oneForOne, "new"
		w.drained(1)
		w.removeDrained()
		w.run(160)
		w.drained(next)
	}
}

func TestACancelledRetirementGivesTheNodeBackUnlessItsOwnerWasTold(t *testing.T) {
	for _, isRemoved := range []bool{false, true} {
		w := retiring(t, api.Rollout{})
		w.drained(1)
		w.machines[0].owner.IsRemoved = isRemoved
		w.annotate(RetireKey, "")
		w.drained(0)
		if cordoned := w.machines[0].node.Spec.Unschedulable; cordoned != isRemoved {
			t.Errorf("told: %v, cordoned: %v", isRemoved, cordoned)
		}
	}
}

func TestRetireWaitsForAPromotionAndSparesTheControlPlane(t *testing.T) {
	w := retiring(t, api.Rollout{Promote: api.PromoteManual})
	w.machines[0].label(api.ControlPlaneLabel)
	w.machines[1].label(SkipLabel)
	w.drained(1)
	w.removeDrained()
	w.launch("new")
	w.reach(api.PhaseAwaitingPromotion)
	w.drained(0)
	w.annotate(PromoteKey, w.plan.Status.Trial.ID)
	w.drained(2)
	if !slices.Equal(w.begun, []string{"n00003", "n00004", "n00005"}) {
		t.Errorf("%q began", w.begun)
	}
}
