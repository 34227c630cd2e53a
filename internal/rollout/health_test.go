package rollout

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodekiln/nodekiln/api"
)

// sized returns a pool of that many nodes in one zone, with this release's agent.
func sized(t *testing.T, nodes int, rules api.Rollout) *world {
	w := newWorld(t, 0, rules)
	for range nodes {
		w.add("", api.AMD64)
	}
	w.tick()
	return w
}

func slots(n int32) *intstr.IntOrString { return new(intstr.FromInt32(n)) }

func (w *world) began(want int) {
	w.t.Helper()
	if len(w.begun) != want {
		w.t.Fatalf("%v began, want %d: %+v", w.begun, want, w.plan.Conditions)
	}
}

func TestSlotIsHeldUntilThePodsAreReadyAgain(t *testing.T) {
	w, _, b := three(t, api.Rollout{}, "2.3.7")
	w.step(b, api.StepSettling)
	// A readiness probe takes this long to notice.
	w.run(2)
	b.harms = true
	w.run(100)
	w.began(2)
	w.stalls(api.StallPodsNotReady, "n00002: Settling: pod default/web is not Ready")
	b.harms = false
	w.reach(api.PhaseComplete)
	w.run(3)
	if b.record.Spec.Watched != nil {
		t.Error("its pods are still watched")
	}
}

func TestSoakDoesNotPassWithAnUnreadyPod(t *testing.T) {
	w, a, _ := three(t, api.Rollout{}, "2.3.7")
	w.reach(api.PhaseSoaking)
	a.harms = true
	w.run(60)
	w.began(1)
	w.stalls(api.StallPodsNotReady, "n00001: pod default/web is not Ready")
	w.reach(api.PhaseHalted)
	w.isIn(api.PhaseHalted, "the canary n00001 has failed: pod default/web is not Ready")
}

func TestSoakDoesNotPassWhilePodsCannotBeRead(t *testing.T) {
	w, _, _ := three(t, api.Rollout{}, "2.3.7")
	w.reach(api.PhaseSoaking)
	w.now = w.now.Add(time.Hour)
	blind := w.view()
	blind.Nodes[0].Pods = nil
	if phase := Make(blind).Status.Phase; phase != api.PhaseSoaking {
		t.Errorf("it is %s", phase)
	}
	if phase := Make(w.view()).Status.Phase; phase != api.PhaseWaves {
		t.Errorf("with the pods, it is %s", phase)
	}
}

func TestCanaryThatKeepsCrashingFails(t *testing.T) {
	for cause, crash := range map[string]func(*world, *machine){
		"containerd, kubelet or agent crashed": func(_ *world, m *machine) { m.report(func(s *api.KilnNodeStatus) { s.Restarts++ }) },
		"pod default/web restarted":            func(w *world, m *machine) { m.podCrashed = w.now },
	} {
		w, a, _ := three(t, api.Rollout{MaxFailures: new(int32(5))}, "2.3.7")
		w.reach(api.PhaseSoaking)
		for range 3 {
			w.isIn(api.PhaseSoaking, "")
			w.run(20)
			crash(w, a)
			w.run(2)
		}
		w.isIn(api.PhaseHalted, cause)
		a.node = nil
		w.run(100)
		w.began(1)
		w.annotate(RetryKey, "mended")
		w.reach(api.PhaseComplete)
	}
}

func TestCanaryWhosePodsNeverRecoverFails(t *testing.T) {
	w, a, _ := three(t, api.Rollout{}, "2.3.7")
	a.harms = true
	w.reach(api.PhaseHalted)
	w.stalls(api.StallNodeFailed, "the canary n00001 has failed: Settling: pod default/web")
	w.undo()
	a.harms = false
	w.reach(api.PhaseComplete)
	w.expect("2.3.6 2.3.6 2.3.6")
}

func TestOnlyCanariesAreOrderedToTestTheNetwork(t *testing.T) {
	w, a, b := three(t, api.Rollout{}, "2.3.7")
	for _, m := range []*machine{a, b} {
		w.step(m, api.StepSwitching)
		if o := m.record.Spec.Order; o.Action != api.ActionSwitch || o.Canary != (m == a) {
			t.Errorf("%s has %+v", m.record.Name, o)
		}
	}
}

func (w *world) promote() {
	w.t.Helper()
	w.annotate(PromoteKey, w.pool.Status.Rollout.Trial.ID)
	if Answered(w.pool) {
		w.t.Fatalf("the status seems to answer a promotion that the controller has not seen")
	}
}

func TestManualPromotionHoldsEachTrial(t *testing.T) {
	w := sized(t, 3, api.Rollout{Promote: api.PromoteManual})
	for i, version := range []string{"2.3.7", "2.3.8", "2.3.7"} {
		w.want(version)
		w.reach(api.PhaseAwaitingPromotion)
		w.run(100)
		w.began(3*i + 1)
		if Approved(w.pool).Pins[api.Containerd].Version == version {
			t.Fatalf("new nodes get %s", version)
		}
		w.promote()
		w.reach(api.PhaseComplete)
	}
	w.annotate(RebootKey, RebootAll)
	w.reach(api.PhaseAwaitingPromotion)
	w.booted("100")
	w.promote()
	w.reach(api.PhaseComplete)
	w.booted("111")
}

func TestSlowPodIsWaitedFor(t *testing.T) {
	w, a, _ := three(t, api.Rollout{DrainTimeout: &metav1.Duration{Duration: time.Minute}}, "2.4.0")
	a.endsBy = w.now.Add(20 * time.Minute)
	w.step(a, api.StepSwitching)
	w.began(1)
	if w.now.Before(a.endsBy) || a.record.Spec.Deferred != nil {
		t.Errorf("at %s it has %s", w.now, dump(a.record.Spec))
	}
}

func TestPodThatOutstaysItsGraceBlocksTheDrain(t *testing.T) {
	w, a, _ := three(t, api.Rollout{DrainTimeout: &metav1.Duration{Duration: time.Minute}}, "2.4.0")
	a.endsBy, a.slotStanding = w.now.Add(20*time.Minute), true
	w.until("blocked", func() bool { return a.record.Spec.Deferred != nil })
	if late := w.now.Sub(a.endsBy); late < 0 || late > 2*time.Minute {
		t.Errorf("it gave up %s after the grace period", late)
	}
}

func TestRecycleDrainsFirstAndSoaksItsCanary(t *testing.T) {
	w := sized(t, 3, api.Rollout{MaxUnavailable: slots(3)})
	for _, m := range w.machines {
		m.report(func(s *api.KilnNodeStatus) { s.OldShims = &api.OldShims{Count: 3} })
	}
	w.request(RecycleKey)
	a := w.machines[0]
	w.step(a, api.StepRecycling)
	if a.pods > 0 || !a.node.Spec.Unschedulable {
		t.Errorf("its DaemonSets' pods go under %d others, from %+v", a.pods, a.node.Spec)
	}
	w.reach(api.PhaseSoaking)
	a.setReady(corev1.ConditionFalse, w.now)
	w.run(60)
	w.began(1)
	a.setReady(corev1.ConditionTrue, w.now)
	w.reach(api.PhaseComplete)
	w.says(api.ConditionPatched, "AllCurrent", "")
}
