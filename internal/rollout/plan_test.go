package rollout

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodekiln/nodekiln/api"
)

// three returns a pool of that many nodes, in one zone, that wants a version. a and b are its first two.
func three(t *testing.T, rules api.Rollout, version string) (w *world, a, b *machine) {
	w = newWorld(t, 0, rules)
	a, b, _ = w.add("", api.AMD64), w.add("", api.AMD64), w.add("", api.AMD64)
	w.want(version)
	return w, a, b
}

func (w *world) expect(versions string) {
	w.t.Helper()
	var got []string
	for _, m := range w.machines {
		got = append(got, m.runs())
	}
	if strings.Join(got, " ") != versions {
		w.t.Fatalf("the nodes run %v, want %s: %+v", got, versions, w.plan.Conditions)
	}
}

func (w *world) says(kind, reason, text string) {
	w.t.Helper()
	if c := meta.FindStatusCondition(w.plan.Conditions, kind); c.Reason != reason || !strings.Contains(c.Message, text) {
		w.t.Fatalf("want %s and %q in %+v", reason, text, c)
	}
}

func (w *world) stalls(reason api.StallReason, text string) {
	w.t.Helper()
	w.says(api.ConditionStalled, string(reason), text)
}

func (w *world) isIn(phase api.RolloutPhase, text string) {
	w.t.Helper()
	w.says(api.ConditionProgressing, string(phase), text)
}

func (w *world) step(m *machine, step api.UpdateStep) {
	w.t.Helper()
	w.until(string(step), func() bool { return m.record.Spec.Update != nil && m.record.Spec.Update.Step == step })
}

func TestEachGroupHasItsCanaryAndZonesGoInTurn(t *testing.T) {
	w := newWorld(t, 0, api.Rollout{MaxUnavailable: new(intstr.FromInt32(5))})
	for _, zone := range []string{"b", "a", "b", "a", "b"} {
		w.add(zone, api.AMD64)
	}
	w.add("b", api.ARM64)
	w.want("2.3.7")
	w.reach(api.PhaseSoaking)
	w.expect("2.3.6 2.3.7 2.3.6 2.3.6 2.3.6 2.3.7")
	w.reach(api.PhaseComplete)
	if got := strings.ReplaceAll(strings.Join(w.begun, ""), "n0000", ""); got != "261354" {
		t.Errorf("they began in the order %s", got)
	}
}

func TestSoakStartsAgainWhenACanaryStumbles(t *testing.T) {
	w, a, _ := three(t, api.Rollout{}, "2.3.7")
	w.reach(api.PhaseSoaking)
	w.run(20)
	a.report(func(s *api.KilnNodeStatus) { s.Restarts++ })
	a.setReady(corev1.ConditionFalse, w.now)
	w.run(60)
	w.stalls(api.StallNodeUnhealthy, "n00001: it is not Ready")
	a.setReady(corev1.ConditionTrue, w.now)
	w.run(29)
	w.expect("2.3.7 2.3.6 2.3.6")
	if !a.record.Spec.Canary {
		t.Error("the autoscaler may take the canary")
	}
	w.reach(api.PhaseComplete)
}

func TestFailureHaltsUntilRetryEvenIfTheNodeIsDeleted(t *testing.T) {
	w, a, _ := three(t, api.Rollout{}, "2.3.7")
	a.ends = api.OrderRolledBack
	w.reach(api.PhaseHalted)
	w.stalls(api.StallNodeFailed, "n00001: RolledBack")
	a.node = nil
	w.run(100)
	w.expect("2.3.6 2.3.6 2.3.6")
	w.isIn(api.PhaseHalted, "failed: n00001")
	w.annotate(RetryKey, "1")
	w.reach(api.PhaseComplete)
	w.expect("2.3.6 2.3.7 2.3.7")
}

func TestOthersGoOnBelowMaxFailures(t *testing.T) {
	w, _, b := three(t, api.Rollout{MaxFailures: new(int32(2))}, "2.3.7")
	b.ends = api.OrderRolledBack
	w.reach(api.PhaseHalted)
	w.expect("2.3.7 2.3.6 2.3.7")
}

