//go:build lab

package upgrade

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// adoptee is a node that kubeadm has joined, with a pod from before.
type adoptee struct {
	*lab.Fleet

	node *lab.Container
	// task is that pod's container, with its PID. files is all that the node's owner wrote.
	task, files string
}

const (
	adopt       = "/root/nodekiln-agent adopt --pool web"
	ownersFiles = "sha256sum /etc/containerd/config.toml /etc/default/kubelet /etc/systemd/system/kubelet.service " +
		"/etc/kubernetes/kubelet.conf " +
		"/var/lib/kubelet/*.yaml /var/lib/kubelet/*.env /var/lib/kubelet/pki/kubelet-client-current.pem /usr/bin/containerd /usr/sbin/runc"
	programs = "readlink /proc/$(systemctl show --value -p MainPID containerd)/exe /proc/$(systemctl show --value -p MainPID kubelet)/exe"
)

func TestAdoptPatchAndReleaseUnderAPod(t *testing.T) {
	c := lab.NewCluster(t)
	c.AddControlPlaneNode(t, "cp")
	c.InstallController(t)
	registry, _ := lab.StartRegistry(t, lab.Gateway, "tool:1")
	a := &adoptee{Fleet: &lab.Fleet{Cluster: c, Mirror: lab.NewMirror(t)}, node: c.JoinByKubeadm(t, "old-1", "http://"+registry)}
	a.SetRules(t, `{"soak": "2s", "drainTimeout": "20s"}`)
	c.Kubectl("label", "node", "old-1", "team=own").Out(t)
	c.Kubectl("taint", "node", "old-1", "own=yes:PreferNoSchedule").Out(t)
	// On cgroup v1, systemd moves a node's first sandbox out of runc's sight. Here that is done on any host.
	c.RunPod(t, "unseen", "old-1")
	a.node.Sh(`for pid in $(ctr -n k8s.io task ls | awk 'NR > 1 { print $2 }'); do
		for group in /sys/fs/cgroup/devices /sys/fs/cgroup/init.scope; do [ ! -d $group ] || echo $pid >$group/cgroup.procs; done
	done`).Out(t)
	c.RunPod(t, "before", "old-1")
	lab.Contains(t, a.node.Sh(adopt).Stderr, "would drop pod default/unseen at its restart")
	c.Kubectl("delete", "pod", "unseen").Out(t)
	a.task, a.files = a.tasks(t), a.node.Sh(ownersFiles).Out(t)

	_ = t.Run("a refusal and a dry run change nothing", a.refuses) &&
		t.Run("a runtime that does not come up is given back", a.backsOut) &&
		t.Run("adoption keeps the pod and the settings", a.adopts) &&
		t.Run("a patch reaches new pods, and the old one counts as unpatched", a.patches) &&
		t.Run("it takes a pool's sysctl, and is refused a kubelet setting by name", a.configures) &&
		t.Run("release gives it back to kubeadm", a.releases) &&
		t.Run("adopted again, it outlasts a reboot and a minor release", a.again)
}

// tasks prints the pod's sandbox and container.
func (a *adoptee) tasks(t *testing.T) string {
	t.Helper()
	text := a.node.Sh(`ctr -n k8s.io task ls |
		grep -F "$(ctr -n k8s.io container ls -q 'labels."io.kubernetes.pod.name"==before')" | grep RUNNING | sort | xargs`).Out(t)
	if strings.Count(text, "RUNNING") != 2 {
		t.Fatalf("the pod runs as %q", text)
	}
	return text
}

func (a *adoptee) undisturbed(t *testing.T) {
	t.Helper()
	node := a.AwaitReady(t, "old-1")
	if task, files := a.tasks(t), a.node.Sh(ownersFiles).Out(t); task != a.task || files != a.files {
		t.Errorf("the pod and the files went from\n%s\n%s\nto\n%s\n%s", a.task, a.files, task, files)
	}
	if node.Labels["team"] != "own" || !lab.HasTaint(node, "own") || node.Status.Capacity.Pods().Value() != 42 {
		t.Errorf("the Node has %v, %v and %v", node.Labels, node.Spec.Taints, node.Status.Capacity)
	}
}

