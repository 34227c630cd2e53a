package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// nextPins returns a containerd that no node has had.
func (c *crowd) nextPins() map[api.ComponentName]api.Component {
	c.patches++
	return c.pins()
}

// pins returns those of the latest rollout.
func (c *crowd) pins() map[api.ComponentName]api.Component {
	next := lab.Release(fmt.Sprint("2.3.", 6+c.patches))
	return map[api.ComponentName]api.Component{
		api.Containerd: {Version: next.Version, SHA256: map[api.Arch]string{api.AMD64: next.SHA256}},
	}
}

func asJSON[V api.Order | map[api.ComponentName]api.Component](t lab.T, value V) string {
	text, err := json.Marshal(value)
	lab.Must(t, err)
	return string(text)
}

// rollOut patches containerd by the default rules, but for the soak. It returns how long that took, and the controller's CPU time.
func (c *crowd) rollOut(t lab.T) (took, spent time.Duration) {
	defer c.simulateAgents(t)()
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	pins := c.nextPins()
	wait := c.follow(ctx, t, &api.KilnPoolList{}, func(object client.Object) bool {
		pool, ok := object.(*api.KilnPool)
		return !ok || pool.Status.Rollout.Phase != api.PhaseComplete || int(pool.Status.Rollout.Nodes[string(rollout.Current)]) != c.size ||
			pool.Status.Rollout.Approved.Components[api.Containerd].Version != pins[api.Containerd].Version
	})
	before := c.controller.cpu(t)
	took = timed(func() {
		c.Kubectl("patch", "kilnpool", "web", "--type", "merge", "-p",
			`{"spec": {"rollout": {"soak": "1s"}, "components": `+asJSON(t, pins)+`}}`).Out(t)
		wait()
	})
	c.controller.settle(t)
	spent = c.controller.cpu(t) - before
	t.Logf("a rollout to %d nodes took %s, and %s of the controller's CPU", c.size, took.Round(time.Second), spent)
	return took, spent
}

// rollOutBare makes, with no controller, the five writes that each node needs: the order to stage, the hold for the autoscaler, the
// order to switch, and the end of both. It has no canary and no waves, reads no pod, and records no slot and no event.
func (c *crowd) rollOutBare(t lab.T) time.Duration {
	defer c.simulateAgents(t)()
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	order := api.Order{Action: api.ActionStage, Components: c.nextPins(), ID: fmt.Sprint("bare-", c.patches)}
	stage := asJSON(t, order)
	order.Action = api.ActionSwitch
	change := asJSON(t, order)
	write := func(name, order, hold string) error {
		named := metav1.ObjectMeta{Name: name}
		if hold != "" {
			patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %s}}}`, cluster.ScaleDownKey, hold)
			if err := c.Patch(ctx, &corev1.Node{ObjectMeta: named}, client.RawPatch(types.MergePatchType, patch)); err != nil {
				return err
			}
		}
		patch := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"order": `+order+`}}`))
		return c.Patch(ctx, &api.KilnNode{ObjectMeta: named}, patch)
	}
	jobs, seen, done := make(chan func() error, 3*c.size), map[string]api.OrderPhase{}, 0
	wait := c.follow(ctx, t, &api.KilnNodeList{}, func(object client.Object) bool {
		record, ok := object.(*api.KilnNode)
		if !ok || record.Status.Progress == nil || record.Status.Progress.Order != order.ID ||
			seen[record.Name] == record.Status.Progress.Phase {
			return true
		}
		if seen[record.Name] = record.Status.Progress.Phase; seen[record.Name] == api.OrderStaged {
			jobs <- func() error { return write(record.Name, change, `"true"`) }
			return true
		}
		jobs <- func() error { return write(record.Name, "null", "null") }
		if done++; done == c.size {
			close(jobs)
		}
		return done < c.size
	})
	for i := range c.size {
		jobs <- func() error { return write(nodeName(i), stage, "") }
	}
	return timed(func() {
		var writers errgroup.Group
		writers.SetLimit(inFlight)
		for job := range jobs {
			writers.Go(job)
		}
		lab.Must(t, writers.Wait())
		wait()
	})
}

// reportRuntime writes a Node's status as its kubelet does after a patch of containerd.
func (c *crowd) reportRuntime(ctx context.Context, name, version string) {
	patch := client.RawPatch(types.MergePatchType,
		fmt.Appendf(nil, `{"status": {"nodeInfo": {"containerRuntimeVersion": "containerd://%s"}}}`, version))
	for c.Status().Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, patch) != nil && ctx.Err() == nil {
		time.Sleep(time.Second)
	}
}

// simulateAgents answers each order at once, and with success, until end is called.
func (c *crowd) simulateAgents(t lab.T) (end func()) {
	ctx, stop := context.WithCancel(context.Background())
	var agents sync.WaitGroup
	orders, answered := make(chan *api.KilnNode, 4*c.size), map[string]string{}
	for range inFlight {
		agents.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case record := <-orders:
					o, set, phase := record.Spec.Order, maps.Clone(record.Status.Installed), api.OrderStaged
					if o.Action == api.ActionSwitch {
						set, phase = api.WithPins(baked, o.Components, api.AMD64), api.OrderDone
						c.reportRuntime(ctx, record.Name, set[api.Containerd].Version)
					}
					for c.report(ctx, record.Name, set, &api.Progress{Order: o.ID, Phase: phase}) != nil && ctx.Err() == nil {
						time.Sleep(time.Second)
					}
				}
			}
		})
	}
	c.follow(ctx, t, &api.KilnNodeList{}, func(object client.Object) bool {
		if record, ok := object.(*api.KilnNode); ok && record.Spec.Order != nil &&
			answered[record.Name] != record.Spec.Order.ID+string(record.Spec.Order.Action) {
			answered[record.Name] = record.Spec.Order.ID + string(record.Spec.Order.Action)
			orders <- record
		}
		return true
	})
	return func() {
		stop()
		agents.Wait()
	}
}
