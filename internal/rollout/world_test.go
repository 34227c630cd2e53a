package rollout

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

type fatal interface {
	Helper()
	Fatalf(format string, args ...any)
}

// world stands in for a cluster and its agents. Objects are replaced and never changed, so a pointer is a resource version.
type world struct {
	t        fatal
	random   *rand.Rand
	now      time.Time
	pool     *api.KilnPool
	machines []*machine
	made     int
	// plan is the latest, and begun lists the nodes in the order in which they began.
	plan  Plan
	begun []string
	// twoAtOnce is set once a controller has acted on a view that is older than another's.
	twoAtOnce bool
	// mayLeavePods is set once the pool has had `drain: Never`.
	mayLeavePods bool
	unmanaged    []*corev1.Node
	elsewhere    ControlPlane
	// cost is what agents say of an order that they have staged, and displaced how the workloads of retired nodes fare.
	cost      api.Cost
	displaced Pods
}

type machine struct {
	record *api.KilnNode
	node   *corev1.Node
	pods   int
	boots  int
	// ends is how its switch ends, if not in Done. With any value, it does not come back from a reboot.
	ends                                    api.OrderPhase
	silent, slotStanding, workloadIsUnready bool
	// harms has a change leave one of its pods unready, which podCrashed says when it last did.
	harms      bool
	podCrashed time.Time
	// endsBy is when its pods end, if they take their time over it.
	endsBy time.Time
	// deaf has its agent answer nothing.
	deaf bool
	// owner is what the controller finds of its NodeClaim or Machine.
	owner Pods
}

func pin(version string) api.Component {
	return api.Component{
		Version: version, SHA256: api.Digests{api.AMD64: fetch.Sum([]byte(version)), api.ARM64: fetch.Sum([]byte("arm" + version))},
	}
}

var imagePins = Pins{api.Containerd: pin("2.3.6"), api.Runc: pin("1.4.0"), api.CNI: pin("1.9.1"), api.Kubelet: pin("1.34.3")}

func newWorld(t fatal, seed uint64, rules api.Rollout) *world {
	return &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC),
		pool: &api.KilnPool{
			ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: map[string]string{}}, Spec: api.KilnPoolSpec{Rollout: &rules},
		}}
}

func (w *world) add(zone string, arch api.Arch) *machine {
	w.made++
	name, baked := fmt.Sprintf("n%05d", w.made), api.WithPins(nil, imagePins, arch)
	m := &machine{pods: 2,
		record: &api.KilnNode{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Generation: 1}, Status: api.KilnNodeStatus{
			Set: "set", Image: api.BootImage{Distro: "debian", Arch: arch}, Running: baked, Installed: baked, Baked: baked,
			Capabilities: api.Capabilities,
		}},
		node: &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: map[string]string{corev1.LabelTopologyZone: zone}},
			Status:     corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{KubeletVersion: "v1.34.3"}},
		},
	}
	m.setReady(corev1.ConditionTrue, w.now)
	w.machines = append(w.machines, m)
	return m
}

func (m *machine) editNode(edit func(*corev1.Node)) {
	m.node = m.node.DeepCopy()
	edit(m.node)
}

func (m *machine) setReady(status corev1.ConditionStatus, now time.Time) {
	m.silent = status == corev1.ConditionUnknown
	m.editNode(func(n *corev1.Node) {
		n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.NewTime(now)}}
	})
}

func (m *machine) taint() {
	m.editNode(func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: api.StartingTaint}} })
}

func (m *machine) report(edit func(*api.KilnNodeStatus)) {
	m.record = new(*m.record)
	edit(&m.record.Status)
}

func (m *machine) setSpec(spec api.KilnNodeSpec) {
	m.record = new(*m.record)
	m.record.Spec, m.record.Generation = spec, m.record.Generation+1
}

func (m *machine) runs() string { return m.record.Status.Installed[api.Containerd].Version }

func (w *world) edit(edit func(*api.KilnPool)) {
	w.pool = w.pool.DeepCopy()
	edit(w.pool)
}

func (w *world) want(version string) {
	w.edit(func(p *api.KilnPool) {
		p.Spec.Components, p.Generation = Pins{api.Containerd: pin(version)}, p.Generation+1
	})
}

func (w *world) annotate(key, value string) {
	w.edit(func(p *api.KilnPool) { p.Annotations[key] = value })
}

