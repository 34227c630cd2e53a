package containerd_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/setup"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

func connect(t *testing.T, n *fakenode.Node) *containerd.Daemon {
	t.Helper()
	daemon, err := containerd.Connect(n.Machine())
	n.Must(err)
	t.Cleanup(func() { daemon.Close() })
	return daemon
}

var layout = setup.Of(fakenode.Image(), api.Cluster{}).Containerd()

// stage adds a set with another containerd.
func stage(n *fakenode.Node, r fakenode.Release) (store.Set, string) {
	set := n.Current()
	set.Components[r.Name] = api.Release{Version: r.Version, SHA256: r.SHA256}
	set, err := render.Managed(set, fakenode.Image(), render.Config{Node: n.Config}, render.Facts{})
	n.Must(err, n.Store().Unpack(r.Name, r.SHA256, bytes.NewReader(r.File)))
	id, err := n.Store().Add(set)
	n.Must(err)
	return set, id
}

func TestARestartIsPutOffWhileAContainerStartsButNotForEver(t *testing.T) {
	n := booted.New(t)
	pod := n.AddPod("app", "stuck")
	pod.Containers[0].State, pod.Containers[0].CreatedAt = cri.ContainerState_CONTAINER_CREATED, n.Clock.Now().Add(time.Hour).UnixNano()
	n.Must(containerd.Restart(t.Context(), booted.Services(n)))
	calls := n.TakeCalls()
	if strings.Count(calls, "hold nodekiln-freeze") != 4 || !strings.HasSuffix(calls, "restart containerd.service") || !pod.Runs() {
		t.Errorf("the pod is %+v, after:\n%s", pod, calls)
	}
}

func TestAStaticPodIsNeverFrozen(t *testing.T) {
	n := booted.New(t)
	n.AddPod("etcd").Sandbox.Annotations = nil
	n.Must(containerd.Restart(t.Context(), booted.Services(n)))
	if calls := n.TakeCalls(); calls != "restart containerd.service" {
		t.Errorf("it did:\n%s", calls)
	}
}

func TestARestartThatWouldDropAPodIsRefused(t *testing.T) {
	n := booted.New(t)
	pod := n.AddPod("app")
	n.Must(containerd.CheckRestart(t.Context(), n.Machine()))
	pod.HasNoProcess = true
	fakenode.Contains(t, fmt.Sprint(containerd.CheckRestart(t.Context(), n.Machine())), "would drop pod")
}

func TestAProbeFindsEachFaultAndLeavesNothingRunning(t *testing.T) {
	for fault, want := range map[fakenode.Fault]string{
		"": "<nil>", fakenode.StartsNoContainer: "create failed", fakenode.RunsNoExec: "exec failed",
	} {
		n := booted.New(t)
		n.WriteProgram(n.Current().Dir(api.Runc)+"/runc", string(fault))
		fakenode.Contains(t, fmt.Sprint(connect(t, n).ProbeExec(t.Context(), "pause")), want)
		if slices.ContainsFunc(n.Pods, (*fakenode.Pod).Runs) {
			t.Errorf("with the fault %q, the probe still runs", fault)
		}
	}
}

func TestARehearsalBlamesOnlyTheNewContainerd(t *testing.T) {
	n := booted.New(t)
	bad, _ := stage(n, fakenode.NewRelease(api.Containerd, "2.3.7", fakenode.Exits))
	fakenode.Contains(t, fmt.Sprint(containerd.Rehearse(t.Context(), n.Machine(), bad, layout)), "fails a rehearsal", "it exits")
	n.WriteProgram(n.Current().Dir(api.Containerd)+"/containerd", string(fakenode.Exits))
	n.Must(containerd.Rehearse(t.Context(), n.Machine(), bad, layout))
}

func TestOnlyPodsFromBeforeAPatchAreOnAnOldShim(t *testing.T) {
	n := booted.New(t)
	before, old := n.AddPod("before"), n.Current().Dir(api.Containerd)
	set, id := stage(n, fakenode.NewRelease(api.Containerd, "2.3.7"))
	n.Must(n.Store().Switch(id), containerd.Run(t.Context(), booted.Services(n), set, layout, n.Config))
	n.AddPod("after")
	pods, err := connect(t, n).OnOtherShims(t.Context(), layout, set.Components[api.Containerd].SHA256)
	used, errUsed := containerd.InUse(n.Machine())
	n.Must(err, errUsed)
	if len(pods) != 1 || pods[0].Sandbox != before.Sandbox.GetId() || pods[0].Version != "2.3.6" ||
		!strings.Contains(fmt.Sprint(used), old) {
		t.Errorf("got %+v, and in use are %q", pods, used)
	}
}

func TestPodsOnTheHostsNetworkAreRemovedLast(t *testing.T) {
	n := booted.New(t)
	n.AddPod("cni").Address = ""
	n.AddPod("app")
	n.Must(connect(t, n).RemoveSandboxes(t.Context(), func(*cri.PodSandbox) bool { return true }))
	fakenode.Contains(t, n.TakeCalls(), "stop container app/main", "remove pod app", "remove pod cni")
}

func TestAnImageThatAPullHasUnpinnedIsPinnedAgainWithNoPull(t *testing.T) {
	n := booted.New(t)
	labels := n.ImageLabels(fakenode.Image().Sandbox())
	clear(labels)
	n.Must(containerd.Preload(t.Context(), n.Machine(), layout, n.Config))
	if calls := n.TakeCalls(); calls != "" || labels["io.cri-containerd.pinned"] != "pinned" {
		t.Errorf("its labels are %v, after %q", labels, calls)
	}
}

func TestUndoLeavesNoConfigAndNoPluginOfOurs(t *testing.T) {
	n := booted.New(t)
	n.WriteProgram("/opt/cni/bin/bridge", "someone else's")
	services := booted.Services(n)
	n.Must(containerd.Undo(services.Machine, services.Journal))
	if n.Has(store.Current+"/"+render.ConfigFile) || n.Has("/opt/cni/bin/loopback") || !n.Has("/opt/cni/bin/bridge") {
		t.Errorf("it did %q", services.Machine.Changes)
	}
}
