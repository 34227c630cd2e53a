package rollout

import (
	"maps"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
)

func TestRuntimeIsPatchedOnlyWhereTheImageHasIt(t *testing.T) {
	crun := api.RuntimeOf("crun")
	for _, hasIt := range []bool{true, false} {
		w := sized(t, 1, api.Rollout{})
		m := w.machines[0]
		if hasIt {
			m.report(func(s *api.KilnNodeStatus) {
				s.Baked, s.Installed = maps.Clone(s.Baked), maps.Clone(s.Installed)
				s.Baked[crun] = api.Release{Version: "1.21.0", SHA256: "old"}
				s.Installed[crun] = s.Baked[crun]
			})
		}
		w.edit(func(pool *api.KilnPool) {
			next := pin("1.22")
			next.URL = "https://files.example/crun"
			pool.Spec.Components = Pins{crun: next}
		})
		w.run(30)
		if !hasIt {
			w.says(api.ConditionPatched, "NodesBehind", "n00001")
			if got := w.plan.Nodes[0].Message; !strings.Contains(got, "its image has no crun-runtime") {
				t.Errorf("it says %q", got)
			}
			continue
		}
		w.says(api.ConditionPatched, "AllCurrent", "")
		if got := m.record.Status.Installed[crun].Version; got != "1.22.0" {
			t.Errorf("it has crun %s", got)
		}
	}
}

func TestAPinOfKubeadmPassesOverNodesThatHaveNone(t *testing.T) {
	w := sized(t, 2, api.Rollout{})
	w.machines[0].report(func(s *api.KilnNodeStatus) {
		s.Baked, s.Installed = maps.Clone(s.Baked), maps.Clone(s.Installed)
		s.Baked[api.Kubeadm] = api.Release{Version: "1.34.3", SHA256: "old"}
		s.Installed[api.Kubeadm] = s.Baked[api.Kubeadm]
	})
	w.edit(func(pool *api.KilnPool) { pool.Spec.Components = Pins{api.Kubeadm: pin("1.34.4")} })
	w.run(30)
	w.says(api.ConditionPatched, "AllCurrent", "")
	with, without := w.machines[0].record.Status.Installed[api.Kubeadm], w.machines[1].record.Status.Installed[api.Kubeadm]
	if with.Version != "1.34.4" || without.SHA256 != "" {
		t.Errorf("they have %+v and %+v", with, without)
	}
}
