//go:build lab

package config

import (
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const (
	somaxconn = "cat /proc/sys/net/core/somaxconn"
	// set prints what a node runs, and runtime what must outlast a restart of its kubelet.
	set     = "readlink /opt/nodekiln/current; cat " + lab.KubeletConfig + ";" + somaxconn
	runtime = "systemctl show -p MainPID containerd; " + lab.Tasks + " | grep RUNNING"
	kubelet = "systemctl show -p MainPID kubelet"

	removedGate = "KubeletCredentialProviders"
)

func TestConfigRollsOutToAPool(t *testing.T) {
	t.Parallel() // it mostly waits
	c := lab.NewCluster(t)
	c.InstallController(t) // with no node to run on
	c.RunController(t)
	f := fleet{lab.NewFleet(t, c, lab.Unpatched)}

	_ = t.Run("unsigned config is refused", f.unsigned) &&
		t.Run("a mirror, maxPods and a sysctl restart only the kubelet", f.threeChanges) &&
		t.Run("a CA restarts only containerd", f.trustedCA) &&
		t.Run("a removed gate stops at the canary, which goes back cut off", f.gate) &&
		t.Run("the static CPU policy goes out with a drain, and comes back by undo", f.cpuPolicy) &&
		t.Run("a killed agent leaves a whole config", f.killed) &&
		t.Run("a new node has it before it takes pods, and after a reboot", f.newNode)
}

func (f fleet) rollOut(t *testing.T, config string) {
	t.Helper()
	f.SetConfig(t, config)
	f.Wait().Out(t)
}

// same returns a check that a script prints on each node what it does now.
func (f fleet) same(t *testing.T, script string) func() {
	t.Helper()
	before := f.Each(t, script)
	return func() {
		t.Helper()
		if after := f.Each(t, script); after != before {
			t.Errorf("the nodes went from\n%s\nto\n%s", before, after)
		}
	}
}

func (f fleet) allPrint(t *testing.T, script, want string) {
	t.Helper()
	if got := f.Each(t, script); got != strings.Join(slices.Repeat([]string{want}, len(f.Nodes)), "\n") {
		t.Errorf("want %q from `%s` on each node, got:\n%s", want, script, got)
	}
}

func (f fleet) unsigned(t *testing.T) {
	defer f.same(t, set+";"+runtime)()
	f.Kubectl("apply", "-f", f.PoolFile(t, "sysctls: {net.core.somaxconn: 1}")).Out(t)
	f.Halts(t, "spec.config has no signature", "nodekiln sign")
	f.Undo(t)
}

// more is the config that the later parts add to.
const more = "kubelet: {maxPods: 200}"

func (f fleet) threeChanges(t *testing.T) {
	mirror, _ := lab.StartRegistry(t, lab.Gateway, "team/app:1")
	config := more + ", sysctls: {net.core.somaxconn: 8192}, containerd: {mirrors: {mirrored.example: ['http://" + mirror + "']}}"
	lab.Contains(t, f.Nodekiln("rollout", "plan", "-f", f.PoolFile(t, config)).Out(t), "config kubelet.maxPods: not set to 200",
		"the config takes a restart, for kubelet.maxPods", "3 of 3 nodes to update, 0 with a drain")
	restored, undisturbed, kubelets := f.same(t, somaxconn), f.same(t, runtime), f.Each(t, kubelet)
	f.rollOut(t, config)
	undisturbed()
	f.allPrint(t, somaxconn, "8192")
	f.AwaitCondition(t, api.ConditionPatched, "AllCurrent")
	id := f.Kubectl("get", "kilnnode", "web-1", "-o", "jsonpath={.status.config.id}").Out(t)
	if listed := f.Nodekiln("fleet").Out(t); id == "" || strings.Count(listed, id) != 3 || f.Each(t, kubelet) == kubelets {
		t.Errorf("want new kubelets, and config %q three times in:\n%s", id, listed)
	}
	for _, node := range f.Nodes {
		lab.Await(t, f.Cluster, node.Name, "to have room", func(n *corev1.Node) bool { return n.Status.Capacity.Pods().Value() == 200 })
		f.pulls(t, node, "mirrored.example/team/app:1")
	}

	defer f.same(t, kubelet+"; systemctl show -p MainPID containerd")()
	f.rollOut(t, more)
	restored()
	f.allPrint(t, "find /etc/containerd -name hosts.toml | wc -l", "0")
}

func (f fleet) pulls(t *testing.T, node *lab.Container, image string) {
	t.Helper()
	f.RunPod(t, "pulled", node.Name, func(pod *corev1.PodSpec) { pod.Containers[0].Image = image })
	f.Kubectl("delete", "pod", "pulled").Out(t)
}

func (f fleet) trustedCA(t *testing.T) {
	chain, key, errCert := cert.GenerateSelfSignedCertKey(lab.Gateway, nil, nil)
	pair, errPair := tls.X509KeyPair(chain, key)
	lab.Must(t, errors.Join(errCert, errPair))
	plain, _ := lab.StartRegistry(t, lab.Gateway, "team/private:1")
	private := lab.ServeTLS(t, "0", pair, httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: plain}))
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[1]})

	undisturbed := f.same(t, kubelet+";"+lab.Tasks+" | grep RUNNING")
	f.rollOut(t, fmt.Sprintf("%s, trustedCAs: [%q]", more, ca))
	undisturbed()
	f.pulls(t, f.Nodes[0], strings.TrimPrefix(private, "https://")+"/team/private:1")
}

