//go:build lab

package join

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// findings returns each check as "name level", and all that was said.
func findings(t *testing.T, c *lab.Cluster, code int, args ...string) string {
	t.Helper()
	r := c.Nodekiln(append([]string{"preflight"}, args...)...)
	if r.Code != code {
		t.Errorf("want exit code %d, got %d:\n%s%s", code, r.Code, r.Stdout, r.Stderr)
	}
	return strings.Join(strings.Fields(r.Stdout), " ")
}

func TestPreflightPassesAKubeadmClusterAndNamesEachFault(t *testing.T) {
	c := lab.NewCluster(t)
	lab.Eventually(t, "the namespace's service account", func() error {
		return c.Kubectl("get", "-n", "kube-system", "serviceaccount", "default").Err()
	})
	lab.Contains(t, findings(t, c, 3), "version ok", "discovery ok", "tokens ok", "signer unknown", "renewal ok", "node-restriction ok",
		"policies ok",
		"bypass warning", "kubeadm token delete stock1", "controller-pod ok", "placement fault")
	const stored = "secrets,csr,nodes,pods"
	before := c.Kubectl("get", "-A", stored, "-o", "name").Out(t)
	lab.Contains(t, findings(t, c, 3, "--probe"), "tokens ok", "signer ok")
	if after := c.Kubectl("get", "-A", stored, "-o", "name").Out(t); after != before {
		t.Errorf("the probes have left:\n%s", after)
	}

	// With the controller down, a node is admitted as docs/clusters.md says.
	c.InstallController(t)
	node := lab.NewContainer(t, lab.Example(t).Disk(), "web-1")
	node.Configure(t, lab.ContainerConfig(c.PoolToken(t, "web"), "web"))
	var request string
	lab.Eventually(t, "its request", func() error {
		request = c.Kubectl("get", "csr", "-o", "name").Out(t)
		return c.Kubectl("certificate", "approve", request).Err()
	})
	lab.Await(t, c, "web-1", "to register", func(*corev1.Node) bool { return true })
	c.Nodekiln("adopt", "web-1", "--pool", "web").Out(t)
	c.Kubectl("taint", "node", "web-1", api.StartingTaint+"-").Out(t)
	lab.AwaitUp(t, node)
	c.RunPod(t, "first", "web-1")
	c.AddControlPlaneNode(t, "cp")
	lab.Await(t, c, "web-1", "to get its pool's labels", func(n *corev1.Node) bool { return n.Labels[api.PoolLabel] == "web" })
	c.Kubectl("delete", "secret", "-n", "kube-system", "bootstrap-token-stock1").Out(t)
	if said := findings(t, c, 0); strings.Count(said, " ok ") != 13 {
		t.Errorf("not all is ok: %s", said)
	}

	newer := lab.WriteFile(t, lab.Dir(t, "spec")+"/image.yaml",
		strings.Replace(lab.ReadFile(t, lab.Repository(t, "examples/lab/image.yaml")), "1.34.3", "1.35.0", 1))
	c.Kubectl("delete", "clusterrolebinding", "kubeadm:node-autoapprove-certificate-rotation").Out(t)
	c.Kubectl("create", "clusterrolebinding", "all", "--group", "system:bootstrappers", "--clusterrole",
		"system:certificates.k8s.io:certificatesigningrequests:nodeclient").Out(t)
	c.Kubectl("delete", "configmap", "-n", "kube-public", "cluster-info").Out(t)
	c.Kubectl("label", "--overwrite", "namespace", "nodekiln-system", "pod-security.kubernetes.io/enforce=baseline").Out(t)
	c.Kubectl("delete", "validatingadmissionpolicybinding", "nodekiln-keep-cordon").Out(t)
	said := findings(t, c, 3, newer)
	lab.Contains(t, said, "skew fault", "upgrade the control plane first", "renewal fault", "bypass fault", "discovery fault",
		"controller-pod fault", "PodSecurity", "policies fault")
	_, remedy, _ := strings.Cut(said, "run `kubectl create clusterrolebinding")
	remedy, _, _ = strings.Cut(remedy, "`")
	c.Kubectl(strings.Fields("create clusterrolebinding " + remedy)...).Out(t)
	lab.Contains(t, findings(t, c, 3), "renewal ok")
}

func TestPreflightSeesWhatAControlPlaneHasTurnedOff(t *testing.T) {
	t.Parallel() // it waits out both probes
	c := lab.Plane{
		APIServerFlags:         []string{"--enable-bootstrap-token-auth=false", "--disable-admission-plugins=ValidatingAdmissionPolicy"},
		ControllerManagerFlags: []string{"--cluster-signing-cert-file=", "--cluster-signing-key-file="}, Unrestricted: true,
	}.Start(t)
	c.InstallController(t)
	c.Kubectl("delete", "rolebinding", "-n", "kube-public", "kubeadm:bootstrap-signer-clusterinfo").Out(t)
	c.ApplyYAML(t, `{apiVersion: nodekiln.dev/v1, kind: KilnNode, metadata: {name: a}, spec: {pool: web, identity: {key: `+
		strings.Repeat("a", 64)+`, admitted: "2026-01-01T00:00:00Z"}}}`).Out(t)
	lab.Contains(t, findings(t, c, 3, "--probe"), "discovery warning", "cluster.ca", "tokens fault", "signer fault",
		"node-restriction fault", "policies fault")
}
