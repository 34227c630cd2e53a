package rollout

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
)

func (w *world) kill(machines ...*machine) {
	for _, m := range machines {
		m.setReady(corev1.ConditionUnknown, w.now)
	}
}

func TestNodesThatAreDownFillTheBudgetOfADrain(t *testing.T) {
	for name, ask := range map[string]func(*world){
		"reboot": func(w *world) { w.annotate(RebootKey, RebootAll) },
		"minor":  func(w *world) { w.want("2.4.0") },
	} {
		t.Run(name, func(t *testing.T) {
			w := sized(t, 10, api.Rollout{MaxUnavailable: slots(3)})
			w.kill(w.machines[3:]...)
			ask(w)
			w.run(100)
			w.began(0)
			w.stalls(api.StallNodesDown, "n00004, n00005, n00006, and 4 more")

			// Five that are not meant to take pods leave one slot.
			w.machines[3].taint()
			w.machines[3].report(func(s *api.KilnNodeStatus) { s.Set = "" })
			w.machines[4].label(SkipLabel)
			w.machines[5].editNode(func(n *corev1.Node) { n.DeletionTimestamp = new(metav1.NewTime(w.now)) })
			w.machines[6].editNode(func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: "ToBeDeletedByClusterAutoscaler"}} })
			w.machines[7].node = nil
			w.run(200)
			w.began(3)
		})
	}
}

func TestDeadNodesHoldUpNoPatchThatDrainsNothing(t *testing.T) {
	w := sized(t, 4, api.Rollout{})
	lone := w.add("", api.ARM64)
	second := w.add("", api.ARM64)
	w.kill(w.machines[0], lone, second)
	w.want("2.3.7")
	w.run(100)
	w.expect("2.3.6 2.3.7 2.3.7 2.3.7 2.3.6 2.3.6")
	w.says(api.ConditionPatched, "NodesBehind", "n00001, n00005, n00006")

	// Their architecture has had no canary yet.
	w.heal(lone)
	w.heal(second)
	w.reach(api.PhaseSoaking)
	w.expect("2.3.6 2.3.7 2.3.7 2.3.7 2.3.7 2.3.6")
}

func TestRepairNeedsNoSlot(t *testing.T) {
	w := sized(t, 5, api.Rollout{Canary: new(int32(0))})
	stuck := w.machines[0]
	w.want("2.3.7")
	w.step(stuck, api.StepSwitching)
	w.kill(stuck)
	w.machines[3].setReady(corev1.ConditionFalse, w.now)
	w.machines[4].setReady(corev1.ConditionFalse, w.now)
	w.run(30)
	if w.machines[1].runs() != "2.3.6" || w.machines[3].runs() != "2.3.7" || w.machines[4].runs() != "2.3.7" {
		t.Fatalf("%v began", w.begun)
	}
	// That they are still down says nothing of the pin.
	w.heal(stuck)
	w.reach(api.PhaseComplete)
}

func TestAgentThatOutlivesItsKubeletGetsThePin(t *testing.T) {
	w := sized(t, 3, api.Rollout{})
	m := w.machines[2]
	w.kill(m)
	m.silent = false // only its kubelet is
	w.tick()
	w.want("2.3.7")
	w.until("its patch", func() bool { return m.runs() == "2.3.7" })
}

func TestNodesThatDieSoonAfterTheirRebootStopAtTheCanary(t *testing.T) {
	w := sized(t, 10, api.Rollout{MaxUnavailable: slots(5)})
	w.annotate(RebootKey, RebootAll)
	w.reach(api.PhaseSoaking)
	w.run(6)
	w.kill(w.machines[0])
	w.reach(api.PhaseHalted)
	w.booted("1000000000")
	w.isIn(api.PhaseHalted, "the canary n00001 has failed")
}