func TestGroupWhoseOnlyNodeFailedApprovesNothing(t *testing.T) {
	w, _, _ := three(t, api.Rollout{MaxFailures: new(int32(5))}, "2.3.7")
	w.add("", api.ARM64).ends = api.OrderRolledBack
	w.run(200)
	w.expect("2.3.7 2.3.6 2.3.6 2.3.6")
	w.isIn(api.PhaseHalted, "no debian/arm64 node can be a canary")
}

func TestSilentNodeKeepsItsSlotAndADeletedOneFreesIt(t *testing.T) {
	w, _, b := three(t, api.Rollout{}, "2.3.7")
	w.step(b, api.StepSwitching)
	b.setReady(corev1.ConditionUnknown, w.now)
	w.run(200)
	w.stalls(api.StallNodeSilent, "n00002")
	if len(w.begun) != 2 {
		t.Fatalf("%v began", w.begun)
	}
	b.node = nil
	w.reach(api.PhaseComplete)
}

func TestBlockedNodeIsUncordonedAndTriedLater(t *testing.T) {
	w, a, b := three(t, api.Rollout{Soak: &metav1.Duration{}}, "2.4.0")
	a.slotStanding, a.workloadIsUnready, b.workloadIsUnready = true, true, true
	w.step(b, api.StepSettling)
	w.run(40)
	w.expect("2.3.6 2.4.0 2.3.6")
	w.stalls(api.StallWorkloadsNotReady, "n00002")
	b.workloadIsUnready = false
	w.until("the third", func() bool { return w.plan.Status.Nodes[string(Current)] == 2 })
	w.stalls(api.StallDrainBlocked, "n00001: a budget holds it")
	if a.node.Spec.Unschedulable {
		t.Error("it is still cordoned")
	}
	a.slotStanding, a.workloadIsUnready = false, false
	w.reach(api.PhaseComplete)
	w.expect("2.4.0 2.4.0 2.4.0")
}

func TestANodeThatIsHealthyAfterItsSwitchNeedsNoWriteForItsCheck(t *testing.T) {
	w, a, _ := three(t, api.Rollout{}, "2.3.7")
	w.step(a, api.StepSwitching)
	w.until("the next step", func() bool { return a.record.Spec.Update.Step != api.StepSwitching })
	if u := a.record.Spec.Update; u.Step != api.StepSettling || u.Until.IsZero() || a.record.Spec.Order != nil {
		t.Errorf("want its pods watched, and its order gone: %s", dump(a.record.Spec))
	}
}

func TestEveryStepEndsUncordonedWhenThePoolGoesOrIsUndone(t *testing.T) {
	for _, step := range []api.UpdateStep{api.StepDraining, api.StepSwitching, api.StepChecking, api.StepSettling} {
		for _, undo := range []bool{false, true} {
			w, a, _ := three(t, api.Rollout{}, "2.4.0")
			if step == api.StepChecking {
				// Only a node that is not healthy at once stays in that step.
				w.step(a, api.StepSwitching)
				a.setReady(corev1.ConditionFalse, w.now)
			}
			w.step(a, step)
			a.setReady(corev1.ConditionTrue, w.now)
			if undo {
				w.undo()
				w.reach(api.PhaseComplete)
				w.expect("2.3.6 2.3.6 2.3.6")
			} else {
				w.pool = nil
			}
			w.run(8)
			if a.node.Spec.Unschedulable || a.record.Spec.Update != nil || a.record.Spec.Order != nil {
				t.Errorf("after %s: %s", step, dump(a.record.Spec))
			}
		}
	}
}

func (w *world) undo() {
	previous, ok := Previous(w.pool)
	if !ok {
		w.t.Fatalf("there is nothing to undo")
	} else if !undoing(w.pool) {
		w.annotate(UndoneKey, Undone(PinsOf(w.pool), previous.Pins))
	}
	w.edit(func(p *api.KilnPool) { p.Spec.Components, p.Spec.Config = previous.Pins, previous.Config })
	w.annotate(PausedKey, UndoPrefix+previous.Revision())
}

