//go:build lab

package rollout

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestRolloutOnABadDay(t *testing.T) {
	c := lab.NewCluster(t)
	c.AddControlPlaneNode(t, "cp")
	c.InstallController(t)
	f := fleet{lab.NewFleet(t, c, lab.Unpatched)}

	_ = t.Run("a missing signature, a foreign one, a wrong digest and a wrong version fail at once", f.distrusts) &&
		t.Run("a full disk is waited out", f.fullDisk) &&
		t.Run("a vanished mirror fails in time, and waits for retry", f.vanishedMirror) &&
		t.Run("a containerd that hangs", func(t *testing.T) {
			f.SurvivesBadSet(t, lab.BadContainerd(t, "exec sleep infinity"), "starting containerd.service")
		}) &&
		t.Run("a runc that starts no container with limits", func(t *testing.T) {
			f.SurvivesBadSet(t, lab.BadRunc(t), "starting a container")
		}) &&
		t.Run("only what nothing uses is pruned", f.pruned) &&
		t.Run("the kubelet and the plugins change under pods", f.kubeletAndPlugins) &&
		t.Run("a reboot keeps the set", f.rebooted) &&
		t.Run("a new node reaches the approved set before any pod", f.latecomer)
}

func (f fleet) distrusts(t *testing.T) {
	defer f.Untouched(t)()
	pin, other := f.Mirror.Offer(t, lab.Patched), lab.NewMirror(t).Offer(t, lab.Patched)
	f.Rollout("start", pin[:4]...).Out(t)
	f.Halts(t, "containerd has no signature")
	f.Rollout("start", other...).Out(t)
	f.Halts(t, "is not signed by any of the image's trustedKeys")

	// The signature and the digest are those of one file, and the server sends another.
	wrong := f.Mirror.Offer(t, lab.Containerd17)
	f.Rollout("start", slices.Concat(pin[:2], wrong[2:4], pin[4:], []string{"--sha256", "containerd=" + lab.Patched.Digest(t)})...).Out(t)
	f.Halts(t, lab.Containerd17.Digest(t), "distrust that server")
	// The first node's failure halts the pool, while the others may still be downloading.
	for _, node := range f.Nodes {
		lab.Eventually(t, node.Name+" to keep nothing of that file", func() error {
			return node.Sh("cd /opt/nodekiln/components/containerd; ls -A; [ $(ls -A | wc -l) = 1 ]").Err()
		})
	}

	f.Start(t, lab.Part{Name: api.Runc, Version: "1.4.1", File: lab.NewerRunc.File}, lab.Unpatched)
	f.Halts(t, `runc says it is "1.1.15", but the pool pins it as 1.4.1`)
	f.Undo(t)
}

func (f fleet) fullDisk(t *testing.T) {
	// The store's runc folder and the journal's move to file systems with no room.
	f.Each(t, `for dir in /opt/nodekiln/components/runc /var/lib/nodekiln; do
		full=$(mktemp -d); mount -t tmpfs -o size=64m,mode=755 full $full; cp -a $dir/. $full
		! cat /dev/zero >$full/.filler 2>/dev/null; mount --bind $full $dir; done`)
	check := f.Untouched(t)
	f.Start(t, lab.NewerRunc.Altered(t, `echo >>"$0"`))
	for _, node := range f.Nodes {
		lab.Await(t, f.Cluster, node.Name, "to say that its disk is full", func(n *api.KilnNode) bool {
			return n.Status.Progress != nil && n.Status.Progress.Phase == "Retrying" &&
				strings.Contains(n.Status.Progress.Message, "no space left")
		})
	}
	lab.Contains(t, f.AwaitCondition(t, api.ConditionStalled, "Retrying"), "no space left")
	check()
	f.Each(t, `for dir in /opt/nodekiln/components/runc /var/lib/nodekiln; do umount --lazy $dir; done`)
	f.Wait().Out(t)
}

func (f fleet) vanishedMirror(t *testing.T) {
	check := f.Untouched(t)
	f.SetRules(t, `{"retryFor": "8s"}`)
	pin := f.Mirror.Offer(t, lab.Patched)
	lab.Must(t, os.Remove(filepath.Join(f.Mirror.Dir, lab.Patched.Digest(t))))
	f.Rollout("start", append(pin, "--sha256", "containerd="+lab.Patched.Digest(t))...).Out(t)
	lab.Contains(t, f.AwaitCondition(t, api.ConditionStalled, "Retrying"), "404")
	f.Halts(t, "gave up after 8s")
	f.Mirror.Offer(t, lab.Patched)
	f.SetRules(t, `{"retryFor": null}`)
	f.Halts(t, "gave up after 8s")
	check()
	f.Rollout("retry").Out(t)
	f.Wait().Out(t)
}

