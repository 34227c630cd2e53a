package lab

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

// Simulation is a real API server and the real controller, with stand-ins for the agents and the kubelets. No machine is behind them.
type Simulation struct {
	*Cluster

	mutex    sync.Mutex
	machines map[string]*Machine
}

// Machine is how one stand-in behaves, and what it has done.
type Machine struct {
	// Deaf has its agent answer no order, and Stuck has it stay in a switch or a reboot.
	Deaf, Stuck bool
	Reboots     int
}

// Release returns a component that exists only by name.
func Release(version string) api.Release {
	return api.Release{Version: version, SHA256: fetch.Sum([]byte(version))}
}

// Baked returns the set of a simulated node's image.
func Baked() map[api.ComponentName]api.Release {
	return map[api.ComponentName]api.Release{
		api.Containerd: Release("2.3.6"), api.Runc: Release("1.4.0"), api.CNI: Release("1.9.1"), api.Kubelet: Release("1.34.3"),
		api.Agent: Release("0.1.0"),
	}
}

// NewSimulation has no controller manager or scheduler, so a Node or a pod stays as a test has set it.
func NewSimulation(t T) *Simulation {
	t.Helper()
	s := &Simulation{Cluster: Plane{Bare: true}.Start(t), machines: map[string]*Machine{}}
	s.InstallController(t)
	s.Kubectl("create", "serviceaccount", "default").Out(t)
	s.RunController(t)
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		// What fails is tried again in the next round.
		for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			s.answerAll(ctx)
			s.endPods(ctx)
		}
	})
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	return s
}

// Add registers a Ready node that has reported, after any edits of its objects.
func (s *Simulation) Add(t T, pool, name string, edits ...func(*api.KilnNode, *corev1.Node)) {
	t.Helper()
	record := &api.KilnNode{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       api.KilnNodeSpec{Pool: pool, Identity: api.Identity{Key: fetch.Sum([]byte(name)), Admitted: metav1.Now()}},
		Status: api.KilnNodeStatus{
			Image: api.BootImage{Name: pool, Distro: "debian", Release: "13", Arch: api.AMD64}, Set: "set", BootID: "0",
			Running: Baked(), Installed: Baked(), Baked: Baked(), Capabilities: api.Capabilities,
		},
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}}, Status: corev1.NodeStatus{
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}},
	}}
	for _, edit := range edits {
		edit(record, node)
	}
	report := record.Status
	node.Status.NodeInfo = infoOf(report)
	Must(t, s.Create(context.Background(), record))
	s.Report(t, name, func(status *api.KilnNodeStatus) { *status = report })
	Must(t, s.Create(context.Background(), node))
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.machines[name] = &Machine{}
}

func infoOf(report api.KilnNodeStatus) corev1.NodeSystemInfo {
	return corev1.NodeSystemInfo{
		KubeletVersion:          "v" + report.Running[api.Kubelet].Version,
		ContainerRuntimeVersion: "containerd://" + report.Running[api.Containerd].Version,
		BootID:                  report.BootID,
	}
}

// With hands over a machine, to read or to change.
func (s *Simulation) With(name string, use func(*Machine)) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	use(s.machines[name])
}

// Report edits a node's report.
func (s *Simulation) Report(t T, name string, edit func(*api.KilnNodeStatus)) {
	t.Helper()
	Eventually(t, "the report of "+name, func() error {
		var record api.KilnNode
		if err := s.Get(context.Background(), client.ObjectKey{Name: name}, &record); err != nil {
			return err
		}
		edit(&record.Status)
		return s.Status().Update(context.Background(), &record)
	})
}

// SetReady writes the Ready condition of Nodes.
func (s *Simulation) SetReady(t T, status corev1.ConditionStatus, names ...string) {
	t.Helper()
	text := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": %q, "lastTransitionTime": %q}]}}`, status,
		time.Now().Format(time.RFC3339))
	for _, name := range names {
		Must(t, s.Status().Patch(context.Background(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}},
			client.RawPatch(types.MergePatchType, text)))
	}
}

