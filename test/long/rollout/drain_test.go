//go:build lab

package rollout

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestRolloutAcrossMinorReleases(t *testing.T) {
	c := lab.NewCluster(t)
	c.InstallController(t) // with no node to run on
	controller := c.RunController(t)
	f := fleet{lab.NewFleet(t, c, lab.Containerd17)}
	f.ApplyYAML(t, lab.Workload("Deployment", "app", "replicas: 3,")).Out(t)
	f.AwaitPods(t, "deployment/app")

	_ = t.Run("1.7 to 2.3 drains first, and a budget blocks only its node", f.drains) &&
		t.Run("the controller is killed after each write of an undo", func(t *testing.T) {
			controller.KillAfterEachWrite(true)
			f.Undo(t)
			controller.KillAfterEachWrite(false)
			f.endsOn(t, "1.7.24")
			if controller.Kills() < 30 {
				t.Errorf("it was killed only %d times", controller.Kills())
			}
			t.Logf("it was killed %d times", controller.Kills())
		}) &&
		t.Run("--now ignores a window, and the next node waits for a StatefulSet", f.statefulSet) &&
		t.Run("the agent is killed at each step of its journal", f.agentsKilled) &&
		t.Run("a switch outlasts a power cut", f.powerCut) &&
		t.Run("a deleted pool lifts our cordon alone", f.poolDeleted)
}

func (f fleet) cordoned(t *testing.T) string {
	t.Helper()
	return f.Kubectl("get", "nodes", "--field-selector", "spec.unschedulable=true", "-o", "jsonpath={.items[*].metadata.name}").Out(t)
}

// endsOn checks that every node and every shim is of one version, and that nothing is left of the rollout.
func (f fleet) endsOn(t *testing.T, version string) {
	t.Helper()
	f.AwaitPods(t, "deployment/app")
	if got := strings.Fields(f.Each(t, lab.Daemon)); !slices.Equal(got, []string{version, version, version}) {
		t.Errorf("the nodes run %v", got)
	}
	f.Each(t, `dir=$(dirname $(readlink -f /opt/nodekiln/current/containerd)); ! pgrep -a containerd-shim | grep -v $dir`)
	for _, node := range f.Nodes {
		lab.Await(t, f.Cluster, node.Name, "to be released", func(n *corev1.Node) bool {
			return !n.Spec.Unschedulable && n.Annotations["cluster-autoscaler.kubernetes.io/scale-down-disabled"] == ""
		})
	}
}

// hold puts a pod on a node, under a budget that lets it go nowhere.
func (f fleet) hold(t *testing.T, node string) {
	t.Helper()
	f.ApplyYAML(t, strings.Replace(lab.Workload("Deployment", "held", ""), api.PoolLabel+": web", corev1.LabelHostname+": "+node, 1)).Out(t)
	f.AwaitPods(t, "deployment/held")
	f.Kubectl("create", "poddisruptionbudget", "strict", "--selector", "app=held", "--min-available", "1").Out(t)
}

func (f fleet) drains(t *testing.T) {
	f.hold(t, "web-1")
	pods := func() string { return f.Kubectl("get", "pods", "-l", "app=held", "-o", "name").Out(t) }
	held, first := pods(), f.Kubectl("get", "pods", "-l", "app=app", "-o", "name").Out(t)
	lab.Contains(t, f.Rollout("plan", f.Mirror.Offer(t, lab.Patched)...).Out(t), "3 with a drain", "drain, evicts",
		"is held by budget strict")

	f.SetRules(t, `{"drainTimeout": "20s"}`)
	f.Start(t, lab.Patched)
	lab.Contains(t, f.AwaitCondition(t, api.ConditionStalled, "DrainBlocked"), "web-1: pod default/held-", "budget strict")
	lab.Await(t, f.Cluster, "web-1", "to be uncordoned", func(n *corev1.Node) bool { return !n.Spec.Unschedulable })
	// Any node may go first, and then takes in the pods of the others. None of those that it had may be left.
	for _, node := range f.Nodes[1:] {
		lab.AwaitOutput(t, node, lab.Daemon, "2.3.7")
		for pod := range strings.FieldsSeq(f.Kubectl("get", "pods", "-l", "app=app", "--field-selector", "spec.nodeName="+node.Name, "-o",
			"name").Out(t)) {
			if strings.Contains(first, pod) {
				t.Errorf("%s switched under %s", node.Name, pod)
			}
		}
	}
	if version := f.Nodes[0].Sh(lab.Daemon).Out(t); version != "1.7.24" || pods() != held {
		t.Errorf("the blocked node runs %s, and its pod is %s, not %s", version, pods(), held)
	}
	f.Kubectl("delete", "poddisruptionbudget", "strict").Out(t)
	lab.Contains(t, f.Wait().Out(t), "web: patched")
	if pods() == held {
		t.Errorf("%s was not evicted", held)
	}
	f.endsOn(t, "2.3.7")
	f.SetRules(t, `{"drainTimeout": null}`)
	f.Kubectl("delete", "deployment", "held").Out(t)
}

