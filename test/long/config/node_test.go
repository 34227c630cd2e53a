//go:build lab

package config

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestConfigOfOneNode(t *testing.T) {
	t.Parallel() // it mostly waits
	c := lab.NewCluster(t)
	c.InstallController(t) // with no node to run on
	c.RunController(t)
	f := fleet{lab.NewFleet(t, c, lab.Unpatched)}
	f.Kubectl("label", "node", "web-2", "web-3", rollout.SkipLabel+"=true").Out(t)

	t.Run("a typo leaves it running, and the doctor says so from afar", f.typo)
	t.Run("an edit waits for its drain, and goes back in the kubelet's words", f.waitsForDrain)
	t.Run("a drop-in outlasts a patch, and one that would break it is named", f.dropIn)
}

func (f fleet) awaitUnapplied(t *testing.T, want string) {
	t.Helper()
	lab.Await(t, f.Cluster, "web-1", "to report "+want, func(n *api.KilnNode) bool {
		said := n.Status.Config.Unapplied
		return strings.Contains(said, want) && (said == "") == (want == "")
	})
}

// editConfig runs sed on the first node's NodeConfig.
func (f fleet) editConfig(t *testing.T, edit string) (undo func()) {
	t.Helper()
	node := f.Nodes[0]
	node.Sh("cp -p " + spec.NodeConfigPath + " /root/good.yaml; sed -i '" + edit + "' " + spec.NodeConfigPath).Out(t)
	return func() {
		node.Sh("mv /root/good.yaml " + spec.NodeConfigPath).Out(t)
		f.awaitUnapplied(t, "")
	}
}

func (f fleet) typo(t *testing.T) {
	node, undisturbed := f.Nodes[0], f.same(t, kubelet+";"+runtime)
	lab.Contains(t, f.Nodekiln("doctor", node.Name).Out(t), "guard", "all are done")
	defer f.editConfig(t, `s/^kubelet:/&\n  maxPod: 7/`)()
	f.awaitUnapplied(t, "maxPod")
	undisturbed()
	found := f.Nodekiln("doctor", node.Name)
	lab.Refused(t, found, exit.Found, "the node has a fault")
	lab.Contains(t, found.Stdout, "kubelet.maxPod", "keeps its last good config")
	if left := f.Kubectl("get", "node", node.Name, "-o", "yaml").Out(t); strings.Contains(left, "doctor-") {
		t.Errorf("the question or its answer is left:\n%s", left)
	}
	node.PowerCycle(t)
	f.RunPod(t, "after-boot", node.Name)
}

func (f fleet) waitsForDrain(t *testing.T) {
	node := f.Nodes[0]
	f.RunPod(t, "resident", node.Name)
	before := node.Sh(set).Out(t)
	defer f.editConfig(t, `s/^kubelet:/&\n  featureGates: {`+removedGate+`: true}/`)()
	f.awaitUnapplied(t, "kubelet.featureGates waits for a drain")
	f.Kubectl("drain", node.Name, "--ignore-daemonsets", "--force").Out(t)
	f.awaitUnapplied(t, "unrecognized feature gate: "+removedGate)
	f.Kubectl("uncordon", node.Name).Out(t)
	f.RunPod(t, "after-gate", node.Name)
	if after := node.Sh(set).Out(t); after != before {
		t.Errorf("it went from\n%s\nto\n%s", before, after)
	}
}

func (f fleet) dropIn(t *testing.T) {
	const dir = "/etc/containerd/conf.d/"
	node := f.Nodes[0]
	lab.WriteFile(t, node.Path(dir+"50-extra.toml"), `version = 3
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.extra]
runtime_type = 'io.containerd.runc.v2'
options = {SystemdCgroup = true}
`)
	lab.WriteFile(t, node.Path(dir+"99-broken.toml"),
		"version = 3\n[plugins.'io.containerd.cri.v1.runtime'.containerd]\ndefault_runtime_name = 'missing'\n")
	undisturbed := f.same(t, runtime)
	f.Start(t, lab.Patched)
	f.Halts(t, "fails a rehearsal with "+dir+"99-broken.toml")
	undisturbed()

	node.Sh("rm " + dir + "99-broken.toml").Out(t)
	f.Rollout("retry").Out(t)
	lab.AwaitOutput(t, node, lab.Daemon, lab.Patched.Version)
	f.ApplyYAML(t, "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: extra}, handler: extra}").Out(t)
	f.RunPod(t, "extra", node.Name, func(pod *corev1.PodSpec) { pod.RuntimeClassName = new("extra") })
}