// answerAll has the nodes of a pool stage in order of name. The first to stage becomes the canary, so a test knows which that is.
func (s *Simulation) answerAll(ctx context.Context) {
	var (
		records api.KilnNodeList
		pools   api.KilnPoolList
	)
	// In this order, since the controller counts a pool's Pending nodes before it writes their orders.
	if s.List(ctx, &records) != nil || s.List(ctx, &pools) != nil {
		return
	}
	unordered := map[string]int32{}
	for _, pool := range pools.Items {
		if pool.Status.Rollout != nil {
			unordered[pool.Name] = pool.Status.Rollout.Nodes[string(rollout.Pending)]
		}
	}
	for i := range records.Items {
		if hasToStage(&records.Items[i]) {
			unordered[records.Items[i].Spec.Pool]--
		}
	}
	behind := map[string]bool{}
	for i := range records.Items {
		record, pool := &records.Items[i], records.Items[i].Spec.Pool
		if hasToStage(record) && (unordered[pool] > 0 || behind[pool]) {
			continue
		}
		if s.answer(ctx, record) != nil {
			behind[pool] = true
		}
	}
}

func hasToStage(record *api.KilnNode) bool {
	o, progress := record.Spec.Order, record.Status.Progress
	return o != nil && o.Action == api.ActionStage && (progress == nil || progress.Order != o.ID)
}

// answer takes an order one phase further.
func (s *Simulation) answer(ctx context.Context, record *api.KilnNode) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	m, o, report := s.machines[record.Name], record.Spec.Order, &record.Status
	var was api.Progress
	if report.Progress != nil {
		was = *report.Progress
	}
	switch {
	case m == nil || m.Deaf, m.Stuck && (was.Phase == api.OrderSwitching || was.Phase == api.OrderRebooting):
		return nil
	case was.Phase == api.OrderSwitching:
		report.Running, report.Progress.Phase = maps.Clone(report.Installed), api.OrderDone
	case was.Phase == api.OrderRebooting:
		report.BootID, report.RebootPending, report.Progress.Phase = report.BootID+"+", false, api.OrderDone
	case o == nil && was.Order != "":
		report.Progress = nil
	case o != nil && o.ID != was.Order && o.Action == api.ActionReboot:
		report.Progress = &api.Progress{Order: o.ID, Phase: api.OrderRebooting}
	case o != nil && o.ID != was.Order:
		report.Progress = &api.Progress{Order: o.ID, Phase: api.OrderStaged}
	case o != nil && o.Action == api.ActionSwitch && was.Phase == api.OrderStaged:
		report.Installed, report.Progress.Phase = api.WithPins(report.Baked, o.Components, api.AMD64), api.OrderSwitching
	default:
		return nil
	}
	if err := s.Status().Update(ctx, record); err != nil || report.Progress == nil {
		return err
	}
	switch report.Progress.Phase {
	case api.OrderRebooting:
		m.Reboots++
	case api.OrderDone:
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: record.Name}}
		told := node.DeepCopy()
		told.Status.NodeInfo = infoOf(*report)
		_ = s.Status().Patch(ctx, told, client.MergeFrom(node)) // the Node may have been deleted
	}
	return nil
}

// endPods has each pod take the whole of its grace period.
func (s *Simulation) endPods(ctx context.Context) {
	var pods corev1.PodList
	_ = s.List(ctx, &pods)
	for i := range pods.Items {
		if end := pods.Items[i].DeletionTimestamp; end != nil && time.Now().After(end.Time) {
			_ = s.Delete(ctx, &pods.Items[i], client.GracePeriodSeconds(0))
		}
	}
}

// AddPod puts a Ready pod on a node. It belongs to a Job, unless an edit says otherwise.
func (s *Simulation) AddPod(t T, node, name string, edits ...func(*corev1.Pod)) {
	t.Helper()
	owner := metav1.OwnerReference{APIVersion: "batch/v1", Kind: "Job", Name: name, UID: types.UID(name), Controller: new(true)}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: name, Labels: map[string]string{"app": name},
			OwnerReferences: []metav1.OwnerReference{owner},
		},
		Spec: corev1.PodSpec{
			NodeName: node, RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(1)),
			Containers: []corev1.Container{{Name: "workload", Image: WorkloadImage}},
		},
	}
	for _, edit := range edits {
		edit(pod)
	}
	Must(t, s.Create(context.Background(), pod))
	s.SetPodReady(t, name, corev1.ConditionTrue)
}

// SetPodReady writes the status of a running pod.
func (s *Simulation) SetPodReady(t T, name string, status corev1.ConditionStatus) {
	t.Helper()
	text := fmt.Appendf(nil,
		`{"status": {"phase": "Running", "startTime": %[2]q, "conditions": [{"type": "Ready", "status": %[1]q,
			"lastTransitionTime": %[2]q}]}}`,
		status, time.Now().Format(time.RFC3339))
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}}
	Must(t, s.Status().Patch(context.Background(), pod, client.RawPatch(types.MergePatchType, text)))
}
