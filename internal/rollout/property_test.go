package rollout

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

func dump[T any](value T) string {
	text, _ := json.Marshal(value) // only the API's own types are given
	return string(text)
}

func (w *world) addAny() *machine {
	m := w.add(fmt.Sprint("zone-", w.random.IntN(3)), []api.Arch{api.AMD64, api.AMD64, api.ARM64}[w.random.IntN(3)])
	if w.made <= 6 && w.made%2 == 0 {
		m.label(api.ControlPlaneLabel)
	}
	return m
}

// upset has one machine fail, vanish, come back or appear.
func (w *world) upset() {
	m := w.machines[w.random.IntN(len(w.machines))]
	// Those in a slot are the ones that matter.
	if i := slices.IndexFunc(w.machines, func(m *machine) bool { return m.record.Spec.Update != nil }); i >= 0 && w.random.IntN(2) == 0 {
		m = w.machines[i]
	}
	switch n := w.random.IntN(16); {
	case n == 0 || m.node == nil:
		w.addAny().taint()
	case n == 1:
		m.node = nil
	case n == 2:
		m.setReady(corev1.ConditionUnknown, w.now)
	case n == 3:
		m.ends = []api.OrderPhase{api.OrderRolledBack, api.OrderRollbackFailed}[w.random.IntN(2)]
	case n == 4:
		m.slotStanding = true
	case n == 5:
		m.workloadIsUnready = true
	case n == 6:
		m.setReady(corev1.ConditionFalse, w.now)
	case n == 7:
		m.harms = true
	case n == 8:
		m.report(func(s *api.KilnNodeStatus) { s.Restarts++ })
	case n == 9:
		m.label(SkipLabel)
	case n == 10:
		m.report(func(s *api.KilnNodeStatus) { s.OldShims = &api.OldShims{Count: 1} })
	default:
		for _, m := range w.machines {
			w.heal(m)
		}
	}
}

func (w *world) heal(m *machine) {
	m.ends, m.slotStanding, m.workloadIsUnready, m.harms = "", false, false, false
	if m.node != nil && !cluster.Ready(m.node) {
		m.setReady(corev1.ConditionTrue, w.now)
	}
	if m.node != nil && hasSkipLabel(m.node.Labels) {
		m.editNode(func(n *corev1.Node) { delete(n.Labels, SkipLabel) })
	}
	if m.record.Status.Broken != "" {
		m.report(func(s *api.KilnNodeStatus) { s.Broken = "" })
	}
}

func (w *world) steer() {
	switch w.random.IntN(10) {
	case 0:
		w.want([]string{"2.3.6", "2.3.7", "2.4.0"}[w.random.IntN(3)])
	case 1:
		w.annotate(PausedKey, "true")
	case 2:
		w.annotate(RetryKey, w.now.String())
	case 3:
		w.annotate(RebootKey, w.now.String()+","+RebootAll+","+RebootUndrained)
	case 4:
		w.request(RecycleKey)
	case 5:
		w.edit(func(p *api.KilnPool) {
			p.Spec.Rollout.Drain = []api.DrainPolicy{api.DrainAuto, api.DrainAlways}[w.random.IntN(2)]
		})
	case 6:
		budgets := []intstr.IntOrString{intstr.FromString("20%"), intstr.FromString("35%"), intstr.FromInt32(1 + int32(w.made/5))}
		w.edit(func(p *api.KilnPool) { p.Spec.Rollout.MaxUnavailable = &budgets[w.random.IntN(3)] })
	default:
		w.annotate(PausedKey, "false")
	}
}

