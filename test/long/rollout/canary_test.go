//go:build lab

package rollout

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// runcWithoutExec is the image's, but for exec.
const runcWithoutExec = `#!/bin/sh
[ $1 = --version ] && exec echo 1.4.1
for word; do [ "$word" != exec ] || exit 1; done
exec /opt/nodekiln/baked/runc "$@"
`

func TestCanaryFindsWhatTheProbeCannot(t *testing.T) {
	c := lab.NewCluster(t)
	c.InstallController(t) // with no node to run on
	c.RunController(t)
	f := fleet{lab.NewFleet(t, c, lab.Unpatched)}
	noExec := lab.Part{Name: api.Runc, Version: "1.4.1", File: lab.WriteFile(t, lab.Dir(t, "runc")+"/runc", runcWithoutExec)}
	noBridge := lab.Plugins.Altered(t,
		`mkdir bin; tar -C bin -xzf "$0"; printf '#!/bin/sh\n[ -z "$CNI_COMMAND" ]\n' >bin/bridge; tar -C bin -czf "$0" .`)

	t.Run("a runc that breaks exec", func(t *testing.T) { f.stopsAtTheCanary(t, noExec, "exec in a container") })
	t.Run("plugins that give no network", func(t *testing.T) { f.stopsAtTheCanary(t, noBridge, "a pod on the pod network did not start") })
	t.Run("a containerd that hangs or exits fails its rehearsal", f.rehearsed)

	// The rest needs only one node.
	f.Kubectl("label", "node", "web-2", "web-3", rollout.SkipLabel+"=true").Out(t)
	t.Run("a restart waits for a pod that it would drop", f.unseen)
	t.Run("a rollback across a minor release spares another runtime's pod", f.otherRuntime)
	t.Run("a plugin that someone has replaced is not patched", f.foreignPlugin)
	t.Run("a full node loses no pod, and still tests exec", func(t *testing.T) {
		f.reconfigure(t, func(config *api.NodeConfig) { config.Kubelet["maxPods"] = json.RawMessage("1") })
		lab.Await(t, f.Cluster, "web-1", "to be full", func(n *corev1.Node) bool { return n.Status.Allocatable.Pods().Value() == 1 })
		f.stopsAtTheCanary(t, noExec, "exec in a container")
		f.patchesUnderPods(t, lab.NewerRunc)
		f.reconfigure(t, func(*api.NodeConfig) {})
	})
	t.Run("a network that did not work before is not asked for", func(t *testing.T) {
		f.Nodes[0].Sh(`sed -i 's/"type": "bridge"/"type": "missing"/' /etc/cni/net.d/10-lab.conflist`).Out(t)
		f.patchesUnderPods(t, lab.NewerRunc.Altered(t, `echo >>"$0"`))
		lab.Contains(t, f.Nodes[0].Sh("journalctl -u nodekiln-agent | tail -n 20").Out(t),
			"the pod network: false, exec: true; before the switch, a pod")
	})
}

const runningTasks = lab.Tasks + " | grep RUNNING"

func (f fleet) stopsAtTheCanary(t *testing.T, bad lab.Part, cause string) {
	t.Helper()
	const state = "readlink /opt/nodekiln/current; ls /etc/kubernetes/manifests; " + runningTasks
	before := f.Each(t, state)
	f.Began()
	f.Start(t, bad)
	f.Halts(t, "RolledBack", cause)
	if after, began := f.Each(t, state), f.Began(); after != before || len(began) != 1 {
		t.Errorf("%v began, and the nodes went from\n%s\nto\n%s", began, before, after)
	}
	f.Undo(t)
}

func (f fleet) patchesUnderPods(t *testing.T, part lab.Part) {
	t.Helper()
	before := f.Each(t, runningTasks)
	f.Start(t, part)
	f.Wait().Out(t)
	if f.Each(t, runningTasks) != before {
		t.Errorf("the processes went from\n%s\nto\n%s", before, f.Each(t, runningTasks))
	}
}

// reconfigure gives the first node its usual config, with an edit.
func (f fleet) reconfigure(t *testing.T, edit func(*api.NodeConfig)) {
	t.Helper()
	config := lab.ContainerConfig(f.PoolToken(t, "web"), "web")
	edit(config)
	f.Nodes[0].Configure(t, config)
	f.Nodes[0].Sh("nodekiln-agent up --timeout 2m").Out(t)
	lab.AwaitOutput(t, f.Nodes[0], "echo tasks $("+runningTasks+" | wc -l)", "tasks 2") // an edit may start the pod anew
}

