//go:build lab

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func nodesThatAreDownFillTheBudget(t *testing.T, s simulated) {
	s.create(t, 10, "maxUnavailable: 2")
	var dead []string
	for i := 4; i <= 10; i++ {
		s.With(s.node(i), func(m *lab.Machine) { m.Deaf = true })
		dead = append(dead, s.node(i))
	}
	s.SetReady(t, corev1.ConditionUnknown, dead...)
	s.rollout("reboot", "--every-node").Out(t)
	time.Sleep(aWhile)
	if s.reboots(10) > 0 {
		t.Fatalf("%d nodes were rebooted", s.reboots(10))
	}
	s.says(t, api.ConditionStalled, "NodesDown", "down-10, down-4, down-5, and 4 more")
	s.start(t, "2.3.7")
	s.says(t, api.ConditionProgressing, "Waves", "3 of 10")

	s.Kubectl(append(append([]string{"label", "node"}, dead...), "nodekiln.dev/skip-rollout=true")...).Out(t)
	s.rests(t, exit.Done)
	if s.reboots(10) != 3 {
		t.Errorf("%d nodes were rebooted", s.reboots(10))
	}
}

func rebootHasACanaryAndASoak(t *testing.T, s simulated) {
	s.create(t, 4, "soak: 10s, maxUnavailable: 4")
	s.rollout("reboot", "--every-node").Out(t)
	lab.Await(t, s.Cluster, s.node(1), "to be back", func(n *api.KilnNode) bool { return n.Spec.Rebooted != "" && n.Spec.Update == nil })
	s.SetReady(t, corev1.ConditionUnknown, s.node(1))
	time.Sleep(10*time.Second + aWhile)
	if s.reboots(4) != 1 {
		t.Fatalf("%d nodes were rebooted", s.reboots(4))
	}
	s.says(t, api.ConditionStalled, "NodeUnhealthy", "dying-1: its kubelet is silent")
}

func controlPlaneGoesOneAtATime(t *testing.T, s simulated) {
	pools := []simulated{s, {s.Simulation, "plane-too"}}
	for _, p := range pools {
		p.create(t, 2, "canary: 0, maxUnavailable: 2", func(_ *api.KilnNode, node *corev1.Node) { node.Labels[api.ControlPlaneLabel] = "" })
		p.stick(1, true)
		p.stick(2, true)
	}
	s.Nodekiln("rollout", "reboot", pools[0].pool, pools[1].pool, "--every-node").Out(t)
	begun := func() int { return pools[0].reboots(2) + pools[1].reboots(2) }
	for want := 1; want <= 4; want++ {
		lab.Eventually(t, "the next reboot", func() error {
			if begun() < want {
				return fmt.Errorf("%d have begun", begun())
			}
			return nil
		})
		time.Sleep(aWhile)
		if begun() != want {
			t.Fatalf("%d reboots have begun, and %d ended", begun(), want-1)
		}
		for _, p := range pools {
			for i := 1; i <= 2; i++ {
				p.With(p.node(i), func(m *lab.Machine) { m.Stuck = m.Reboots == 0 })
			}
		}
	}
	pools[0].rests(t, exit.Done)
	pools[1].rests(t, exit.Done)
}

func finishedRequestsSpareAdoptedNodes(t *testing.T, s simulated) {
	day := time.Now().UTC().AddDate(0, 0, 3).Format("Mon")
	s.create(t, 1, "windows: [{days: ["+day+"], start: '00:00', duration: 1h}]")
	s.start(t, "2.3.7", "--now")
	s.rollout("recycle", "--now").Out(t)
	s.rests(t, exit.Done, "requests: patched")

	s.AddPod(t, s.node(2), "veteran")
	uid := s.Kubectl("get", "pod", "veteran", "-o", "jsonpath={.metadata.uid}").Out(t)
	s.Add(t, s.pool, s.node(2), func(record *api.KilnNode, _ *corev1.Node) {
		record.Spec.Adopted, record.Status.OldShims = true, &api.OldShims{Count: 1, Pods: []string{uid}}
	})
	time.Sleep(aWhile)
	s.run(t, "2.3.7 2.3.6")
	s.setRules(t, `{"windows": null}`)
	s.rests(t, exit.Done, "not patched: pods still run on an old shim")
	if s.ending("veteran") {
		t.Error("its pod was evicted")
	}
}

func vanishedNodesHalt(t *testing.T, s simulated) {
	s.create(t, 6, "soak: 1h")
	s.start(t, "2.3.7")
	s.says(t, api.ConditionProgressing, "Soaking", "")
	s.stick(3, true)
	s.Nodekiln("release", s.node(1)).Out(t)
	lab.Await(t, s.Cluster, s.node(2), "to be a canary", func(n *api.KilnNode) bool { return n.Spec.Canary })
	s.setRules(t, `{"soak": "1s"}`)
	s.awaitSwitching(t, 3)
	s.Kubectl("delete", "node/"+s.node(3), "kilnnode/"+s.node(3)).Out(t)
	s.rests(t, exit.Halted, "in the middle of a change: vanishing-1, vanishing-3")
	s.run(t, "2.3.7 2.3.6 2.3.6 2.3.6")

	s.setRules(t, `{"soak": "1h", "maxUnavailable": 3}`)
	s.rollout("retry").Out(t)
	s.says(t, api.ConditionProgressing, "Soaking", "")
	s.run(t, "2.3.7 2.3.7 2.3.6 2.3.6")
}

