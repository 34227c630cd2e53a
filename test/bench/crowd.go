package main

import (
	"context"
	"encoding/json"
	"fmt"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// inFlight is also what the controller allows itself.
const inFlight = 16

// crowd is a fresh API server with the objects of a pool's nodes, and the real controller. No machine is behind them.
type crowd struct {
	*lab.Cluster

	size       int
	controller controller
	kube       client.WithWatch
	// peak is the most memory that a controller has had, in MB.
	peak float64
	// patches counts the rollouts so far.
	patches int
}

var baked = lab.Baked()

func nodeName(i int) string {
	return fmt.Sprintf("ip-10-0-%d-%d.eu-west-1.compute.internal", i/250, i%250)
}

func since(version string) client.ListOption {
	return &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: version}}
}

func newCrowd(t lab.T, size int) *crowd {
	c := &crowd{Cluster: lab.Plane{Bare: true}.Start(t), size: size}
	var err error
	c.kube, err = client.NewWithWatch(c.Admin, client.Options{})
	lab.Must(t, err)
	c.InstallController(t)
	c.each(t, func(ctx context.Context, i int) error {
		record := &api.KilnNode{ObjectMeta: metav1.ObjectMeta{Name: nodeName(i)}, Spec: api.KilnNodeSpec{
			Pool: "web", Identity: api.Identity{Key: fetch.Sum([]byte(nodeName(i))), Admitted: metav1.Now()},
			Owned: api.Owned{Labels: []string{"node-role.kubernetes.io/web", api.PoolLabel}, Taints: []string{"tier:PreferNoSchedule"}},
		}}
		if err := c.Create(ctx, realisticNode(i)); err != nil {
			return err
		} else if err := c.Create(ctx, record); err != nil {
			return err
		}
		return c.report(ctx, record.Name, baked, nil)
	})
	c.startController(t)
	return c
}

func (c *crowd) startController(t lab.T) {
	c.controller = startController(t, c.Cluster)
	lab.Eventually(t, "the controller to lead", func() error {
		return c.Kubectl("get", "lease", "-n", "nodekiln-system", "nodekiln-controller").Err()
	})
	lab.Await(t, c.Cluster, "web", "to count its nodes", func(pool *api.KilnPool) bool { return int(pool.Status.ReadyNodes) == c.size })
	c.controller.settle(t)
}

func (c *crowd) stopController(t lab.T) {
	c.peak = max(c.peak, memory(t, c.controller.read(t, "status"), "VmHWM"))
	c.controller.stop()
}

func (c *crowd) each(t lab.T, do func(ctx context.Context, i int) error) {
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(inFlight)
	for i := range c.size {
		group.Go(func() error { return do(ctx, i) })
	}
	lab.Must(t, group.Wait())
}

// realisticNode lists the 50 images that a kubelet reports at most, which are most of a busy Node's bytes.
func realisticNode(i int) *corev1.Node {
	name := nodeName(i)
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			api.PoolLabel: "web", "node-role.kubernetes.io/web": "", corev1.LabelHostname: name, corev1.LabelArchStable: "amd64",
			corev1.LabelOSStable:           "linux",
			corev1.LabelInstanceTypeStable: "m7i.2xlarge", corev1.LabelTopologyRegion: "eu-west-1",
			corev1.LabelTopologyZone: "eu-west-1" + string(rune('a'+i%3)),
		}, Annotations: map[string]string{}},
		Spec: corev1.NodeSpec{
			ProviderID: fmt.Sprintf("aws:///eu-west-1a/i-%017x", i),
			Taints:     []corev1.Taint{{Key: "tier", Value: "web", Effect: corev1.TaintEffectPreferNoSchedule}},
		},
		Status: corev1.NodeStatus{
			Capacity: corev1.ResourceList{
				corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourceMemory: resource.MustParse("32Gi"),
				corev1.ResourcePods: resource.MustParse("110"),
			},

			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: "192.0.2.200"}, {Type: corev1.NodeHostName, Address: name},
			},

			NodeInfo: corev1.NodeSystemInfo{
				KubeletVersion: "v1.34.3", MachineID: fetch.Sum([]byte(name))[:32], OSImage: "Debian GNU/Linux 13 (trixie)",
				ContainerRuntimeVersion: "containerd://2.3.6",
			},
		},
	}
	for n := range 8 {
		node.Labels[fmt.Sprint("team.example/label-", n)], node.Annotations[fmt.Sprint("cni.example/annotation-", n)] = "some-value", name
	}
	for _, kind := range []corev1.NodeConditionType{
		corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable, corev1.NodeReady,
	} {
		status := corev1.ConditionFalse
		if kind == corev1.NodeReady {
			status = corev1.ConditionTrue
		}
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
			Type: kind, Status: status,
			LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(), Reason: "KubeletHasSufficientMemory",
			Message: "kubelet has sufficient memory available",
		})
	}
	for n := range 50 {
		image := fmt.Sprint("registry.example/some-team/some-service-", n)
		node.Status.Images = append(node.Status.Images,
			corev1.ContainerImage{Names: []string{image + "@sha256:" + fetch.Sum([]byte(image)), image + ":v1.22.3"}, SizeBytes: 1e8})
	}
	return node
}

// report writes a status as an agent does.
func (c *crowd) report(ctx context.Context, name string, set map[api.ComponentName]api.Release, progress *api.Progress) error {
	status, err := json.Marshal(api.KilnNodeStatus{
		Image: api.BootImage{Name: "web", Distro: "debian", Release: "13", Arch: api.AMD64}, Set: set[api.Containerd].SHA256[:16],
		Running: set, Installed: set, Baked: baked, MTU: 9001,
		Guard: api.GuardStatus{Policy: "uplink", State: api.GuardActive, Uplinks: []string{"ens5"}}, Progress: progress,
		Capabilities: api.Capabilities, Kernel: "6.12.57+deb13-cloud-amd64",
	})
	if err != nil {
		return err
	}
	patch := client.RawPatch(types.JSONPatchType, fmt.Appendf(nil, `[{"op": "add", "path": "/status", "value": %s}]`, status))
	return c.Status().Patch(ctx, &api.KilnNode{ObjectMeta: metav1.ObjectMeta{Name: name}}, patch)
}

// follow hands over each later version of a kind's objects, until seen returns false or ctx ends. It is watching when it returns.
func (c *crowd) follow(ctx context.Context, t lab.T, list client.ObjectList, seen func(client.Object) bool) (wait func()) {
	lab.Must(t, c.kube.List(ctx, list, client.Limit(1)))
	version := list.GetResourceVersion()
	var group errgroup.Group
	group.Go(func() error {
		// The API server ends a watch that falls behind.
		for ctx.Err() == nil {
			watch, err := c.kube.Watch(ctx, list, since(version))
			if err != nil {
				return err
			}
			for event := range watch.ResultChan() {
				object, ok := event.Object.(client.Object)
				if !ok {
					watch.Stop()
					return fmt.Errorf("the watch failed: %v", event.Object)
				} else if version = object.GetResourceVersion(); !seen(object) {
					watch.Stop()
					return nil
				}
			}
		}
		return ctx.Err()
	})
	return func() { lab.Must(t, group.Wait()) }
}