func TestUndoHoldsAgainstASyncOfTheBadPin(t *testing.T) {
	w, _, _ := three(t, api.Rollout{}, "2.3.7")
	w.reach(api.PhaseComplete)
	w.want("2.3.8")
	w.reach(api.PhaseComplete)
	w.undo()
	w.undo()
	w.run(25) // too few for a soak
	w.expect("2.3.7 2.3.7 2.3.7")
	w.want("2.3.8")
	w.add("", api.AMD64).taint()
	w.run(100)
	w.expect("2.3.7 2.3.7 2.3.7 2.3.7")
	w.isIn(api.PhasePaused, "")
}

func TestBrokenNodeStaysCordonedUntilAPinMendsIt(t *testing.T) {
	w, a, _ := three(t, api.Rollout{}, "2.3.7")
	a.ends = api.OrderRollbackFailed
	w.run(50)
	if !a.node.Spec.Unschedulable {
		t.Fatal("pods may land on it")
	}
	a.ends = ""
	w.want("2.3.8")
	w.reach(api.PhaseComplete)
	w.expect("2.3.8 2.3.8 2.3.8")
}

func TestNewNodeGetsTheApprovedSetBeforeItsTaintLifts(t *testing.T) {
	w, _, _ := three(t, api.Rollout{}, "2.4.0")
	w.reach(api.PhaseComplete)
	w.want("2.4.1")
	w.reach(api.PhaseSoaking)
	late := w.add("", api.AMD64)
	late.taint()
	w.until("lifted", func() bool { return late.node.Spec.Taints == nil })
	if late.record.Status.Running[api.Containerd].Version != "2.4.0" || late.pods != 2 {
		t.Errorf("it starts on %s with %d pods", late.runs(), late.pods)
	}
}

func TestNodesThatOptOutAreLeftAndKeepPatchedFalse(t *testing.T) {
	w, a, b := three(t, api.Rollout{}, "2.3.7")
	a.editNode(func(n *corev1.Node) { n.Labels[SkipLabel] = "true" })
	b.label(SkipLabel)
	b.taint()
	w.reach(api.PhaseComplete)
	w.says(api.ConditionPatched, "NodesBehind", "n00001, n00002")
	if a.record.Generation != 1 || b.record.Generation != 1 || b.node.Spec.Taints != nil {
		t.Errorf("they were given %s and %s", dump(a.record.Spec), dump(b.record.Spec))
	}
}

func TestOldShimsAreRecycledOnlyWhenAsked(t *testing.T) {
	w, a, b := three(t, api.Rollout{}, "2.3.7")
	w.reach(api.PhaseComplete)
	for _, m := range []*machine{a, b} {
		m.report(func(s *api.KilnNodeStatus) { s.OldShims = &api.OldShims{Count: 2} })
	}
	w.annotate(RecycleKey, "an earlier revision")
	w.run(20)
	w.says(api.ConditionPatched, "OldShims", "n00001, n00002")
	w.annotate(RecycleKey, w.plan.Status.Revision)
	w.reach(api.PhaseRecycling)
	w.reach(api.PhaseComplete)
	w.says(api.ConditionPatched, "AllCurrent", "")
}

func TestWindowsHoldNodesBackUnlessNow(t *testing.T) {
	w, _, _ := three(t, api.Rollout{
		Windows: []api.Window{{Days: []string{"Sat"}, Start: "22:00", Duration: metav1.Duration{Duration: time.Hour}}},
	}, "2.3.7")
	w.run(50)
	w.isIn(api.PhaseWaiting, "2026-03-07T22:00:00Z")
	w.annotate(NowKey, w.plan.Status.Revision)
	w.reach(api.PhaseComplete)
	w.want("2.3.8")
	w.run(50)
	w.expect("2.3.7 2.3.7 2.3.7")
	w.now = w.now.Add(w.plan.Recheck)
	w.reach(api.PhaseComplete)
}

