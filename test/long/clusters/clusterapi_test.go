//go:build lab

package clusters

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/qemu"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const (
	providersTaint = "node.cluster.x-k8s.io/uninitialized"
	successFile    = "/run/cluster-api/bootstrap-success.complete"
	memberLabel    = "node-restriction.kubernetes.io/pool"
	// byTemplate is how both clouds' templates name a machine.
	byTemplate = "{{ ds.meta_data.local_hostname }}"
)

// joinConfiguration is that field of a KubeadmConfig. more holds further fields of its nodeRegistration.
func joinConfiguration(join api.Cluster, name, more string) string {
	return fmt.Sprintf(`
joinConfiguration:
  discovery: {bootstrapToken: {apiServerEndpoint: %q, token: %s, caCertHashes: [%q]}}
  nodeRegistration: {name: %q, kubeletExtraArgs: [{name: provider-id, value: "lab:///%[4]s"}], %s}
`, strings.TrimPrefix(join.Server, "https://"), join.Token, join.CAHash, name, more)
}

// inContainer is what a container node needs in its nodeRegistration: it shares a kernel whose config it cannot read.
const inContainer = "ignorePreflightErrors: [SystemVerification, DirAvailable--var-lib-kubelet]"

// containerConfig is an entry of `files`.
func containerConfig(t *testing.T) string {
	t.Helper()
	text, err := json.Marshal(lab.ContainerConfig(api.Cluster{From: api.FromKubeadm}, ""))
	lab.Must(t, err)
	return fmt.Sprintf("{path: %s, permissions: '0600', content: %q}", spec.NodeConfigPath, text)
}

func arrives(t *testing.T, c *lab.Cluster, name string, node lab.Node) {
	t.Helper()
	got := lab.Await(t, c, name, "to be Ready", cluster.Ready)
	if got.Spec.ProviderID != "lab:///"+name || !lab.HasTaint(got, providersTaint) {
		t.Errorf("got %+v", got.Spec)
	}
	lab.AwaitOutput(t, node, "cat "+successFile, "success\n")
	lab.AwaitUp(t, node)
}

// adopt does what Cluster API's core does once a Machine has found its Node.
func adopt(t *testing.T, c *lab.Cluster, name string) {
	t.Helper()
	c.Kubectl("annotate", "node", name, "cluster.x-k8s.io/machine="+name).Out(t)
	c.Kubectl("label", "node", name, memberLabel+"=web").Out(t)
	lab.Eventually(t, "the taint to go", func() error { return c.Kubectl("taint", "node", name, providersTaint+"-").Err() })
}

func TestClusterAPIMachineJoinsAndTakesAPatch(t *testing.T) {
	c, mirror := lab.NewCluster(t), lab.NewMirror(t)
	c.UseStockPaths(t)
	c.InstallController(t)
	setMembers(t, c, "nodeLabels: {"+memberLabel+": web}")
	c.RunController(t)
	userData := generate(t, "capi", joinConfiguration(c.Join, byTemplate, "")+
		"preKubeadmCommands: ['systemctl is-active containerd nodekiln-guard >/root/before || true']", "join", lab.Kubeadm.Version)
	vm := lab.NewVM(t, mirror.Disk(t, lab.Unpatched, lab.WithKubeadm), "machine-1", lab.Config(lab.NoCluster, ""), func(m *qemu.Machine) {
		m.Seed["user-data"] = userData
		m.Seed["meta-data"] += fmt.Sprintf("public-keys: [%q]\n", strings.TrimSpace(lab.ReadFile(t, filepath.Join(m.Dir, "key.pub"))))
	})
	arrives(t, c, vm.Name, vm)
	if before := vm.Sh("cat /root/before").Out(t); before != "active\nactive" {
		t.Errorf("before kubeadm, containerd and the guard were %q", before)
	}
	lab.AwaitOutput(t, vm, lab.StatusCommand, "it is a member of no pool")

	adopt(t, c, vm.Name)
	if got := awaitPool(t, c, vm.Name); !lab.HasTaint(got, "tier") {
		t.Errorf("got %v", got.Spec.Taints)
	}
	c.RunPod(t, "first", vm.Name)
	if a := c.Advertise(t, vm.Name, vm); a.RogueGotThrough() {
		t.Errorf("the guard has let a pod's advertisement through:\n%s", a.Routes)
	}
	patches(t, c, mirror, vm)
	if said := preflight(t, c, 3); strings.Count(said, " fault ") != 1 || strings.Contains(said, "bypass") {
		t.Errorf("want only the controller's placement at fault: %s", said)
	}

	if got := c.Reboot(t, vm); got.Labels[api.PoolLabel] != "web" ||
		!strings.Contains(got.Status.NodeInfo.ContainerRuntimeVersion, "2.3.7") {
		t.Errorf("after a reboot it has %v and %+v", got.Labels, got.Status.NodeInfo)
	}
	lab.AwaitUp(t, vm)
}

// toVersion3 does for the provider's config what Flatcar's own Ignition does. Upstream's no longer reads version 2.
func toVersion3(t *testing.T, config string) string {
	t.Helper()
	var v2 struct {
		Storage struct {
			Files []struct {
				Path     string `json:"path"`
				Mode     int    `json:"mode"`
				Contents struct {
					Source string `json:"source"`
				} `json:"contents"`
			} `json:"files"`
		} `json:"storage"`
		Systemd json.RawMessage `json:"systemd"`
	}
	lab.Must(t, json.Unmarshal([]byte(config), &v2))
	text, err := json.Marshal(v2)
	lab.Must(t, err)
	return `{"ignition": {"version": "3.3.0"}, ` + string(text[1:])
}

func TestClusterAPIMachineJoinsByIgnition(t *testing.T) {
	c, p := lab.NewCluster(t), lab.FlatcarSite(t).Project(t, lab.WithKubeadm)
	c.UseStockPaths(t)
	lab.Finish(p.Offline("build", "image.yaml", "--out", "out")).Out(t)
	config := generate(t, "capi", joinConfiguration(c.Join, "ignited", inContainer)+"files: ["+containerConfig(t)+"]",
		"ignition", lab.Kubeadm.Version)
	node := lab.NewFlatcarLike(t, p.Disk(), "ignited", func(n *lab.Container) {
		n.Ignite(t, toVersion3(t, config)).Out(t)
		// On a first boot systemd enables what Ignition has listed as a preset.
		lab.Run("rm", "-f", n.Path("/etc/machine-id")).Out(t)
	})
	arrives(t, c, node.Name, node)
	c.RunPod(t, "first", node.Name, func(pod *corev1.PodSpec) { pod.Tolerations = []corev1.Toleration{{Operator: "Exists"}} })
	lab.Contains(t, node.Sh(lab.Daemon).Out(t), lab.Patched.Version)
}
