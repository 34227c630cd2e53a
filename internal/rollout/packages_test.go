package rollout

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

func withPackages(t *testing.T, rules api.Rollout, cost api.Cost) *world {
	w := newWorld(t, 0, rules)
	w.cost = cost
	for range 3 {
		w.add("", api.AMD64).report(func(s *api.KilnNodeStatus) { s.Image.Release, s.Packages.Inventory = "13", "known" })
	}
	w.tick()
	w.edit(func(p *api.KilnPool) {
		p.Spec.Packages = []api.PackagePin{{Distro: api.Debian, Release: "13", Arch: api.AMD64, SHA256: fetch.Sum(nil)}}
	})
	return w
}

func (w *world) comesToSay(kind, want string) {
	w.t.Helper()
	w.until(kind+" to say "+want, func() bool {
		c := meta.FindStatusCondition(w.plan.Conditions, kind)
		return strings.Contains(c.Reason+": "+c.Message, want)
	})
}

func TestPackagesDrainANodeOnlyForAReboot(t *testing.T) {
	for cost, pods := range map[api.Cost]int{api.CostRestart: 2, api.CostReboot: 0} {
		w := withPackages(t, api.Rollout{}, cost)
		w.reach(api.PhaseSoaking)
		if len(w.begun) != 1 {
			t.Errorf("%q began before the soak", w.begun)
		}
		w.reach(api.PhaseComplete)
		w.comesToSay(api.ConditionPatched, "AllCurrent")
		if last := w.machines[2]; last.pods != pods || last.record.Status.Packages.Pin == "" {
			t.Errorf("for a %s it has %d pods, and %+v", cost, last.pods, last.record.Status.Packages)
		}
	}
}

func TestAPoolThatNeverDrainsRefusesARebootAndRests(t *testing.T) {
	w := withPackages(t, api.Rollout{Drain: api.DrainNever}, api.CostReboot)
	w.comesToSay(api.ConditionStalled, "Refused: n00001: its packages may need a drain and a reboot")
	w.run(3)
	if writes := w.tick() + w.tick(); writes != 0 || w.begun != nil {
		t.Errorf("it wrote %d times, and %q began", writes, w.begun)
	}
}

func TestPatchedNeedsEachNodeToRunThePackages(t *testing.T) {
	for want, edit := range map[string]func(*api.KilnNodeStatus){
		"ssh.service still runs a replaced file of libssl3": func(s *api.KilnNodeStatus) {
			s.Packages.Stale, s.Packages.StaleUnits = []string{"libssl3"}, []string{"ssh.service"}
		},
		"cannot tell what is installed": func(s *api.KilnNodeStatus) { s.Packages.Inventory = "" },
		"has no kernel for it":          func(s *api.KilnNodeStatus) { s.Packages.KernelUnpinned = true },
		"no pin for debian 12":          func(s *api.KilnNodeStatus) { s.Image.Release, s.Packages.Pin = "12", "" },
		"nodekiln rollout reboot":       func(s *api.KilnNodeStatus) { s.Image.Distro, s.Packages.Pin = api.Flatcar, "" },
		"pin a later agent":             func(s *api.KilnNodeStatus) { s.Capabilities, s.Packages = nil, api.PackageStatus{} },
	} {
		w := withPackages(t, api.Rollout{}, api.CostRestart)
		w.reach(api.PhaseComplete)
		w.machines[1].report(edit)
		w.comesToSay(api.ConditionPatched, "NodesBehind")
		if got := w.plan.Nodes[1].Message; !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestANodeThatFallsBehindItsPackagesIsPatchedAgain(t *testing.T) {
	w := withPackages(t, api.Rollout{}, api.CostRestart)
	w.reach(api.PhaseComplete)
	w.run(3)
	w.machines[1].report(func(s *api.KilnNodeStatus) { s.Packages.Behind = 1 })
	w.comesToSay(api.ConditionPatched, "NodesBehind")
	w.comesToSay(api.ConditionPatched, "AllCurrent")
	if previous, _ := Previous(w.pool); len(w.begun) != 4 || previous.Packages != nil {
		t.Errorf("%q began, and an undo goes to %+v", w.begun, previous)
	}
}