// act is one move of a node's agent.
func (w *world) act(m *machine) {
	o, was := m.record.Spec.Order, m.record.Status.Progress
	enter := func(id string, phase api.OrderPhase) {
		m.report(func(s *api.KilnNodeStatus) {
			s.Progress = &api.Progress{Order: id, Phase: phase, Message: "as told", Cost: w.cost}
		})
	}
	switch {
	case m.silent, m.deaf:
	case was != nil && was.Phase == api.OrderSwitching:
		if m.ends != "" {
			m.report(func(s *api.KilnNodeStatus) {
				s.Installed = s.Running
				if m.ends == api.OrderRollbackFailed {
					s.Broken = "no container starts"
				}
			})
			enter(was.Order, m.ends)
			return
		}
		m.report(func(s *api.KilnNodeStatus) { s.Running, s.Broken = s.Installed, "" })
		m.editNode(func(n *corev1.Node) {
			n.Status.NodeInfo.KubeletVersion = m.record.Status.Running[api.Kubelet].Version
			n.Status.NodeInfo.ContainerRuntimeVersion = "containerd://" + m.runs()
		})
		enter(was.Order, api.OrderDone)
	case o == nil && was != nil:
		m.report(func(s *api.KilnNodeStatus) { s.Progress = nil })
	case o == nil:
	case o.Action == api.ActionReboot && (was == nil || was.Order != o.ID):
		if m.record.Spec.Update == nil || m.pods > 0 && !w.mayLeavePods {
			w.t.Fatalf("%s reboots with %d pods, in the slot %+v", m.record.Name, m.pods, m.record.Spec.Update)
		}
		m.boots++
		enter(o.ID, api.OrderRebooting)
	case was != nil && was.Phase == api.OrderRebooting && m.ends != "":
		m.setReady(corev1.ConditionUnknown, w.now)
	case was != nil && was.Phase == api.OrderRebooting:
		m.report(func(s *api.KilnNodeStatus) { s.RebootPending, s.OldShims = false, nil })
		enter(was.Order, api.OrderDone)
	case was == nil || was.Order != o.ID:
		enter(o.ID, api.OrderStaged)
	case was.Phase == api.OrderStaged && o.Action == api.ActionSwitch:
		if m.record.Spec.Update == nil && !cluster.Starting(m.node) && o.Drained {
			return // a new node whose taint has lifted, and whose order is about to go
		} else if m.record.Spec.Update == nil && !cluster.Starting(m.node) {
			w.t.Fatalf("%s switches without a slot", m.record.Name)
		}
		m.report(func(s *api.KilnNodeStatus) {
			s.Installed = api.WithPins(s.Baked, o.Components, s.Image.Arch)
			if canConfigure(s) {
				s.Config.ID = o.Config.ID()
			}
			s.Packages.Pin, s.Packages.Behind = cmp.Or(o.Packages, &api.PackagePin{}).SHA256, 0
		})
		enter(o.ID, api.OrderSwitching)
	}
}

// mark is one pass of the reconciler of Nodes.
func (w *world) mark(m *machine) {
	if spec, cordon := m.record.Spec, m.record.Spec.Update != nil && m.record.Spec.Update.Cordon; spec.Owned.Cordon != cordon {
		spec.Owned.Cordon = cordon
		m.setSpec(spec)
		m.editNode(func(n *corev1.Node) { n.Spec.Unschedulable = cordon })
	}
	if w.pool != nil && cluster.Starting(m.node) && m.record.Status.Set != "" && MayStart(w.pool, &m.record.Status, m.node.Labels) {
		m.editNode(func(n *corev1.Node) { n.Spec.Taints = nil })
	}
}

func (w *world) view() Input {
	in := Input{Pool: w.pool, Server: "v1.34.3", Now: w.now, Unmanaged: w.unmanaged, ControlPlane: w.elsewhere, Displaced: &w.displaced}
	for _, m := range w.machines {
		in.Nodes = append(in.Nodes, Node{Record: m.record, Node: m.node, Pods: m.look()})
	}
	return in
}