func TestConfigFollowsARotationOfTheClustersCA(t *testing.T) {
	t.Parallel() // it mostly waits
	c := lab.NewCluster(t)
	config := lab.ContainerConfig(c.Join, "")
	edited, copied := lab.NewContainer(t, lab.Example(t).Disk(), "edited"), lab.NewContainer(t, lab.Example(t).Disk(), "copied")
	nodes := []*lab.Container{edited, copied}
	for _, node := range nodes {
		node.Configure(t, config)
		c.RunPod(t, "on-"+node.Name, node.Name)
		lab.AwaitUp(t, node)
	}
	tasks := edited.Sh(lab.Tasks).Out(t) + copied.Sh(lab.Tasks).Out(t)
	trust := func(bundle string) {
		config.Cluster.CA, config.Cluster.CAHash = bundle, ""
		edited.Configure(t, config)
		lab.WriteFile(t, copied.Path("/etc/kubernetes/pki/ca.crt"), bundle)
		for _, node := range nodes {
			node.Sh("nodekiln-agent up --timeout 2m").Out(t)
		}
	}

	next, former := c.TrustNewCA(t)
	trust(next + former)
	lab.Contains(t, c.Nodekiln("doctor", edited.Name).Stdout, "not from the first CA")
	c.SignWithNewCA(t)
	for _, node := range nodes {
		lab.WriteFile(t, node.Path("/root/next.crt"), next)
		lab.AwaitOutput(t, node, "nodekiln-agent up --timeout 2m; "+
			"openssl verify -CAfile /root/next.crt /var/lib/kubelet/pki/kubelet-client-current.pem", ": OK")
	}
	c.ServeWithNewCA(t)
	trust(next)
	if now := edited.Sh(lab.Tasks).Out(t) + copied.Sh(lab.Tasks).Out(t); now != tasks {
		t.Errorf("the pods went from\n%s\nto\n%s", tasks, now)
	}
	for _, node := range nodes {
		c.Nodekiln("doctor", node.Name).Out(t)
		node.PowerCycle(t)
		c.RunPod(t, "after-"+node.Name, node.Name)
	}
}

// A container node can load no module, and has only copies of the global sysctls.
func TestConfigReachesARealKernel(t *testing.T) {
	c := lab.NewCluster(t)
	config := lab.Config(c.Join, "")
	config.Modules, config.Sysctls = []string{"ip_vs"}, api.Sysctls{"net.ipv4.vs.conntrack": "1", "vm.max_map_count": "100000"}
	config.Kubelet = api.KubeletSettings{"protectKernelDefaults": json.RawMessage("true")}
	vm := lab.NewVM(t, lab.Example(t).Disk(), "tuned", config)
	c.AwaitReady(t, "tuned")
	lab.AwaitUp(t, vm)
	const values = "sysctl -n net.ipv4.vs.conntrack fs.inotify.max_user_instances fs.inotify.max_user_watches vm.max_map_count"
	lab.Contains(t, vm.Sh(values).Out(t), "1\n8192\n524288\n100000")
	vm.Sh("sed -i /max_map_count/d " + spec.NodeConfigPath).Out(t)
	lab.AwaitOutput(t, vm, values, "1\n8192\n524288\n262144")
	// No running pod may meet the kernel's default on the way.
	lab.AwaitOutput(t, vm, "echo set $(journalctl -b -u 'nodekiln*' | sed -n 's/.*max_map_count to //p')", "set 100000 262144")
}
