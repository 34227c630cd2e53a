package rollout

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

func configured(t *testing.T, maxPods string) (w *world, a, b *machine) {
	w, a, b = three(t, api.Rollout{}, "2.3.6")
	w.reach(api.PhaseComplete)
	w.wantMaxPods(maxPods)
	return w, a, b
}

func (w *world) wantMaxPods(value string) {
	w.edit(func(p *api.KilnPool) {
		p.Spec.Config, p.Generation = &api.PoolConfig{Kubelet: api.KubeletSettings{"maxPods": []byte(value)}}, p.Generation+1
	})
}

func (w *world) haveConfig(want int) {
	w.t.Helper()
	have := 0
	for _, m := range w.machines {
		if m.record.Status.Config.ID == TargetOf(w.pool).ConfigID {
			have++
		}
	}
	patched := meta.IsStatusConditionTrue(w.plan.Conditions, api.ConditionPatched)
	if have != want || patched != (have == len(w.machines)) {
		w.t.Fatalf("want %d nodes with the config, got %d: %+v", want, have, w.plan.Conditions)
	}
}

func TestConfigGoesToTheCanaryFirstAndDrainsOnlyIfItMust(t *testing.T) {
	for maxPods, podsLeft := range map[string]int{"200": 2, "50": 0} {
		w, a, b := configured(t, maxPods)
		w.reach(api.PhaseSoaking)
		w.haveConfig(1)
		w.reach(api.PhaseComplete)
		w.haveConfig(3)
		if a.pods != podsLeft || b.pods != podsLeft {
			t.Errorf("with maxPods %s, %d and %d pods are left", maxPods, a.pods, b.pods)
		}
	}
}

func TestTheAgentsWordOnTheCostWinsOverTheEstimate(t *testing.T) {
	w, a, _ := configured(t, "200")
	w.until("staged", func() bool { return a.record.Status.Progress != nil })
	a.report(func(s *api.KilnNodeStatus) {
		s.Progress = &api.Progress{Order: s.Progress.Order, Phase: api.OrderStaged, Cost: api.CostDrain}
	})
	w.reach(api.PhaseSoaking)
	if a.pods != 0 {
		t.Error("it was not drained")
	}
}

func TestANewNodeHasTheApprovedConfigBeforeItStartsAndNeverOneOnTrial(t *testing.T) {
	w, _, _ := configured(t, "200")
	w.reach(api.PhaseSoaking)
	w.reach(api.PhaseComplete)
	approved := TargetOf(w.pool).ConfigID
	w.wantMaxPods("250")
	w.reach(api.PhaseSoaking)
	late := w.add("", api.AMD64)
	late.taint()
	w.until("started", func() bool { return !cluster.Starting(late.node) })
	if got := late.record.Status.Config.ID; got != approved {
		t.Errorf("it started with %q, and %q is approved", got, approved)
	}
}

func TestUndoTakesAConfigBack(t *testing.T) {
	w, a, _ := configured(t, "200")
	w.reach(api.PhaseSoaking)
	w.undo()
	w.until("undone", func() bool { return a.record.Status.Config.ID == "" })
	w.run(100)
	w.haveConfig(3)
}

func TestANodeThatCannotTakeAConfigIsNamedWithTheReason(t *testing.T) {
	for want, edit := range map[string]func(*api.KilnNodeStatus){
		"n00002: its agent cannot take spec.config; pin a later agent": func(s *api.KilnNodeStatus) { s.Capabilities = nil },
		"n00002: it was adopted": func(s *api.KilnNodeStatus) { s.Config.Adopted = true },
	} {
		w, _, b := configured(t, "200")
		b.report(edit)
		w.run(300)
		if stalled := meta.FindStatusCondition(w.plan.Conditions, api.ConditionStalled); !strings.Contains(stalled.Message, want) ||
			meta.IsStatusConditionTrue(w.plan.Conditions, api.ConditionPatched) || b.record.Spec.Order != nil {
			t.Errorf("want %q in %+v", want, w.plan.Conditions)
		}
	}
}

func TestAConfigThatIsNotValidReachesNoNode(t *testing.T) {
	w, _, _ := configured(t, "-1")
	w.run(100)
	w.haveConfig(0)
	if !strings.Contains(fmt.Sprint(w.plan.Conditions), "spec.config.kubelet.maxPods") || w.begun != nil {
		t.Errorf("%v began: %+v", w.begun, w.plan.Conditions)
	}
}