func (f fleet) statefulSet(t *testing.T) {
	// Once its node has lost the label, an evicted pod has nowhere to go.
	f.Kubectl("label", "node", "web-1", "room=db").Out(t)
	f.ApplyYAML(t, strings.Replace(lab.Workload("StatefulSet", "db", ""), api.PoolLabel+": web", "room: db", 1)).Out(t)
	f.AwaitPods(t, "statefulset/db")
	f.Kubectl("label", "node", "web-1", "room-").Out(t)

	day := time.Now().UTC().AddDate(0, 0, 3).Format("Mon")
	f.SetRules(t, `{"drain": "Always", "windows": [{"days": ["`+day+`"], "start": "00:00", "duration": "1h"}]}`)
	f.Began()
	pin := f.Mirror.Offer(t, lab.NewerRunc)
	f.Rollout("start", pin...).Out(t)
	f.AwaitCondition(t, api.ConditionProgressing, "Waiting")
	if began := f.Began(); began != nil {
		t.Errorf("%v began outside the window", began)
	}

	f.Rollout("start", append(pin, "--now")...).Out(t)
	lab.Await(t, f.Cluster, "web-1", "to wait for the StatefulSet", func(n *api.KilnNode) bool {
		db := api.Workload{Kind: "StatefulSet", Namespace: "default", Name: "db", Ready: 1}
		return n.Spec.Update != nil && n.Spec.Update.Step == "Settling" && slices.Contains(n.Spec.Update.Workloads, db)
	})
	f.AwaitPods(t, "deployment/app")
	time.Sleep(8 * time.Second) // over the soak, and several looks at the pods
	if began := f.Began(); !slices.Equal(began, []string{"web-1"}) {
		t.Errorf("%v began while the StatefulSet was down", began)
	}
	f.Kubectl("label", "node", "web-1", "room=db").Out(t)
	f.Wait().Out(t)

	f.Kubectl("delete", "statefulset", "db").Out(t)
	f.SetRules(t, `{"drain": null, "windows": null}`)
	f.Undo(t)
}

func (f fleet) agentsKilled(t *testing.T) {
	var stops []func() []string
	for _, node := range f.Nodes {
		stops = append(stops, node.KillAgentAtEachStep(t))
		defer stops[len(stops)-1]()
	}
	f.Start(t, lab.Patched)
	f.Wait().Out(t)
	f.endsOn(t, "2.3.7")
	f.AwaitPods(t, "daemonset/echo")
	f.SurvivesBadSet(t, lab.BadContainerd(t, "exit 1"), "starting containerd.service")
	var steps []string
	for _, stop := range stops {
		steps = append(steps, stop()...)
	}
	lab.Contains(t, strings.Join(steps, " "), "Staging", "Staged", "Clearing", "Switching", "Probing", "Done", "RollingBack", "RolledBack")
}

func (f fleet) powerCut(t *testing.T) {
	node := f.Nodes[0]
	// The next containerd does not come up until the machine has gone down.
	node.Sh(`dir=/run/systemd/system/containerd.service.d; mkdir -p $dir; printf '[Service]\nExecStartPre=sleep 80' >$dir/lab.conf`).Out(t)
	f.Kubectl("label", "node", "web-2", "web-3", "nodekiln.dev/skip-rollout=true").Out(t)
	f.Start(t, lab.Unpatched)
	lab.Eventually(t, "the switch", func() error { return node.Sh("pgrep -xf 'sleep 80'").Err() })
	node.PowerCycle(t)
	lab.Contains(t, f.Wait().Out(t), "web: Complete: 1 of 3", "2 Skipped", "not known to run the pins: web-2, web-3")
	if got := f.Each(t, lab.Daemon); got != "2.3.6\n2.3.7\n2.3.7" {
		t.Errorf("the nodes run\n%s", got)
	}
	lab.AwaitUp(t, node)
}

func (f fleet) poolDeleted(t *testing.T) {
	f.hold(t, "web-1")
	f.Kubectl("cordon", "web-3").Out(t)
	f.SetRules(t, `{"drain": "Always"}`)
	f.Start(t, lab.NewerRunc)
	awaitCordons := func(want string) {
		lab.Eventually(t, "cordons on "+want, func() error {
			if got := f.cordoned(t); got != want {
				return errors.New(got)
			}
			return nil
		})
	}
	awaitCordons("web-1 web-3")
	f.Kubectl("delete", "kilnpool", "web").Out(t)
	awaitCordons("web-3")
	lab.Await(t, f.Cluster, "web-1", "to be released", func(n *api.KilnNode) bool { return n.Spec.Update == nil && n.Spec.Order == nil })
}