func (f fleet) gate(t *testing.T) {
	defer f.same(t, set)()
	for _, node := range f.Nodes {
		node.CutOffAtKubeletConfig(t, removedGate)
	}
	f.Began()
	f.SetConfig(t, "kubelet: {maxPods: 200, featureGates: {"+removedGate+": true}}")
	canary := f.AwaitRollback(t)
	f.Halts(t, "failed: "+canary.Name, "unrecognized feature gate: "+removedGate)
	f.Undo(t)
	if began := f.Began(); len(began) != 1 {
		t.Errorf("%v began", began)
	}
}

func (f fleet) cpuPolicy(t *testing.T) {
	const policy = `systemctl is-active kubelet; grep -o '"policyName":"[a-z]*"' /var/lib/kubelet/cpu_manager_state`
	f.ApplyYAML(t, lab.Workload("Deployment", "app", "replicas: 3,")).Out(t)
	f.AwaitPods(t, "deployment/app")
	pods := strings.Fields(f.Kubectl("get", "pods", "-l", "app=app", "-o", "name").Out(t))
	f.rollOut(t, "kubelet: {maxPods: 200, cpuManagerPolicy: static, reservedSystemCPUs: '0'}")
	f.allPrint(t, policy, `active "policyName":"static"`)
	if left := f.Kubectl(append([]string{"get", "--ignore-not-found"}, pods...)...).Out(t); left != "" {
		t.Errorf("these were not drained:\n%s", left)
	}
	f.Undo(t)
	f.allPrint(t, policy, `active "policyName":"none"`)
	f.AwaitPods(t, "deployment/app")
	f.AwaitPods(t, "daemonset/echo")
}

const last = `kubelet: {maxPods: 220}, sysctls: {net.core.somaxconn: 9000}, containerd: {config: "debug.level = 'warn'"}`

const hasLast = somaxconn + "; grep maxPods " + lab.KubeletConfig + "; grep -c warn /opt/nodekiln/current/containerd.toml"

func (f fleet) killed(t *testing.T) {
	var stops []func() []string
	for _, node := range f.Nodes {
		stops = append(stops, node.KillAgentAtEachStep(t))
		defer stops[len(stops)-1]()
	}
	undisturbed := f.same(t, lab.Tasks+" | grep RUNNING")
	f.rollOut(t, last)
	undisturbed()
	f.allPrint(t, hasLast, "9000 maxPods: 220 1")

	unchanged := f.same(t, set)
	f.SetConfig(t, "kubelet: {maxPods: 230, tlsCertFile: /missing.crt, tlsPrivateKeyFile: /missing.key}, sysctls: {net.core.somaxconn: 1}")
	f.Halts(t, "RolledBack", "/missing.crt")
	unchanged()
	var steps []string
	for _, stop := range stops {
		steps = append(steps, stop()...)
	}
	lab.Contains(t, strings.Join(steps, " "), "Staging", "Switching", "Probing", "RollingBack")
	f.Undo(t)
}

func (f fleet) newNode(t *testing.T) {
	f.Close()
	node := f.Boot(t, "web-4")
	f.AwaitReady(t, node.Name)
	lab.Contains(t, node.Sh(hasLast).Out(t), "9000\nmaxPods: 220\n1")
	node.PowerCycle(t)
	lab.AwaitOutput(t, node, "systemctl is-active kubelet;"+hasLast, "active\n9000\nmaxPods: 220\n1")
}