func TestWindowsFollowTheirZoneAcrossMidnightAndSummerTime(t *testing.T) {
	windows := []api.Window{
		{Days: []string{"Sat"}, Start: "23:00", Duration: metav1.Duration{Duration: 4 * time.Hour}, TimeZone: "Europe/Berlin"},
	}
	for now, want := range map[string]string{
		"2026-03-28T21:59:59Z": "2026-03-28T22:00:00Z", "2026-03-29T01:59:00Z": "2026-03-29T01:59:00Z",
		"2026-03-29T02:00:00Z": "2026-04-04T21:00:00Z",
	} {
		at, err := time.Parse(time.RFC3339, now)
		if got := nextOpening(windows, at).UTC().Format(time.RFC3339); err != nil || got != want {
			t.Errorf("at %s it opens at %s, want %s: %v", now, got, want, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		name     api.ComponentName
		from, to string
		drain    api.DrainPolicy
		want     string
	}{
		{api.Kubelet, "1.34.3", "1.35.0", "", "newer than the API server"},
		{api.Kubelet, "1.34.3", "1.34.9", "", ""},
		{api.Kubelet, "1.32.1", "1.34.3", "", "skips a minor release"},
		{api.Kubelet, "1.33.1", "1.34.3", api.DrainNever, ""},
		{api.Kubelet, "1.34.3", "1.33.1", api.DrainNever, "goes back a minor release"},
		{api.Kubelet, "1.31.0", "1.30.0", "", "over three minor releases behind"},
		{api.Containerd, "1.7.24", "2.3.7", "", ""},
		{api.Containerd, "1.6.20", "2.0.1", "", ""},
		{api.Containerd, "1.6.20", "2.3.7", "", "does not support"},
		{api.Containerd, "1.7.24", "2.2.0", "", "does not support"},
		{api.Containerd, "2.1.0", "2.3.7", "", "does not support"},
		{api.Containerd, "2.3.7", "1.7.24", "", ""},
		{api.Containerd, "2.3.7", "1.7.24", api.DrainNever, "goes back a minor release"},
		{api.Containerd, "2.3.7", "2.3.6", api.DrainNever, ""},
		{api.Runc, "1.4.0", "0.1.1", "", "cgroup v2"},
	} {
		w := newWorld(t, 0, api.Rollout{Drain: c.drain, AllowDowngrade: true})
		w.add("", api.AMD64).report(func(s *api.KilnNodeStatus) {
			s.Installed = api.WithPins(s.Baked, Pins{c.name: pin(c.from)}, api.AMD64)
		})
		w.edit(func(p *api.KilnPool) { p.Spec.Components = Pins{c.name: pin(c.to)} })
		w.tick()
		got := w.plan.Nodes[0]
		if (got.State == Refused) != (c.want != "") || !strings.Contains(got.Message, c.want) ||
			(w.machines[0].record.Spec.Order == nil) != (c.want != "") {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestContainerdThatAnOldAppArmorCannotServeIsRefusedOnlyThere(t *testing.T) {
	w := newWorld(t, 0, api.Rollout{AllowDowngrade: true})
	for _, release := range []string{"20.04", "22.04"} {
		w.add("", api.AMD64).report(func(s *api.KilnNodeStatus) { s.Image.Distro, s.Image.Release = "ubuntu", release })
	}
	w.edit(func(p *api.KilnPool) { p.Spec.Components = Pins{api.Containerd: pin("2.2.3")} })
	w.tick()
	if old, later := w.plan.Nodes[0], w.plan.Nodes[1]; old.State != Refused || !strings.Contains(old.Message, "AppArmor") ||
		later.State == Refused {
		t.Errorf("got %+v and %+v", old, later)
	}
}

func TestPinsMeanTheSameHoweverTheyAreTyped(t *testing.T) {
	typed := pin("2.3.7")
	typed.Version, typed.SHA256[api.AMD64], typed.URL = "v2.3.7", "sha256:"+strings.ToUpper(typed.SHA256[api.AMD64]),
		"https://mirror.example/c.tgz"
	w, _, _ := three(t, api.Rollout{}, "2.3.7")
	w.reach(api.PhaseComplete)
	begun := slices.Clone(w.begun)
	w.edit(func(p *api.KilnPool) { p.Spec.Components = Pins{api.Containerd: typed} })
	w.run(10)
	if !slices.Equal(begun, w.begun) || Approved(w.pool).Pins[api.Containerd].URL != typed.URL {
		t.Errorf("%v began, and %+v is approved", w.begun, Approved(w.pool))
	}
}
