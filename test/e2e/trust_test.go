//go:build lab

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// as returns a client with a node's own certificate.
func (p pool) as(t *testing.T, node *lab.Container) client.Client {
	t.Helper()
	config := rest.AnonymousClientConfig(p.Admin)
	config.CertData = []byte(node.Sh("cat /var/lib/kubelet/pki/kubelet-client-current.pem").Out(t))
	config.KeyData = config.CertData
	return lab.Connect(t, config)
}

func merge(patch string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(patch)) }

func (p pool) confined(t *testing.T) {
	ctx, web, cp := t.Context(), p.as(t, p.web), p.as(t, p.cp)
	node := func(name string) *corev1.Node { return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}} }
	record := &api.KilnNode{ObjectMeta: metav1.ObjectMeta{Name: "web-1"}}
	p.Kubectl("cordon", "web-1", "cp").Out(t)
	const uncordon = `{"spec": {"unschedulable": null}}`
	for want, err := range map[string]error{
		"only the status of its own KilnNode": cp.Status().Patch(ctx, record, merge(`{"status": {"set": "forged"}}`)),
		`cannot patch resource "kilnnodes"`:   web.Patch(ctx, record, merge(`{"spec": {"pool": "other"}}`)),
		`cannot delete resource "kilnnodes"`:  web.Delete(ctx, record),
		"may not lift its own cordon":         web.Patch(ctx, node("web-1"), merge(uncordon)),

		"is not allowed to modify labels": web.Patch(ctx, node("web-1"), merge(`{"metadata": {"labels": {"`+api.PoolLabel+`": null}}}`)),
		"is set by the controller":        web.Status().Patch(ctx, record, merge(`{"status": {"labels": {"`+api.PoolLabel+`": "other"}}}`)),

		"may not be more than 63": web.Status().Patch(ctx, record, merge(`{"status": {"labels": {"a": "`+strings.Repeat("x", 64)+`"}}}`)),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want a refusal with %q, got %v", want, err)
		}
	}
	if err := cp.Patch(ctx, node("cp"), merge(uncordon)); err != nil {
		t.Errorf("a node outside every pool is not left alone: %v", err)
	}
	p.Kubectl("uncordon", "web-1").Out(t)

	lab.Must(t, web.Status().Patch(ctx, record, merge(`{"status": {
		"labels": {"node-role.kubernetes.io/control-plane": "", "x.node-restriction.kubernetes.io/pci": "true", "harmless": "yes"},
		"taints": [{"key": "forged", "effect": "NoExecute"}]}}`)))
	got := lab.Await(t, p.Cluster, "web-1", "to get the harmless label", func(n *corev1.Node) bool { return n.Labels["harmless"] == "yes" })
	_, role := got.Labels["node-role.kubernetes.io/control-plane"]
	if role || got.Labels["x.node-restriction.kubernetes.io/pci"] != "" || got.Labels[api.PoolLabel] != "web" ||
		lab.HasTaint(got, "forged") {
		t.Errorf("a forged report took effect: %v, %s", got.Labels, taints(got))
	}
	p.awaitEvent(t, `refused the reported label "node-role.kubernetes.io/control-plane"`)
	p.web.Sh("nodekiln-agent up --timeout 3m").Out(t)
	lab.Await(t, p.Cluster, "web-1", "to lose the harmless label", func(n *corev1.Node) bool { return n.Labels["harmless"] == "" })
}

func (p pool) refusesNames(t *testing.T) {
	p.ApplyYAML(t, "{apiVersion: nodekiln.dev/v1, kind: KilnPool, metadata: {name: batch}}").Out(t)
	before := lab.Await(t, p.Cluster, "web-1", "to exist", func(*api.KilnNode) bool { return true }).Spec
	impostor := lab.NewContainer(t, lab.Example(t).Disk(), "impostor")
	for _, c := range []struct{ name, pool, want string }{
		{"web-1", "web", "Node web-1 is alive under another key"},
		{"web-1", "batch", "belongs to pool web"},
		{"cp", "web", "Node cp exists and belongs to no pool"},
	} {
		config := lab.ContainerConfig(p.PoolToken(t, c.pool), c.pool)
		config.Name = c.name
		impostor.WriteConfig(t, "/root/node.yaml", config)
		lab.Refused(t, impostor.Sh("nodekiln-agent up --config /root/node.yaml --timeout 3m"), 2, c.want)
	}
	if after := lab.Await(t, p.Cluster, "web-1", "to exist",
		func(*api.KilnNode) bool { return true }).Spec; after.Identity != before.Identity || after.Pool != "web" {
		t.Errorf("the binding became %+v", after)
	}
	if records := p.Kubectl("get", "kilnnodes", "-o", "name").Out(t); strings.Contains(records, "/cp") {
		t.Errorf("the KilnNodes are:\n%s", records)
	}
}

// request makes a CSR with a token, as the agent would but with any subject.
func (p pool) request(t *testing.T, token api.Cluster, organization, commonName string, dnsNames ...string) string {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	lab.Must(t, err)
	request, err := cert.MakeCSR(key, &pkix.Name{Organization: []string{organization}, CommonName: commonName}, dnsNames, nil)
	lab.Must(t, err)
	csr := &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: request, SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	}
	config := rest.AnonymousClientConfig(p.Admin)
	config.BearerToken = token.Token
	lab.Eventually(t, "the token to work", func() error { return lab.Connect(t, config).Create(t.Context(), csr) })
	return csr.Name
}

func (p pool) decision(t *testing.T, name string) string {
	t.Helper()
	c := lab.Await(t, p.Cluster, name, "to be decided", func(csr *certificatesv1.CertificateSigningRequest) bool {
		return len(csr.Status.Conditions) > 0
	}).Status.Conditions[0]
	return string(c.Type) + ": " + c.Message
}

func (p pool) deniesRequests(t *testing.T) {
	lab.Contains(t, p.decision(t, p.request(t, p.token, "system:masters", "system:node:x")), "Denied: the subject")
	lab.Contains(t, p.decision(t, p.request(t, p.token, "system:nodes", "system:node:x", "api.cluster.example")),
		"Denied: the request has subject alternative names")
}