func (a *adoptee) refuses(t *testing.T) {
	const state = `find /etc /opt /usr/local -type f,l -printf '%p %C@\n' | grep -v containerd | sort | sha256sum; apt-mark showhold
		nft list tables; systemctl show -p InvocationID containerd kubelet`
	before := a.node.Sh(state).Out(t)
	lab.Refused(t, a.node.Sh(adopt), 2, "run `nodekiln adopt old-1 --pool web`")
	lab.Contains(t, a.node.Sh(adopt+" --dry-run").Out(t), "nothing was changed", "recorded containerd 1.7.24",
		"apt-mark hold containerd runc", "kubelet.service.d/zz-nodekiln.conf")
	lab.Contains(t, a.Nodekiln("adopt", "node/old-1", "--pool", "web", "--dry-run").Out(t), "gets the taint tier=web:PreferNoSchedule",
		"nodekiln-agent adopt --pool web")
	lab.Refused(t, a.Nodekiln("adopt", "old-1", "absent", "--pool", "web"), 2, "absent: there is no such Node")
	a.ApplyYAML(t, `{apiVersion: nodekiln.dev/v1, kind: KilnPool, metadata: {name: harsh}, spec: {taints: [{key: only,
		effect: NoExecute}]}}`).Out(t)
	lab.Refused(t, a.Nodekiln("adopt", "old-1", "--pool", "harsh"), 2, "would evict its pods")
	lab.Contains(t, a.Kubectl("get", "kilnnodes").Stderr, "No resources")

	a.Nodekiln("adopt", "old-1", "--pool", "web").Out(t)
	r := a.node.Sh(`mkdir -p /etc/systemd/system/containerd.service.d
		printf '[Service]\nKillMode=mixed\n' >/etc/systemd/system/containerd.service.d/own.conf; systemctl daemon-reload
		sed -i 's|{SystemdCgroup = true}|{BinaryName = "/usr/sbin/runc"}|' /etc/containerd/config.toml; ` + adopt)
	a.node.Sh("rm -r /etc/systemd/system/containerd.service.d; systemctl daemon-reload; cp /root/config.toml /etc/containerd").Out(t)
	lab.Contains(t, r.Stderr, "nothing was changed", "KillMode=mixed", "BinaryName /usr/sbin/runc")
	if after, labels := a.node.Sh(state).Out(t), a.AwaitReady(t, "old-1").Labels; r.Code != 2 || after != before ||
		labels[api.PoolLabel] != "" {
		t.Errorf("it exited with %d, the Node has %v, and the machine went from\n%s\nto\n%s", r.Code, labels, before, after)
	}
}

func (a *adoptee) backsOut(t *testing.T) {
	// This kubelet starts only while our drop-in is absent.
	const fussy = "/etc/systemd/system/kubelet.service.d/fussy.conf"
	lab.WriteFile(t, a.node.Path(fussy),
		"[Service]\nExecStartPost=/bin/sh -c '! test -e /etc/systemd/system/kubelet.service.d/zz-nodekiln.conf || (sleep 1; "+
			"kill $MAINPID) &'\n")
	r := a.node.Sh("systemctl daemon-reload; " + adopt)
	a.node.Sh("rm " + fussy + "; systemctl daemon-reload").Out(t)
	lab.Contains(t, r.Stderr, "the kubelet is not healthy", "given back as it was")
	lab.Contains(t, a.node.Sh(programs+"; apt-mark showhold; nft list tables | grep nodekiln || echo unguarded").Out(t),
		"/usr/bin/containerd\n/usr/bin/kubelet\nunguarded")
	if labels := a.AwaitReady(t, "old-1").Labels; labels[api.PoolLabel] != "" {
		t.Errorf("the Node has %v", labels)
	}
	a.undisturbed(t)
}

func (a *adoptee) adopts(t *testing.T) {
	a.node.Sh(adopt).Out(t)
	lab.Await(t, a.Cluster, "old-1", "to be in its pool", func(n *corev1.Node) bool {
		return n.Labels[api.PoolLabel] == "web" && lab.HasTaint(n, "tier")
	})
	a.undisturbed(t)
	lab.Contains(t, a.node.Sh(programs+"; apt-mark showhold; nodekiln-agent up; nodekiln-agent doctor").Out(t),
		"/opt/nodekiln/components/containerd/", "/opt/nodekiln/components/kubelet/", "containerd\nrunc\n", "nothing to change")
	lab.Contains(t, a.AwaitCondition(t, api.ConditionPatched, "OldShims"), "old-1")
	lab.Refused(t, a.node.Sh("nodekiln-agent reset --yes"), 2, "nodekiln-agent release")

	a.ApplyYAML(t, `{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: gpu}, handler: gpu}`).Out(t)
	a.RunPod(t, "gpu", "old-1", func(pod *corev1.PodSpec) {
		pod.RuntimeClassName, pod.Containers[0].Image = new("gpu"), "mirrored.example/tool:1"
	})
	lab.Contains(t, a.node.Sh("cat /run/gpu-runc").Out(t), "/opt/nodekiln/current/runc")
	if advertised := a.Advertise(t, "old-1", a.node); advertised.RogueGotThrough() {
		t.Errorf("a pod became the router:\n%s", advertised.Routes)
	}
	a.Kubectl("delete", "pod", "rogue-old-1", "--now").Out(t)
}