func TestRebootIsNotCompleteWhileARebootedNodeIsDown(t *testing.T) {
	w := sized(t, 4, api.Rollout{MaxUnavailable: slots(2)})
	w.annotate(RebootKey, RebootAll)
	w.until("the second", func() bool { return w.machines[1].boots > 0 })
	w.kill(w.machines[0])
	w.run(100)
	w.booted("1111")
	w.isIn(api.PhaseRebooting, "1")
	w.stalls(api.StallNodeUnhealthy, "n00001: it has gone down since its reboot")
}

func TestRebootWithNoDrainNeedsAConfirmation(t *testing.T) {
	w := sized(t, 2, api.Rollout{Drain: api.DrainNever})
	w.annotate(RebootKey, RebootAll)
	w.run(30)
	w.booted("00")
	w.isIn(api.PhaseHalted, "drain: Never")
	w.stalls(api.StallRefused, "confirm")
	w.annotate(RebootKey, RebootAll+","+RebootUndrained)
	w.reach(api.PhaseComplete)
	w.booted("11")
	if w.machines[0].pods != 2 {
		t.Error("it was drained")
	}
}

func TestControlPlaneNodesGoOneAtATime(t *testing.T) {
	w := sized(t, 3, api.Rollout{MaxUnavailable: slots(3), Canary: new(int32(0))})
	for _, m := range w.machines {
		m.label(api.ControlPlaneLabel)
	}
	w.elsewhere.Updating = "of-another-pool"
	w.want("2.3.7")
	w.run(20)
	w.began(0)
	if w.plan.Recheck == 0 {
		t.Error("it would not notice when the other pool has finished")
	}
	// The world fails the test if two are in an update at once.
	w.elsewhere = ControlPlane{Down: "of-no-pool"}
	w.reach(api.PhaseComplete)
	w.annotate(RebootKey, RebootAll)
	w.run(20)
	w.booted("000")
	w.stalls(api.StallNodesDown, "the control-plane node of-no-pool is down")

	w.elsewhere.Down = ""
	w.step(w.machines[0], api.StepDraining)
	w.kill(w.machines[2])
	w.run(20)
	w.booted("000")
	w.heal(w.machines[2])
	w.reach(api.PhaseComplete)
	w.booted("111")
}

func (w *world) adopt() *machine {
	m := w.add("", api.AMD64)
	m.record.Spec.Adopted, m.record.Spec.Identity.Admitted = true, metav1.NewTime(w.now)
	m.report(func(s *api.KilnNodeStatus) { s.OldShims, s.RebootPending = &api.OldShims{Count: 1}, true })
	return m
}

func TestRequestCoversOnlyTheNodesThatItWasMadeFor(t *testing.T) {
	closed := []api.Window{{Days: []string{"Sat"}, Start: "22:00", Duration: metav1.Duration{Duration: time.Hour}}}
	w := sized(t, 2, api.Rollout{Windows: closed})
	w.want("2.3.7")
	w.request(NowKey)
	w.reach(api.PhaseSoaking)
	w.adopt()
	w.reach(api.PhaseWaiting)
	w.expect("2.3.7 2.3.7 2.3.6")
	w.request(NowKey)
	w.request(RecycleKey)
	w.reach(api.PhaseComplete)
	w.says(api.ConditionPatched, "AllCurrent", "")

	// Not even a node that was there is covered by a request that has been carried out.
	w.begun = nil
	w.machines[0].report(func(s *api.KilnNodeStatus) { s.OldShims = &api.OldShims{Count: 1} })
	w.adopt()
	w.run(50)
	w.began(0)
	w.edit(func(p *api.KilnPool) { p.Spec.Rollout.Windows = nil })
	w.annotate(RebootKey, "pending")
	w.tick()
	late := w.adopt()
	w.reach(api.PhaseComplete)
	w.booted("00110")
	if late.pods != 2 || w.machines[0].pods != 2 {
		t.Error("pods were recycled")
	}
}

