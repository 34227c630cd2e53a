//go:build lab

package packages

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// group stands in for an autoscaler and its group of machines.
type group struct {
	*lab.Fleet

	old, next lab.Disk
	machines  map[string]*lab.Container
	token     api.Cluster
}

func TestPackagesRetireReplacesTheNodesOfAnOldBuild(t *testing.T) {
	c := newCluster(t)
	g := &group{Fleet: lab.NewFleet(t, c, lab.Patched), machines: map[string]*lab.Container{}, token: c.PoolToken(t, "web")}
	g.old = lab.Example(t).Disk()
	g.next = g.Mirror.Disk(t, lab.Patched, func(image *api.Image) {
		image.Files = append(image.Files, api.File{Path: "/etc/motd", Content: "the next build\n"})
	})
	for _, node := range g.Nodes {
		g.machines[node.Name] = node
	}
	c.ApplyYAML(t, lab.Workload("Deployment", "app", "replicas: 3,")).Out(t)
	g.AwaitPods(t, "deployment/app")
	g.SetRules(t, `{"drainTimeout": "15s", "maxUnavailable": 1}`)
	lab.Contains(t, g.Rollout("retire", "--build", string(g.next), "--dry-run").Out(t), "retire, evicts", "3 with a drain")
	lab.Refused(t, g.Rollout("retire", "--build", string(g.next)), 2, "--yes")
	g.Rollout("retire", "--build", string(g.next), "--yes").Out(t)

	// The group is at its minimum size.
	lab.Contains(t, g.AwaitCondition(t, api.ConditionStalled, string(api.StallNotRemoved)), "web-1", "minimum size")
	g.remove(t, "web-1")
	lab.Contains(t, g.AwaitCondition(t, api.ConditionStalled, string(api.StallNotReplaced)), "web-1 is gone")
	g.awaitCordoned(t, "")
	g.launch(t, "new-1", g.next)

	g.remove(t, "web-2")
	g.launch(t, "new-2", g.old)
	g.Halts(t, "another build than the wanted one: new-2")
	g.awaitCordoned(t, "")

	g.Rollout("retry").Out(t)
	for i, name := range []string{"new-2", "web-3"} {
		g.remove(t, name)
		g.launch(t, fmt.Sprint("new-", i+3), g.next)
	}
	g.Wait().Out(t)
	g.Kubectl("rollout", "status", "deployment/app", "--timeout", "1m").Out(t)
	if shown := g.Nodekiln("fleet").Out(t); strings.Count(shown, g.next.Manifest(t).Image.Build) != 3 {
		t.Errorf("the fleet is\n%s", shown)
	}
}

func (g *group) awaitCordoned(t *testing.T, want string) {
	t.Helper()
	lab.Eventually(t, "the cordon to be on just "+want, func() error {
		got := g.Kubectl("get", "nodes", "--field-selector", "spec.unschedulable=true", "-o", "jsonpath={.items[*].metadata.name}").Out(t)
		if got != want {
			return fmt.Errorf("it is on %q", got)
		}
		return nil
	})
}

// remove ends a machine once the Cluster Autoscaler would: when it is empty, and no annotation forbids it.
func (g *group) remove(t *testing.T, name string) {
	t.Helper()
	lab.Await(t, g.Cluster, name, "to be drained", func(n *api.KilnNode) bool {
		return n.Spec.Update != nil && n.Spec.Update.Step == api.StepRetiring
	})
	lab.Await(t, g.Cluster, name, "to be free to go", func(n *corev1.Node) bool { return n.Annotations[cluster.ScaleDownKey] == "" })
	g.awaitCordoned(t, name)
	if pods := g.Kubectl("get", "pods", "-l", "app=app", "--field-selector", "spec.nodeName="+name, "-o", "name").Out(t); pods != "" {
		t.Fatalf("%s still has %s", name, pods)
	}
	g.machines[name].PowerOff(t)
	g.Kubectl("delete", "node/"+name, "kilnnode/"+name).Out(t)
}

func (g *group) launch(t *testing.T, name string, disk lab.Disk) {
	t.Helper()
	g.machines[name] = lab.NewContainer(t, disk, name)
	g.machines[name].Configure(t, lab.ContainerConfig(g.token, "web"))
}
