//go:build lab

package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func ownedBy(apiVersion, kind, name string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.RestartPolicy = corev1.RestartPolicyAlways
		pod.OwnerReferences = []metav1.OwnerReference{
			{APIVersion: apiVersion, Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)},
		}
	}
}

func annotated(key, value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value) }
}

func withEmptyDir(medium corev1.StorageMedium) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{
			{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: medium}}},
		}
	}
}

func unreadyPodHoldsItsSlot(t *testing.T, s simulated) {
	s.create(t, 3, "")
	for _, name := range []string{"harmed", "broken", "completed", "deleted"} {
		s.AddPod(t, s.node(2), name)
	}
	s.SetPodReady(t, "broken", corev1.ConditionFalse)
	s.stick(2, true)
	s.start(t, "2.3.7")
	s.awaitSwitching(t, 2)
	s.SetPodReady(t, "harmed", corev1.ConditionFalse)
	s.SetPodReady(t, "completed", corev1.ConditionFalse)
	s.Kubectl("patch", "pod", "completed", "--subresource", "status", "-p", `{"status": {"phase": "Succeeded"}}`).Out(t)
	s.Kubectl("delete", "pod", "deleted").Out(t)
	s.stick(2, false)
	time.Sleep(2 * aWhile)
	s.run(t, "2.3.7 2.3.7 2.3.6")
	s.SetPodReady(t, "harmed", corev1.ConditionTrue)
	s.rests(t, exit.Done)
}

func crashingCanaryFails(t *testing.T, s simulated) {
	s.create(t, 2, "soak: 15s")
	s.start(t, "2.3.7")
	s.says(t, api.ConditionProgressing, "Soaking", "")
	for range 3 {
		time.Sleep(5 * time.Second)
		s.Report(t, s.node(1), func(report *api.KilnNodeStatus) { report.Restarts++ })
	}
	s.rests(t, exit.Halted, "the canary crashing-1 has failed")
	s.run(t, "2.3.7 2.3.6")
}

func operatorsWorkloadMustReturn(t *testing.T, s simulated) {
	s.create(t, 2, "canary: 0")
	database := ownedBy("db.example/v1", "Database", "orders")
	s.AddPod(t, s.node(1), "orders-1", database)
	s.AddPod(t, "elsewhere", "orders-2", database)
	s.start(t, "2.4.0")
	s.awaitEviction(t, "orders-1")
	time.Sleep(2 * aWhile)
	s.run(t, "2.4.0 2.3.6")
	s.AddPod(t, "elsewhere", "orders-3", database)
	s.rests(t, exit.Done)
}

func localDataBlocksADrain(t *testing.T, s simulated) {
	const safe = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	s.create(t, 3, "canary: 0")
	s.AddPod(t, s.node(1), "on-disk", withEmptyDir(""))
	s.AddPod(t, s.node(2), "in-memory", withEmptyDir(corev1.StorageMediumMemory))
	s.AddPod(t, s.node(2), "marked-safe", withEmptyDir(""), annotated(safe, "true"))
	s.AddPod(t, s.node(2), "of-the-node", withEmptyDir(""), ownedBy("apps/v1", "DaemonSet", "logs"))
	s.AddPod(t, s.node(3), "marked-unsafe", annotated(safe, "false"))
	s.AddPod(t, s.node(3), "training", annotated("karpenter.sh/do-not-disrupt", "true"))
	for _, flags := range [][]string{pinOf(api.Containerd, "2.4.0"), {"--every-node"}} {
		plan := s.rollout("plan", flags...).Out(t)
		lab.Contains(t, plan, "data-1: pod default/on-disk would lose the data in its emptyDir scratch; set rollout.emptyDir to Delete",
			"data-3: pod default/marked-unsafe is annotated", "data-3: pod default/training is annotated")
		if strings.Contains(plan, "data-2: pod") {
			t.Errorf("the plan is:\n%s", plan)
		}
	}
	s.start(t, "2.4.0")
	s.says(t, api.ConditionStalled, "DrainBlocked", "data-3: pod default/marked-unsafe")
	s.run(t, "2.3.6 2.4.0 2.3.6")
	if s.ending("on-disk") {
		t.Fatal("the data is lost")
	}
	s.setRules(t, `{"emptyDir": "Delete"}`)
	s.rollout("retry").Out(t)
	s.says(t, api.ConditionProgressing, "Waves", "2 of 3")
	if !s.ending("on-disk") || s.ending("marked-unsafe") || s.ending("training") {
		t.Errorf("the pods are:\n%s", s.Kubectl("get", "pods").Stdout)
	}
}