// storm checks the invariants in control and act, under chaos, and then that the rollout ends once that stops.
func storm(t *testing.T, seed uint64, nodes, ticks int, budget intstr.IntOrString) (begun int) {
	w := newWorld(t, seed, api.Rollout{
		MaxUnavailable: &budget, Canary: new(int32(1 + seed%2)), MaxFailures: new(int32(1 + seed%3*uint64(nodes)/10)),
		Soak: &metav1.Duration{Duration: 30 * time.Second}, DrainTimeout: &metav1.Duration{Duration: time.Minute},
	})
	for range nodes {
		w.addAny()
	}
	w.tick()
	w.want([]string{"2.3.7", "2.4.0"}[seed%2])
	views := []Input{w.view()}
	for range ticks {
		if w.random.IntN(4) == 0 {
			for range 1 + nodes/500 {
				w.upset()
			}
		}
		if w.random.IntN(12) == 0 {
			w.steer()
		}
		in := w.view()
		views = append(views[max(0, len(views)-4):], in)
		if seed%4 == 3 {
			// Another controller, whose pool is current and whose nodes are not.
			stale := views[w.random.IntN(len(views))]
			stale.Pool, stale.Now, stale.Nodes, w.twoAtOnce = in.Pool, in.Now, slices.Concat(stale.Nodes, in.Nodes[len(stale.Nodes):]), true
			w.control(stale, 1<<30)
			in = w.view()
		}
		writes := 1 << 30
		if w.random.IntN(3) == 0 {
			writes = w.random.IntN(4)
		}
		w.control(in, writes)
		w.others(0.8)
	}
	begun = len(w.begun)

	w.addAny()
	for _, m := range w.machines {
		w.heal(m)
	}
	w.annotate(PausedKey, "false")
	w.annotate(RetryKey, "calm")
	w.tick()
	w.now = w.now.Add(absentFor)
	w.until("patched", func() bool {
		if s := w.pool.Status.Rollout; s.Phase == api.PhaseComplete && s.Nodes[string(OldShims)] > 0 {
			w.request(RecycleKey)
		}
		return w.plan.Status.Phase == api.PhaseComplete && meta.IsStatusConditionTrue(w.plan.Conditions, api.ConditionPatched)
	})
	w.run(4)
	for _, m := range w.machines {
		if spec := m.record.Spec; spec.Update != nil || spec.Order != nil || spec.Canary ||
			m.node != nil && (m.node.Spec.Unschedulable || m.node.Spec.Taints != nil ||
				m.runs() != w.pool.Spec.Components[api.Containerd].Version) {
			t.Fatalf("%s ends on %s with %s and %s", m.record.Name, m.runs(), dump(spec), dump(m.node))
		}
	}
	if w.tick() > 0 || w.plan.Recheck != 0 || len(w.plan.Status.Slots) > 0 {
		t.Fatalf("it does not rest: %s", dump(w.plan.Status))
	}
	return begun
}

func TestSmallPoolsKeepTheInvariantsAndFinish(t *testing.T) {
	begun := 0
	for seed := range uint64(200) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			begun += storm(t, seed, 3+int(seed%17), 120, intstr.FromInt32(1+int32(seed%3)))
		})
	}
	if begun < 400 {
		t.Errorf("only %d updates began in the chaos, so it shows little", begun)
	}
}

func TestThousandsOfNodesKeepTheInvariantsAndFinish(t *testing.T) {
	for _, seed := range []uint64{2, 11} {
		if begun := storm(t, seed, 2000, 70, intstr.FromString("20%")); begun < 400 {
			t.Errorf("seed %d: only %d updates began in the chaos, so it shows little", seed, begun)
		}
	}
}

func TestMakeIsPure(t *testing.T) {
	w := newWorld(t, 1, api.Rollout{Soak: &metav1.Duration{}})
	for range 6 {
		w.addAny()
	}
	w.want("2.4.0")
	for range 80 {
		in := w.view()
		before, first := dump(in), dump(Make(in))
		reversed := in
		reversed.Nodes = slices.Clone(in.Nodes)
		slices.Reverse(reversed.Nodes)
		if dump(Make(reversed)) != first || dump(in) != before {
			t.Fatalf("another order gives another plan, or the input changed: %s", before)
		}
		w.tick()
	}
	w.reach(api.PhaseComplete)
}