func oldPinDowngradesNothing(t *testing.T, s simulated) {
	s.create(t, 1, "")
	s.start(t, "2.3.7")
	s.rests(t, exit.Done)
	s.Add(t, s.pool, s.node(2), func(record *api.KilnNode, node *corev1.Node) {
		report := &record.Status
		report.Baked[api.Containerd] = lab.Release("2.3.9")
		report.Installed, report.Running = report.Baked, report.Baked
		node.Spec.Taints = []corev1.Taint{{Key: api.StartingTaint, Effect: corev1.TaintEffectNoSchedule}}
	})
	lab.Await(t, s.Cluster, s.node(2), "to lose its taint", func(n *corev1.Node) bool { return !lab.HasTaint(n, api.StartingTaint) })
	s.run(t, "2.3.7 2.3.9")
	s.rests(t, exit.Done, "it keeps its image's containerd 2.3.9 over the pin's 2.3.7")

	s.start(t, "2.3.9")
	s.rests(t, exit.Done)
	s.rollout("undo").Out(t)
	s.rests(t, exit.Done)
	s.run(t, "2.3.7 2.3.7")

	s.rollout("resume").Out(t)
	lab.Contains(t, s.rollout("start", pinOf(api.Runc, "1.3.9")...).Stderr, "2 nodes are not downgraded")
	s.rests(t, exit.Found, "Unverified", "keeps its image's runc 1.4.0")
	s.setRules(t, `{"allowDowngrade": true}`)
	s.rests(t, exit.Done, "newer: patched")
}

func undoShowsItsPlan(t *testing.T, s simulated) {
	s.create(t, 2, "")
	s.start(t, "2.4.0")
	s.rests(t, exit.Done)
	const plan = "undo: containerd 2.4.0 to no pin; 2 nodes to update, 2 with a drain; it has been complete for"
	bySelector := []string{"rollout", "undo", "--selector", "case=undo"}
	unasked := s.Nodekiln(bySelector...)
	lab.Contains(t, unasked.Stderr, plan, "pass --yes")
	if unasked.Code != exit.BadInput {
		t.Errorf("with no terminal it gave %+v", unasked)
	}
	lab.Contains(t, s.rollout("undo", "--dry-run").Out(t), "nothing was changed", plan)
	s.rests(t, exit.Done)
	s.run(t, "2.4.0 2.4.0")
	s.Nodekiln(append(bySelector, "--yes")...).Out(t)
	s.rests(t, exit.Done)
	s.run(t, "2.3.6 2.3.6")
}

func oneOfTwoStartsIsRefused(t *testing.T, s simulated) {
	s.create(t, 1, "")
	// The second start runs while the first downloads its file.
	second := make(chan lab.Result, 1)
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		second <- s.rollout("start", pinOf(api.Runc, "1.4.2")...)
		fmt.Fprint(w, "runc")
	}))
	defer origin.Close()
	lab.Refused(t, s.rollout("start", "--runc", "1.4.1", "--url", "runc="+origin.URL+"/runc"), exit.BadInput,
		"someone else has changed pool race")
	(<-second).Out(t)
	if pinned := s.Kubectl("get", "kilnpool", s.pool, "-o", "jsonpath={.spec.components.runc.version}").Out(t); pinned != "1.4.2" {
		t.Errorf("the pool pins %s", pinned)
	}
}

func manualPromotionWaits(t *testing.T, s simulated) {
	s.create(t, 3, "promote: Manual")
	lab.Refused(t, s.rollout("promote"), exit.BadInput, "nothing is on trial")
	s.start(t, "2.3.7")
	s.rests(t, exit.Paused, "manual: AwaitingPromotion")
	time.Sleep(aWhile)
	s.run(t, "2.3.7 2.3.6 2.3.6")
	s.rollout("promote").Out(t)
	s.rests(t, exit.Done, "manual: patched")
}

func rebootWithNoDrainIsConfirmed(t *testing.T, s simulated) {
	s.create(t, 1, "drain: Never")
	lab.Refused(t, s.rollout("reboot", "--every-node"), exit.BadInput, "ends the pods where they run", "--yes")
	s.Kubectl("annotate", "--overwrite", "kilnpool", s.pool, "nodekiln.dev/reboot=all").Out(t)
	s.rests(t, exit.Halted, "Refused")
	if s.reboots(1) != 0 {
		t.Fatal("it was rebooted")
	}
	s.rollout("reboot", "--every-node", "--yes").Out(t)
	s.rests(t, exit.Done)
	if s.reboots(1) != 1 {
		t.Errorf("it was rebooted %d times", s.reboots(1))
	}
}
