package rollouts

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/fakecluster"
	"github.com/nodekiln/nodekiln/controller/internal/nodes"
	"github.com/nodekiln/nodekiln/controller/internal/pools"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

// fleet is the reconciler, with stand-ins for the API server, the agents and the reconciler that cordons.
type fleet struct {
	*reconciler
	t    *testing.T
	said *events.FakeRecorder
	// statusErr is the API server's answer to a write of a pool's status, if set.
	statusErr error
	// cacheLacksPods keeps every pod out of the API server's cache.
	cacheLacksPods bool
	// scans counts the lists of pods that go past that cache.
	scans atomic.Int32
}

type fixedVersion string

func (v fixedVersion) ServerVersion() (*version.Info, error) {
	return &version.Info{GitVersion: string(v)}, nil
}

func pin(version string) api.Component {
	return api.Component{Version: version, SHA256: api.Digests{api.AMD64: fetch.Sum([]byte(version))}}
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{t: t, said: events.NewFakeRecorder(1000)}
	byNode := func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }
	kube := fakecluster.With(t).WithIndex(&api.KilnNode{}, nodes.ByPool, nodes.IndexByPool).
		WithIndex(&corev1.Node{}, pools.ByLabel, pools.IndexByLabel).WithIndex(&corev1.Pod{}, "spec.nodeName", byNode).
		WithInterceptorFuncs(interceptor.Funcs{
			// A slot is tied to the generation of its KilnNode, which the API server counts and this client does not.
			Update: func(ctx context.Context, c client.WithWatch, o client.Object, _ ...client.UpdateOption) error {
				record, isRecord := o.(*api.KilnNode)
				if isRecord && !equality.Semantic.DeepEqual(record.Spec, fakecluster.Get[api.KilnNode](t, c, record.Name).Spec) {
					record.Generation++
				}
				return c.Update(ctx, o)
			},
			List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
				if _, isPods := list.(*corev1.PodList); isPods {
					if new(client.ListOptions).ApplyOptions(options).AsListOptions().ResourceVersion != "0" {
						f.scans.Add(1)
					} else if f.cacheLacksPods {
						return nil
					}
				}
				return c.List(ctx, list, options...)
			},
			SubResourceUpdate: func(
				ctx context.Context, c client.Client, _ string, o client.Object, _ ...client.SubResourceUpdateOption,
			) error {
				if _, isPool := o.(*api.KilnPool); isPool && f.statusErr != nil {
					return f.statusErr
				}
				return c.Status().Update(ctx, o)
			},
		}).Build()
	gauges, err := newGauges(prometheus.NewRegistry())
	fakecluster.Must(t, err)
	f.reconciler = &reconciler{
		client: kube, live: kube, events: f.said, gauges: gauges, server: &serverVersion{source: fixedVersion("v1.34.3")},
		drainer: &drainer{client: kube, live: kube, looks: map[string]map[string]*look{}},
	}
	return f
}

func (f *fleet) create(object client.Object) {
	fakecluster.Must(f.t, f.client.Create(f.t.Context(), object))
}

// addPool makes a pool with no canary, whose nodes run an older runc than it pins.
func (f *fleet) addPool(name string, drain api.DrainPolicy, members ...*corev1.Node) {
	pool := &api.KilnPool{ObjectMeta: fakecluster.Meta(name), Spec: api.KilnPoolSpec{
		Components: rollout.Pins{api.Runc: pin("1.4.1")},
		Rollout:    &api.Rollout{Canary: new(int32(0)), MaxUnavailable: new(intstr.FromInt32(1)), Drain: drain, Soak: &metav1.Duration{}},
	}}
	f.create(pool)
	baked := api.WithPins(nil, rollout.Pins{api.Containerd: pin("2.3.6"), api.Runc: pin("1.4.0"), api.Kubelet: pin("1.34.3")}, api.AMD64)
	for _, node := range members {
		metav1.SetMetaDataLabel(&node.ObjectMeta, api.PoolLabel, name)
		node.Status.NodeInfo = corev1.NodeSystemInfo{KubeletVersion: "v1.34.3", ContainerRuntimeVersion: "containerd://2.3.6"}
		f.create(node)
		record := &api.KilnNode{ObjectMeta: fakecluster.Meta(node.Name), Spec: api.KilnNodeSpec{Pool: name}}
		f.create(record)
		record.Status = api.KilnNodeStatus{
			Set: "baked", Image: api.BootImage{Distro: "debian", Release: "13", Arch: api.AMD64},
			Running: baked, Installed: baked, Baked: baked, Capabilities: api.Capabilities,
		}
		fakecluster.Must(f.t, f.client.Status().Update(f.t.Context(), record))
	}
}