// look is what the controller sees of a machine's pods, which it asks for only at some steps.
func (m *machine) look() *Pods {
	pods, spec := &Pods{Ready: []types.UID{"of-a-daemonset"}}, m.record.Spec
	if spec.Watched != nil {
		pods.Disturbed, pods.DisturbedPod = m.podCrashed, "default/web"
		if m.harms {
			pods.Harm = "pod default/web is not Ready"
		}
	}
	switch u := spec.Update; {
	case m.node == nil, u == nil && spec.Watched == nil:
		return nil
	case u == nil, u.Step == api.StepPreparing:
	case u.Step == api.StepRetiring:
		return &m.owner
	case u.Step == api.StepSettling && m.workloadIsUnready && u.Workloads != nil:
		pods.Left, pods.Obstacle = 1, "the Deployment is not ready"
	case u.Step == api.StepSettling:
	case u.Step == api.StepRecycling && m.record.Status.OldShims != nil:
		pods.Left = 1
	case u.Step == api.StepRecycling:
	case u.Step != api.StepDraining || !m.node.Spec.Unschedulable:
		return nil
	case m.pods > 0:
		pods.Left, pods.Workloads, pods.EndsBy = m.pods, []api.Workload{{Kind: "Deployment", Name: m.record.Name, Ready: 1}}, m.endsBy
		if m.slotStanding {
			pods.Obstacle = "a budget holds it"
		}
	}
	return pods
}

// control is one pass of a controller that dies after some writes. It returns how many it made.
func (w *world) control(in Input, writes int) (made int) {
	plan := Make(in)
	w.mayLeavePods = w.mayLeavePods || in.Pool != nil && Rules(in.Pool).Drain == api.DrainNever
	if in.Pool != nil && dump(in.Pool.Status.Rollout) != dump(&plan.Status) {
		if in.Pool != w.pool || writes == 0 {
			return 0
		}
		w.pool, made = w.pool.DeepCopy(), 1
		w.pool.Status.Rollout = &plan.Status
	}
	w.plan = plan
	seen := map[string]*api.KilnNode{}
	for _, n := range in.Nodes {
		seen[n.Record.Name] = n.Record
	}
	var started []*machine
	for _, m := range w.machines {
		if spec, ok := plan.Specs[m.record.Name]; ok && seen[m.record.Name] == m.record && made < writes {
			w.checkWrite(in, m, spec)
			if m.record.Spec.Update == nil && spec.Update != nil && spec.Update.Step != api.StepSettling {
				started, w.begun = append(started, m), append(w.begun, m.record.Name)
			}
			m.setSpec(spec)
			made++
		}
	}
	if started != nil {
		w.checkSlots(in, plan, started)
	}
	for _, m := range w.machines {
		if _, evict := slices.BinarySearch(plan.Evict, m.record.Name); evict && !m.slotStanding && !w.now.Before(m.endsBy) &&
			made < writes {
			u := m.record.Spec.Update
			if !w.twoAtOnce && (u == nil || m.pods > 0 && len(u.Workloads) == 0 || m.node != nil && !m.node.Spec.Unschedulable) {
				w.t.Fatalf("%s loses pods before it is cordoned, or their workloads are noted", m.record.Name)
			}
			if u != nil && u.Step == api.StepRecycling && m.pods > 0 && !w.twoAtOnce {
				w.t.Fatalf("%s loses its DaemonSets' pods under %d others", m.record.Name, m.pods)
			} else if u != nil && u.Step == api.StepRecycling {
				m.report(func(s *api.KilnNodeStatus) { s.OldShims = nil })
			}
			m.pods = max(0, m.pods-1)
		}
	}
	return made
}

// tick lets everyone move once, and ten seconds pass.
func (w *world) tick() (writes int) {
	writes = w.control(w.view(), 1<<30)
	w.others(1)
	return writes
}

func (w *world) others(share float64) {
	for _, m := range w.machines {
		if m.node != nil && w.random.Float64() < share {
			w.mark(m)
			w.act(m)
		}
	}
	w.now = w.now.Add(10 * time.Second)
}

func (w *world) run(ticks int) {
	for range ticks {
		w.tick()
	}
}

func (w *world) until(what string, done func() bool) {
	w.t.Helper()
	for range 2000 {
		w.tick()
		if done() {
			return
		}
	}
	w.t.Fatalf("never %s: %+v", what, w.plan.Conditions)
}

func (w *world) reach(phase api.RolloutPhase) {
	w.t.Helper()
	w.until(string(phase), func() bool { return w.plan.Status.Phase == phase })
}

func (m *machine) label(key string) {
	m.editNode(func(n *corev1.Node) { n.Labels[key] = "true" })
}

// request asks anew for a recycle, or for the windows to be ignored.
func (w *world) request(key string) {
	w.annotate(key, fmt.Sprint(TargetOf(w.pool).Revision(), ",", w.now.Unix()))
}