func (f fleet) pruned(t *testing.T) {
	node := f.Nodes[0]
	has := func(p lab.Part) bool {
		_, err := os.Stat(node.Path("/opt/nodekiln/components/containerd/" + p.Digest(t)))
		return err == nil
	}
	// One pod starts under 2.3.7, which no link leads to after two more patches.
	f.RunPod(t, "veteran", node.Name, func(pod *corev1.PodSpec) { pod.Containers[0].Args = []string{"echo"} })
	var patches []lab.Part
	for _, mark := range []string{"1", "2", "3"} {
		patches = append(patches, lab.Patched.Altered(t, `printf `+mark+` | gzip >>"$0"`))
		f.Start(t, patches[len(patches)-1])
		f.Wait().Out(t)
	}
	gone := func(p lab.Part) {
		lab.Eventually(t, "the store to be pruned", func() error {
			if has(p) {
				return errors.New(node.Sh("ls -l /opt/nodekiln /opt/nodekiln/components/containerd").Stdout)
			}
			return nil
		})
	}
	gone(patches[0])
	if !has(lab.Patched) || !has(patches[1]) {
		t.Fatalf("a shim in use, or the way back, was pruned")
	}
	node.Sh("systemctl restart containerd; pkill -n -xf '/workload echo'").Out(t)
	lab.Await(t, f.Cluster, "veteran", "to restart in its old sandbox", func(pod *corev1.Pod) bool {
		return pod.Status.ContainerStatuses[0].RestartCount == 1 && pod.Status.ContainerStatuses[0].Ready
	})
	node.Sh("pgrep -f ^/opt/nodekiln/components/containerd/" + lab.Patched.Digest(t)).Out(t)
	f.Kubectl("delete", "pod", "veteran").Out(t)
	gone(lab.Patched)
}

func (f fleet) kubeletAndPlugins(t *testing.T) {
	const processes = lab.Tasks + " | grep RUNNING; systemctl show -p MainPID containerd"
	before, kubelet := f.Each(t, processes), lab.Kubelet.Altered(t, `echo >>"$0"`)
	f.Start(t, kubelet, lab.Plugins.Altered(t, `mkdir bin; tar -C bin -xzf "$0"; echo >>bin/bridge; tar -C bin -czf "$0" .`))
	f.Wait().Out(t)
	f.Each(t, "readlink /proc/$(systemctl show --value -p MainPID kubelet)/exe | grep "+kubelet.Digest(t))
	f.Each(t, "cmp /opt/cni/bin/bridge /opt/nodekiln/current/cni/bridge; ! cmp /opt/cni/bin/bridge /opt/nodekiln/baked/cni/bridge")
	if after := f.Each(t, processes); after != before {
		t.Errorf("the processes went from\n%s\nto\n%s", before, after)
	}
}

func (f fleet) rebooted(t *testing.T) {
	const state = "readlink /opt/nodekiln/current; " + lab.Daemon
	node := f.Nodes[2]
	before := node.Sh(state).Out(t)
	f.Began()
	node.PowerCycle(t)
	lab.AwaitUp(t, node)
	if after, began := node.Sh(state).Out(t), f.Began(); after != before || !strings.HasSuffix(after, "2.3.7") || began != nil {
		t.Errorf("it went from %s to %s, and %v began", before, after, began)
	}
}

func (f fleet) latecomer(t *testing.T) {
	approved := f.Nodes[0].Sh("readlink /opt/nodekiln/current").Out(t)
	f.SetRules(t, `{"soak": "1h"}`)
	f.Start(t, lab.NewerRunc)
	f.AwaitCondition(t, api.ConditionProgressing, "Soaking")
	lab.Await(t, f.Cluster, f.Began()[0], "to be kept from the autoscaler", func(n *corev1.Node) bool {
		return n.Annotations["cluster-autoscaler.kubernetes.io/scale-down-disabled"] == "true"
	})
	late := f.Boot(t, "web-4")
	lab.Await(t, f.Cluster, late.Name, "to lose its taint", func(n *corev1.Node) bool { return !lab.HasTaint(n, api.StartingTaint) })
	if got := late.Sh("readlink /opt/nodekiln/current").Out(t); got != approved {
		t.Errorf("it starts on %s, not %s", got, approved)
	}
	lab.Eventually(t, "its pod", func() error { return late.Sh("pgrep -xf '/workload echo'").Err() })
	late.Sh("! pgrep -f ^/opt/nodekiln/components/containerd/" + lab.Unpatched.Digest(t)).Out(t)
	lab.Contains(t, strings.Join(strings.Fields(f.Nodekiln("fleet").Out(t)), " "), "web-4 Ready lab 2.3.7 1.1.15", " stale ")
}