func readyNode(name string) *corev1.Node { return fakecluster.Node(name, corev1.ConditionTrue) }

func (f *fleet) records() []api.KilnNode {
	var list api.KilnNodeList
	fakecluster.Must(f.t, f.client.List(f.t.Context(), &list))
	return list.Items
}

func (f *fleet) updating() (names []string) {
	for _, record := range f.records() {
		if record.Spec.Update != nil {
			names = append(names, record.Name)
		}
	}
	return names
}

// pass reconciles a pool, with a new look at the pods.
func (f *fleet) pass(pool string) (ctrl.Result, error) {
	for _, l := range f.drainer.looks[pool] {
		l.at = time.Time{}
	}
	return f.Reconcile(f.t.Context(), ctrl.Request{NamespacedName: client.ObjectKey{Name: pool}})
}

// run takes enough turns for two nodes to update.
func (f *fleet) run(ends api.OrderPhase, pools ...string) {
	f.t.Helper()
	for range 24 {
		f.turn(ends, pools...)
	}
}

// turn lets the pools and then their nodes act once, and fails if more than one node updates at a time.
func (f *fleet) turn(ends api.OrderPhase, pools ...string) {
	f.t.Helper()
	for _, pool := range pools {
		_, err := f.pass(pool)
		fakecluster.Must(f.t, err)
	}
	if names := f.updating(); len(names) > 1 {
		f.t.Fatalf("%v update at once", names)
	}
	for _, record := range f.records() {
		f.cordon(&record)
		f.answer(&record, ends)
	}
}

func (f *fleet) cordon(record *api.KilnNode) {
	wanted := record.Spec.Update != nil && record.Spec.Update.Cordon
	node := fakecluster.Get[corev1.Node](f.t, f.client, record.Name)
	node.Spec.Unschedulable, record.Spec.Owned.Cordon = wanted, wanted
	fakecluster.Must(f.t, errors.Join(f.client.Update(f.t.Context(), node), f.client.Update(f.t.Context(), record)))
}

// answer is an agent's. ends is how its switch ends.
func (f *fleet) answer(record *api.KilnNode, ends api.OrderPhase) {
	order, status := record.Spec.Order, &record.Status
	switch {
	case order == nil:
		status.Progress = nil
	case status.Progress != nil && status.Progress.Order == order.ID && status.Progress.Phase.IsFailure():
	case order.Action == api.ActionStage:
		status.Progress = &api.Progress{Order: order.ID, Phase: api.OrderStaged}
	default:
		status.Progress = &api.Progress{Order: order.ID, Phase: ends, Message: "no container starts"}
		if ends == api.OrderDone {
			status.Set, status.Installed = "patched", api.WithPins(status.Baked, order.Components, api.AMD64)
			status.Running = status.Installed
		}
	}
	fakecluster.Must(f.t, f.client.Status().Update(f.t.Context(), record))
}

func (f *fleet) patched() (names []string) {
	for _, record := range f.records() {
		if record.Status.Set == "patched" {
			names = append(names, record.Name)
		}
	}
	return names
}

func (f *fleet) expectEvents(wants ...string) {
	f.t.Helper()
	var all string
	for len(f.said.Events) > 0 {
		all += <-f.said.Events + "\n"
	}
	for _, want := range wants {
		if !strings.Contains(all, want) {
			f.t.Errorf("no event says %q:\n%s", want, all)
		}
	}
}
