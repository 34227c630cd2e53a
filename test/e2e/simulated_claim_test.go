//go:build lab

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func claimsCountEveryNode(t *testing.T, s simulated) {
	s.create(t, 5, "maxUnavailable: 5")
	s.Kubectl("delete", "node", s.node(1)).Out(t)
	s.Kubectl("delete", "kilnnode", s.node(2)).Out(t)
	s.start(t, "2.3.7", pinOf(api.CNI, "1.9.2")...)
	s.rests(t, exit.Found, "Complete: 3 of 5")
	s.Report(t, s.node(3), func(report *api.KilnNodeStatus) { report.ForeignPlugins = []string{"portmap"} })
	s.Kubectl("patch", "node", s.node(4), "--subresource", "status", "-p", `{"status": {"nodeInfo": {"bootID": "reinstalled"}}}`).Out(t)

	s.says(t, api.ConditionPatched, "NodesBehind", "claims-3, claims-4, claims-1, and 1 more")
	s.rests(t, exit.Found, "Complete: 1 of 5", "may register again", "no KilnNode", "replaced the CNI plugins portmap", "different boots")
	below := func(floor string) lab.Result { return s.Nodekiln("fleet", "--pool", s.pool, "--below", floor) }
	lab.Refused(t, below("cni=1.9.2"), exit.Found, "cni=1.9.2: 4")
	lab.Contains(t, below("containerd=2.3.7").Stdout, "claims-1", "claims-2", "claims-4", "3 of 5 nodes are below")

	patched := make(chan lab.Result)
	go func() { patched <- s.rollout("status", "--for", "patched", "--timeout", "2m") }()
	s.Kubectl("delete", "node", s.node(2)).Out(t)
	s.Report(t, s.node(3), func(report *api.KilnNodeStatus) { report.ForeignPlugins = nil })
	s.Report(t, s.node(4), func(report *api.KilnNodeStatus) { report.BootID = "reinstalled" })
	s.says(t, api.ConditionPatched, "NodesBehind", "pins: claims-1")
	almost := time.Now().Add(5*time.Second - time.Hour).UTC().Format(time.RFC3339)
	s.Kubectl("patch", "kilnnode", s.node(1), "--type", "merge", "-p", `{"spec": {"absentSince": "`+almost+`"}}`).Out(t)
	lab.Contains(t, (<-patched).Out(t), "claims: patched")
	below("containerd=2.3.7").Out(t)
	lab.Contains(t, squeeze(s.Nodekiln("fleet", "--pool", s.pool).Out(t)), "claims-1 Absent",
		"3 nodes, 3 Ready; 3 Current; 1 more have been Absent")
}

func emptyPoolSaysSo(t *testing.T, s simulated) {
	s.create(t, 0, "soak: 1h")
	s.start(t, "2.3.7", "--sha256", "containerd/arm64="+lab.Release("arm").SHA256)
	s.rests(t, exit.Done, "empty: Complete: the pool has no nodes", "empty: empty")

	s.Add(t, s.pool, s.node(1))
	pins := fmt.Sprintf("components: {containerd: {version: 2.4.0, sha256: {amd64: %s}}}", lab.Release("2.4.0").SHA256)
	file := lab.WriteFile(t, lab.Dir(t, "pool")+"/pool.yaml", s.manifest(pins))
	lab.Contains(t, squeeze(s.Nodekiln("rollout", "plan", "-f", file).Out(t)), "to 2.4.0 drain", "1 of 1 nodes to update, 1 with a drain")
	s.says(t, api.ConditionProgressing, "Soaking", "")
	s.run(t, "2.3.7")
}

func deadAgentStalls(t *testing.T, s simulated) {
	s.create(t, 2, "")
	s.With(s.node(1), func(m *lab.Machine) { m.Deaf = true })
	s.start(t, "2.3.7")
	s.says(t, api.ConditionProgressing, "Waves", "1 of 2")
	almost := time.Now().Add(5*time.Second - 2*time.Minute).UTC().Format(time.RFC3339)
	s.Kubectl("patch", "kilnnode", s.node(1), "--type", "merge", "-p", `{"spec": {"order": {"given": "`+almost+`"}}}`).Out(t)
	s.says(t, api.ConditionStalled, "AgentSilent", "deaf-1: its agent has not answered")

	versions := func() string {
		return s.Kubectl("get", "kilnpool/deaf", "kilnnode/deaf-1", "kilnnode/deaf-2", "-o",
			"jsonpath={.items[*].metadata.resourceVersion}").Out(t)
	}
	before := versions()
	time.Sleep(aWhile)
	if versions() != before {
		t.Error("the controller writes while nothing happens")
	}
}

func waitOutlastsASwitch(t *testing.T, s simulated) {
	s.create(t, 2, "")
	s.stick(1, true)
	s.start(t, "2.3.7")
	s.awaitSwitching(t, 1)
	s.rollout("pause").Out(t)
	time.AfterFunc(aWhile, func() { s.stick(1, false) })
	s.rests(t, exit.Paused, "wait: Paused")
	s.run(t, "2.3.7 2.3.6")
}