func (a *adoptee) patches(t *testing.T) {
	// Debian has one build of each, so the patches are those with bytes added.
	runc := lab.NewerRunc.Altered(t, "echo patched >>$0")
	containerd := lab.Containerd17.Altered(t, "tar -xf $0; echo patched >>bin/containerd; tar -czf $0 bin")
	a.Start(t, runc, containerd, lab.Plugins.Altered(t, "mkdir p; tar -C p -xf $0; echo patched >>p/bridge; tar -C p -czf $0 ."))
	a.Wait().Out(t)
	a.undisturbed(t)
	a.RunPod(t, "after", "old-1")
	lab.Contains(t, a.node.Sh(programs+"; readlink -f /opt/nodekiln/current/runc; tail -c 8 /opt/cni/bin/bridge").Out(t),
		containerd.Digest(t), runc.Digest(t), "patched")
	lab.Await(t, a.Cluster, "old-1", "to count two old pods", func(n *api.KilnNode) bool {
		return n.Status.OldShims != nil && n.Status.OldShims.Count == 2 && n.Status.OldShims.Runc == lab.NewerRunc.Version
	})
	lab.Contains(t, a.Rollout("status").Out(t), "not patched", "rollout recycle")

	// kubeadm's files stay kubeadm's, even now.
	a.node.Sh("kubeadm upgrade node --ignore-preflight-errors all; echo '# edited' >>/var/lib/kubelet/config.yaml; " +
		"rm /etc/systemd/system/kubelet.service.d/zz-nodekiln.conf").Out(t)
	a.files = a.node.Sh(ownersFiles).Out(t)
	lab.AwaitOutput(t, a.node, "nodekiln-agent status", "wrote /etc/systemd/system/kubelet.service.d/zz-nodekiln.conf")
	a.undisturbed(t)
}

const somaxconn = "cat /proc/sys/net/core/somaxconn"

func (a *adoptee) configures(t *testing.T) {
	a.SetConfig(t, "kubelet: {maxPods: 200}")
	lab.Contains(t, a.AwaitCondition(t, api.ConditionStalled, "Refused"), "old-1: it was adopted")
	for _, step := range [][2]string{{"sysctls: {net.core.somaxconn: 8192}", "8192"}, {"", a.node.Sh(somaxconn).Out(t)}} {
		a.SetConfig(t, step[0])
		a.Wait().Out(t)
		lab.Contains(t, a.node.Sh(somaxconn).Out(t), step[1])
	}
	a.undisturbed(t)
}

func (a *adoptee) releases(t *testing.T) {
	// Whoever forgets the step in the cluster must not go on seeing the patched versions.
	lab.Contains(t, a.Nodekiln("release", "old-1", "--dry-run").Out(t), "leaves pool web", "nodekiln-agent release")
	a.node.Sh("nodekiln-agent release").Out(t)
	lab.Refused(t, a.Nodekiln("fleet", "--below", "runc=1.0.0"), 3, "runc=1.0.0: 1")
	lab.Contains(t, a.Nodekiln("release", "old-1").Out(t), "leaves pool web")
	a.undisturbed(t)
	if left := a.node.Sh(programs +
		"; apt-mark showhold; nft list tables | grep nodekiln || true; find /etc /usr/local /var/lib /var/cache -name '*nodekiln*' " +
		"-newer /root/config.toml").Out(t); left != "/usr/bin/containerd\n/usr/bin/kubelet" {
		t.Errorf("the machine has:\n%s", left)
	}
	if node := a.AwaitReady(t, "old-1"); node.Labels[api.PoolLabel] != "" || lab.HasTaint(node, "tier") ||
		a.Kubectl("get", "kilnnode", "old-1").Code == 0 {
		t.Errorf("the Node has %v and %v, or its KilnNode is left", node.Labels, node.Spec.Taints)
	}
	lab.Contains(t, a.node.Sh("kubeadm upgrade node --ignore-preflight-errors all; systemctl restart kubelet").Out(t),
		"kubelet configuration for this node was successfully")
	a.files = a.node.Sh(ownersFiles).Out(t)
	a.RunPod(t, "released", "old-1")
	a.Kubectl("delete", "pod", "after", "gpu", "--timeout", "1m").Out(t)
	a.undisturbed(t)
}

func (a *adoptee) again(t *testing.T) {
	a.Kubectl("delete", "pod", "before", "released").Out(t)
	a.Kubectl("patch", "kilnpool", "web", "--type", "merge", "-p", `{"spec": {"components": null}}`).Out(t)
	a.Nodekiln("adopt", "old-1", "--pool", "web").Out(t)
	a.node.Sh(adopt).Out(t)
	a.AwaitCondition(t, api.ConditionPatched, "AllCurrent")
	a.node.PowerCycle(t)
	lab.AwaitUp(t, a.node)
	lab.Contains(t, a.node.Sh("nodekiln-agent status").Out(t), "Active, policy uplink")
	// With no folder named, Debian's containerd and the official one look for plugins in different ones.
	a.node.Sh("sed -i /bin_dir/d /etc/containerd/config.toml").Out(t)
	a.Start(t, lab.Patched)
	lab.Contains(t, a.Wait().Stdout, "Halted", "from /opt/cni/bin, not /usr/lib/cni")
	a.node.Sh("cp /root/config.toml /etc/containerd").Out(t)
	a.Rollout("retry").Out(t)
	a.Wait().Out(t)
	a.RunPod(t, "newer", "old-1", func(pod *corev1.PodSpec) { pod.RuntimeClassName = new("gpu") })
	lab.Contains(t, a.node.Sh(lab.Daemon).Out(t), lab.Patched.Version)
	lab.Refused(t, a.node.Sh("nodekiln-agent release"), 2, "running pods do not survive that step back from 2.3.7")
}
