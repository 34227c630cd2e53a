package rollout

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
)

func TestPatchedCountsANodeWithTheLabelAndNoKilnNode(t *testing.T) {
	w := sized(t, 1, api.Rollout{})
	w.unmanaged = []*corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "stranger"}}}
	w.tick()
	w.says(api.ConditionPatched, "NodesBehind", "stranger")
	w.isIn(api.PhaseComplete, "1 of 2")
}

func TestAbsentNodeCountsForAnHour(t *testing.T) {
	w := sized(t, 3, api.Rollout{})
	w.machines[0].node = nil
	w.want("2.3.7")
	w.reach(api.PhaseComplete)
	w.machines[1].node = nil
	w.run(3)
	w.says(api.ConditionPatched, "NodesBehind", "pins: n00001")
	if w.plan.Status.Nodes[string(Absent)] != 1 || w.tick() > 0 {
		t.Errorf("the patched one counts too, or it does not rest: %s", dump(w.plan.Status))
	}
	w.now = w.now.Add(w.plan.Recheck - 20*time.Second)
	w.tick()
	w.says(api.ConditionPatched, "NodesBehind", "n00001")
	w.tick()
	w.says(api.ConditionPatched, "AllCurrent", "")
}

func TestReportThatItsNodeContradictsIsNotPatched(t *testing.T) {
	for name, edit := range map[string]func(*corev1.NodeSystemInfo){
		"boot":       func(info *corev1.NodeSystemInfo) { info.BootID = "after-a-reinstall" },
		"kubelet":    func(info *corev1.NodeSystemInfo) { info.KubeletVersion = "v1.34.1" },
		"containerd": func(info *corev1.NodeSystemInfo) { info.ContainerRuntimeVersion = "containerd://1.7.24" },
	} {
		t.Run(name, func(t *testing.T) {
			w := sized(t, 1, api.Rollout{})
			m := w.machines[0]
			m.report(func(s *api.KilnNodeStatus) { s.BootID = "first" })
			m.editNode(func(n *corev1.Node) { n.Status.NodeInfo.BootID = "first" })
			w.tick()
			w.says(api.ConditionPatched, "AllCurrent", "")
			m.editNode(func(n *corev1.Node) { edit(&n.Status.NodeInfo) })
			w.tick()
			w.says(api.ConditionPatched, "NodesBehind", "n00001")
			if w.plan.Nodes[0].State != Unverified {
				t.Errorf("it stands as %+v", w.plan.Nodes[0])
			}
		})
	}
}

func TestPinOfPluginsIsNotPatchedUnderSomeoneElsesFile(t *testing.T) {
	w := sized(t, 2, api.Rollout{})
	w.add("", api.AMD64).report(func(s *api.KilnNodeStatus) { s.Capabilities = nil }) // its agent cannot tell
	w.machines[0].report(func(s *api.KilnNodeStatus) { s.ForeignPlugins = []string{"portmap"} })
	w.want("2.3.7")
	w.reach(api.PhaseComplete)
	w.says(api.ConditionPatched, "AllCurrent", "")
	w.edit(func(p *api.KilnPool) { p.Spec.Components[api.CNI] = pin("1.9.2") })
	w.reach(api.PhaseComplete)
	w.says(api.ConditionPatched, "NodesBehind", "pins: n00001, n00003")
}

func TestEmptyPoolApprovesItsPinAndOwesItACanary(t *testing.T) {
	w := sized(t, 0, api.Rollout{MaxUnavailable: slots(3)})
	w.want("2.3.7")
	w.tick()
	w.isIn(api.PhaseComplete, "no nodes")
	w.says(api.ConditionPatched, ReasonEmpty, "no nodes")
	w.add("", api.AMD64).taint()
	w.run(10)
	w.adopt()
	w.adopt()
	w.reach(api.PhaseSoaking)
	w.expect("2.3.7 2.3.7 2.3.6")
	w.reach(api.PhaseComplete)
}

func TestOrderThatNoAgentAnswersStalls(t *testing.T) {
	w := sized(t, 3, api.Rollout{})
	w.machines[0].deaf = true
	w.want("2.3.7")
	w.run(10)
	w.says(api.ConditionStalled, "NothingInTheWay", "")
	w.run(100)
	w.expect("2.3.6 2.3.7 2.3.7")
	w.stalls(api.StallAgentSilent, "n00001: its agent has not answered")
	if w.tick() > 0 || w.plan.Recheck != 0 {
		t.Errorf("it does not rest: %s", dump(w.plan.Status))
	}
}

func TestStatusCountsASwitchThatOutlastsAPause(t *testing.T) {
	w, a, _ := three(t, api.Rollout{}, "2.3.7")
	w.step(a, api.StepSwitching)
	w.annotate(PausedKey, "true")
	w.tick()
	if w.plan.Status.Phase != api.PhasePaused || w.plan.Status.Switching != 1 {
		t.Errorf("the status is %s", dump(w.plan.Status))
	}
	w.until("the end of the switch", func() bool { return w.plan.Status.Switching == 0 })
	w.expect("2.3.7 2.3.6 2.3.6")
}