func TestNodeThatVanishesInItsUpdateMakesTheNextACanary(t *testing.T) {
	w := sized(t, 8, api.Rollout{MaxUnavailable: slots(2)})
	w.want("2.3.7")
	w.step(w.machines[1], api.StepSwitching)
	w.machines[1].node = nil
	w.reach(api.PhaseSoaking)
	w.expect("2.3.7 2.3.7 2.3.7 2.3.7 2.3.6 2.3.6 2.3.6 2.3.6")

	// This one's KilnNode goes with it.
	w.step(w.machines[4], api.StepSwitching)
	w.machines = append(w.machines[:4], w.machines[5:]...)
	w.run(100)
	w.began(6)
	w.isIn(api.PhaseHalted, "in the middle of a change: n00002, n00005")
	w.annotate(RetryKey, "they were spot instances")
	w.reach(api.PhaseSoaking)
	w.began(7)
	w.reach(api.PhaseComplete)
}

func TestReleasedCanariesApproveNothingAndHalt(t *testing.T) {
	w := sized(t, 4, api.Rollout{})
	w.want("2.3.7")
	for _, m := range w.machines[:2] {
		w.reach(api.PhaseSoaking)
		w.run(25)
		spec := m.record.Spec
		spec.Released = true
		m.setSpec(spec)
		w.run(2)
	}
	w.run(100)
	w.expect("2.3.7 2.3.7 2.3.6 2.3.6")
	w.isIn(api.PhaseHalted, "n00001, n00002")
}

func TestNodeThatVanishesInItsDrainIsNoLoss(t *testing.T) {
	w := sized(t, 5, api.Rollout{})
	w.want("2.4.0")
	for _, m := range w.machines[1:4] {
		w.step(m, api.StepDraining)
		m.node = nil
	}
	w.reach(api.PhaseComplete)
}

// fromImage adds a node whose image has that containerd.
func (w *world) fromImage(version string) *machine {
	m := w.add("", api.AMD64)
	m.report(func(s *api.KilnNodeStatus) {
		set := api.WithPins(s.Baked, Pins{api.Containerd: pin(version)}, api.AMD64)
		s.Baked, s.Installed, s.Running = set, set, set
	})
	m.taint()
	return m
}

func TestOldPinDowngradesNoNewerImage(t *testing.T) {
	w := sized(t, 1, api.Rollout{})
	w.want("2.3.7")
	w.reach(api.PhaseComplete)
	newer := w.fromImage("2.3.9")
	w.run(20)
	w.expect("2.3.7 2.3.9")
	w.says(api.ConditionPatched, "AllCurrent", "")
	if got := w.plan.Nodes[1]; newer.node.Spec.Taints != nil || got.Message != DescribeKept([]Change{{api.Containerd, "2.3.9", "2.3.7"}}) {
		t.Errorf("it has %v, and stands as %+v", newer.node.Spec.Taints, got)
	}
	// The fix that the pin brings may have come to 2.4 only in a later patch.
	w.fromImage("2.4.0")
	w.run(20)
	w.says(api.ConditionPatched, "NodesBehind", "pins: n00003")

	w.edit(func(p *api.KilnPool) { p.Spec.Rollout.AllowDowngrade = true })
	w.reach(api.PhaseComplete)
	w.edit(func(p *api.KilnPool) { p.Spec.Rollout.AllowDowngrade = false })
	w.run(20)
	w.expect("2.3.7 2.3.7 2.3.7")
}

func TestUndoTakesTheBadVersionFromImagesToo(t *testing.T) {
	w := sized(t, 1, api.Rollout{})
	w.want("2.3.7")
	w.reach(api.PhaseComplete)
	w.want("2.3.9")
	w.fromImage("2.3.8")
	w.fromImage("2.3.9")
	w.reach(api.PhaseComplete)
	w.undo()
	w.reach(api.PhaseComplete)
	w.expect("2.3.7 2.3.8 2.3.7")
}