// The test plays Longhorn, which drops the budget of its own pod once the volumes' users have left.
func heldPodDoesNotStopTheOthers(t *testing.T, s simulated) {
	s.create(t, 1, "canary: 0")
	s.AddPod(t, s.node(1), "instance-manager")
	s.AddPod(t, s.node(1), "volume-user")
	s.Kubectl("create", "pdb", "instance-manager", "--selector", "app=instance-manager", "--min-available", "1").Out(t)
	s.Kubectl("patch", "pdb", "instance-manager", "--subresource", "status", "-p", `{"status": {"observedGeneration": 1}}`).Out(t)
	s.start(t, "2.4.0")
	s.awaitEviction(t, "volume-user")
	if s.ending("instance-manager") {
		t.Error("the budget held nothing")
	}
	s.Kubectl("delete", "pdb", "instance-manager").Out(t)
	s.rests(t, exit.Done)
}

func slowPodIsWaitedFor(t *testing.T, s simulated) {
	s.create(t, 1, "canary: 0, drainTimeout: 10s")
	s.AddPod(t, s.node(1), "slow", func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(25)) })
	s.start(t, "2.4.0")
	waited := s.rollout("status", "--wait", "--timeout", "2m")
	waited.Out(t)
	if strings.Contains(waited.Stderr, "Blocked") {
		t.Errorf("the drain was given up:\n%s", waited.Stderr)
	}
}

func recycleReplacesNodeServicesLast(t *testing.T, s simulated) {
	s.create(t, 1, "")
	s.ApplyYAML(t, lab.Workload("DaemonSet", "network", "")).Out(t)
	s.Kubectl("patch", "daemonset", "network", "--subresource", "status", "-p",
		`{"status": {"desiredNumberScheduled": 1, "numberReady": 1}}`).Out(t)
	slow := func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(6)) }
	network := ownedBy("apps/v1", "DaemonSet", "network")
	s.AddPod(t, s.node(1), "on-a-new-shim", slow)
	s.AddPod(t, s.node(1), "exporter", slow, ownedBy("apps/v1", "DaemonSet", "exporter"))
	s.AddPod(t, s.node(1), "network-old", network, func(pod *corev1.Pod) { pod.Spec.HostNetwork = true })
	uids := strings.Fields(s.Kubectl("get", "pods", "exporter", "network-old", "-o", "jsonpath={.items[*].metadata.uid}").Out(t))
	s.Report(t, s.node(1), func(report *api.KilnNodeStatus) { report.OldShims = &api.OldShims{Count: 2, Pods: uids} })
	lab.Contains(t, squeeze(s.rollout("plan", "--recycle").Out(t)), "recycle, evicts 3")
	cordoned := func() bool {
		return s.Kubectl("get", "node", s.node(1), "-o", "jsonpath={.spec.unschedulable}").Out(t) == "true"
	}

	s.rollout("recycle").Out(t)
	order := []string{"on-a-new-shim", "exporter", "network-old"}
	for i, pod := range order {
		s.awaitEviction(t, pod)
		if !cordoned() || i+1 < len(order) && s.ending(order[i+1]) {
			t.Fatalf("%s goes from a node that is not cordoned, or not alone", pod)
		}
	}
	s.Report(t, s.node(1), func(report *api.KilnNodeStatus) { report.OldShims = nil })
	time.Sleep(aWhile)
	if !cordoned() {
		t.Error("it takes pods while it has no network")
	}
	s.AddPod(t, s.node(1), "network-new", network)
	s.rests(t, exit.Done, "recycle: patched")
}

func administratorKeepsTheCordon(t *testing.T, s simulated) {
	s.create(t, 2, "")
	s.stick(1, true)
	s.start(t, "2.4.0")
	s.awaitSwitching(t, 1)
	s.Kubectl("annotate", "node", s.node(1), cluster.KeepCordonKey+"=true").Out(t)
	s.stick(1, false)
	s.rests(t, exit.Done)
	got := s.Kubectl("get", "nodes", s.node(1), s.node(2), "-o",
		`jsonpath={range .items[*]}{.spec.unschedulable}{.metadata.annotations};{end}`).Out(t)
	if got != "true;;" {
		t.Errorf("the Nodes have %s", got)
	}
	events := s.Kubectl("get", "events", "--field-selector", "reason=Cordoned,involvedObject.name="+s.node(1)).Out(t)
	lab.Contains(t, events, cluster.KeepCordonKey+"=true")
}
