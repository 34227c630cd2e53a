//go:build lab

package rollout

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// slowContainerd has each start of a node's containerd take that much longer, as on a machine that is larger or busier.
func slowContainerd(t *testing.T, node lab.Node, seconds int) {
	t.Helper()
	node.Sh(fmt.Sprintf(`dir=/run/systemd/system/containerd.service.d; mkdir -p $dir
		printf '[Service]\nExecStartPre=/bin/sleep %d\n' >$dir/lab.conf; systemctl daemon-reload`, seconds)).Out(t)
}

func TestPatchUnderBusyPods(t *testing.T) {
	c := lab.NewCluster(t)
	c.InstallController(t) // with no node to run on
	c.RunController(t)
	f := fleet{lab.NewFleet(t, c, lab.Unpatched)}
	_ = t.Run("no Job fails, no line is lost, and no pod restarts", f.busy) &&
		t.Run("pods thaw though the agent is killed, and a static pod is never frozen", f.thaws)
}

func (f fleet) busy(t *testing.T) {
	for _, node := range f.Nodes {
		slowContainerd(t, node, 3)
	}
	f.KeepBusy(t)
	began := time.Now()
	f.Start(t, lab.Patched)
	waited := f.Wait()
	ended := time.Now()

	var pods corev1.PodList
	lab.Must(t, f.List(t.Context(), &pods))
	during, lines := map[string]int{}, 0
	for _, pod := range pods.Items {
		if pod.Labels["busy"] == "" || pod.Status.Phase == corev1.PodPending {
			continue
		}
		status := pod.Status.ContainerStatuses[0]
		if pod.Status.Phase == corev1.PodFailed || status.RestartCount > 0 {
			t.Errorf("%s is %s, with %+v", pod.Name, pod.Status.Phase, status)
		}
		if end := status.State.Terminated; end != nil && end.FinishedAt.After(began) && end.FinishedAt.Time.Before(ended) {
			during[pod.Spec.NodeName]++
		}
		lines += f.checkLog(t, pod)
	}
	for _, node := range f.Nodes {
		if during[node.Name] < 2*lab.JobsPerNode {
			t.Errorf("only %d pods ended on %s during the rollout, so it shows little", during[node.Name], node.Name)
		}
	}
	t.Logf("in %s, pods ended on %v; %d lines were checked", ended.Sub(began).Round(time.Second), during, lines)
	waited.Out(t)
	if f.Each(t, lab.Daemon) != "2.3.7\n2.3.7\n2.3.7" {
		t.Errorf("the nodes run\n%s", f.Each(t, lab.Daemon))
	}
	f.Kubectl("delete", "jobs,deployments", "--all", "--cascade=foreground").Out(t)
}

// checkLog returns how many lines a pod has printed, once it has seen that none is missing.
func (f fleet) checkLog(t *testing.T, pod corev1.Pod) (lines int) {
	t.Helper()
	node := f.Nodes[slices.IndexFunc(f.Nodes, func(n *lab.Container) bool { return n.Name == pod.Spec.NodeName })]
	var last string
	for line := range strings.Lines(lab.ReadFile(t,
		node.Path(filepath.Join("/var/log/pods", "default_"+pod.Name+"_"+string(pod.UID), "workload/0.log")))) {
		lines++
		_, last, _ = strings.Cut(strings.TrimSpace(line), " stdout F ")
		if last != strconv.Itoa(lines) && last != "end" {
			t.Errorf("line %d of %s is %q", lines, pod.Name, line)
			break
		}
	}
	if pod.Status.ContainerStatuses[0].State.Terminated != nil && last != "end" {
		t.Errorf("the log of %s ends with %q", pod.Name, last)
	}
	return lines
}

// frozenPods prints the cgroups of pods that are frozen, with either version of cgroups.
const frozenPods = `grep -rlE --include freezer.state --include cgroup.freeze '^(1|FROZEN)$' /sys/fs/cgroup 2>/dev/null |
		grep -v cri-containerd || true`

func (f fleet) thaws(t *testing.T) {
	node := f.Nodes[0]
	lab.WriteFile(t, node.Path("/etc/kubernetes/manifests/static.yaml"),
		"---\n{apiVersion: v1, kind: Pod, metadata: {name: static}, "+lab.PodOn(node.Name, "Always", "echo")+"}")
	lab.Await(t, f.Cluster, "static-"+node.Name, "to run", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
	uid := f.Kubectl("get", "pods", "-l", "app=echo", "--field-selector", "spec.nodeName="+node.Name, "-o",
		"jsonpath={.items[0].metadata.uid}").Out(t)
	slowContainerd(t, node, 30)
	node.Sh(`dir=/run/systemd/system/nodekiln-agent.service.d; mkdir -p $dir; printf '[Service]\nRestart=no\n' >$dir/lab.conf
		systemctl daemon-reload`).Out(t)
	f.Start(t, lab.Unpatched)

	lab.AwaitOutput(t, node, "pgrep -axf '/bin/sleep 30'", "sleep 30")
	if frozen := node.Sh(frozenPods).Out(t); !node.KillAgent() || strings.Contains(frozen, "\n") ||
		!strings.Contains(frozen, strings.ReplaceAll(uid, "-", "_")) {
		t.Fatalf("want the pod %s frozen, and an agent to kill; frozen are:\n%s", uid, frozen)
	}
	lab.Eventually(t, "the thaw", func() error {
		if frozen := node.Sh(frozenPods).Out(t); frozen != "" {
			return errors.New(frozen)
		}
		return nil
	})
	// Neither a new containerd nor a new agent has done that.
	node.Sh("pgrep -xf '/bin/sleep 30'; ! systemctl is-active nodekiln-agent").Out(t)
	t.Log(node.Sh("journalctl -o short-precise -n 3 -u nodekiln-freeze").Out(t))
	lab.AwaitOutput(t, node, "ps -o state= $(systemctl show --value -p MainPID kubelet)", "S")
	slowContainerd(t, node, 0)
	node.Sh("systemctl start nodekiln-agent").Out(t)
	f.Wait().Out(t)
}