func (f fleet) rehearsed(t *testing.T) {
	defer f.Untouched(t)()
	const sockets = "stat -c '%n %i' /run/containerd/containerd.sock /run/nri/nri.sock"
	before := f.Each(t, sockets)
	for command, cause := range map[string]string{
		"exec sleep infinity": "CRI does not answer within 30s",
		"touch /var/lib/containerd/harm /harm; exit 1": "it exits, after it printed: " +
			"touch: cannot touch '/var/lib/containerd/harm': Read-only",
	} {
		f.Start(t, lab.UnrehearsedContainerd(t, command))
		f.Halts(t, "the new containerd fails a rehearsal", cause)
	}
	f.Undo(t)
	if f.Each(t, sockets) != before {
		t.Errorf("the sockets went from\n%s\nto\n%s", before, f.Each(t, sockets))
	}
}

func (f fleet) unseen(t *testing.T) {
	node := f.Nodes[0]
	f.RunPod(t, "unseen", node.Name, func(pod *corev1.PodSpec) { pod.Containers[0].Args = []string{"count", "1h"} })
	node.Sh(`for group in /sys/fs/cgroup/devices /sys/fs/cgroup/init.scope; do
		[ ! -d $group ] || pgrep -xf '/workload count 1h' >$group/cgroup.procs; done`).Out(t)
	const daemon = "systemctl show -p MainPID containerd"
	before := node.Sh(daemon).Out(t)
	f.Start(t, lab.Patched)
	lab.Await(t, f.Cluster, node.Name, "to wait, or to switch", func(n *api.KilnNode) bool {
		p := n.Status.Progress
		return p != nil && (strings.Contains(p.Message, "would drop pod default/unseen") || p.Phase == "Done")
	})
	if node.Sh(daemon).Out(t) != before {
		t.Error("containerd was restarted")
	}
	f.Kubectl("delete", "pod", "unseen").Out(t)
	f.Wait().Out(t)
}

func (f fleet) otherRuntime(t *testing.T) {
	node := f.Nodes[0]
	node.Sh("cp $(dirname $(readlink -f /opt/nodekiln/current/containerd))/containerd-shim-runc-v2 " +
		"/usr/local/bin/containerd-shim-other").Out(t)
	f.reconfigure(t, func(config *api.NodeConfig) {
		config.Containerd.Config += "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.other]\n" +
			"runtime_type = 'io.containerd.runc.v2'\n" +
			"runtime_path = '/usr/local/bin/containerd-shim-other'\noptions = {SystemdCgroup = true, " +
			"BinaryName = '/opt/nodekiln/current/runc'}\n"
	})
	f.ApplyYAML(t, "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: other}, handler: other}").Out(t)
	f.RunPod(t, "other", node.Name, func(pod *corev1.PodSpec) { pod.RuntimeClassName = new("other") })

	// It says that it is 2.4.0, and is found out once CRI answers.
	liar := lab.UnrehearsedContainerd(t, `exec /opt/nodekiln/baked/containerd "$@"`).
		Altered(t, `tar -xzf "$0"; sed -i s/2.3.8/2.4.0/ bin/*; tar -czf "$0" bin`)
	liar.Version = "2.4.0"
	f.SetRules(t, `{"drain": "Never"}`)
	f.stopsAtTheCanary(t, liar, "CRI says it is containerd 2.3.6")
	f.SetRules(t, `{"drain": null}`)
	f.Kubectl("delete", "pod", "other").Out(t)
}

func (f fleet) foreignPlugin(t *testing.T) {
	node := f.Nodes[0]
	node.Sh("echo vulnerable >>/opt/cni/bin/portmap").Out(t)
	f.Start(t, lab.Plugins.Altered(t, `mkdir bin; tar -C bin -xzf "$0"; echo mended >>bin/portmap; tar -C bin -czf "$0" .`))
	waited := f.Wait()
	lab.Contains(t, waited.Stdout, "Unverified", "someone else has replaced the CNI plugins portmap;")
	if waited.Code != exit.Found {
		t.Errorf("it exited with %d", waited.Code)
	}
	node.Sh("rm /opt/cni/bin/portmap").Out(t)
	lab.Await(t, f.Cluster, node.Name, "to have its own plugins", func(n *api.KilnNode) bool { return n.Status.ForeignPlugins == nil })
	lab.AwaitOutput(t, node, "tail -c 7 /opt/cni/bin/portmap", "mended")
}
