package admit

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/fakecluster"
	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

type request = certificatesv1.CertificateSigningRequest

// gate is the reconciler, with a pool "web" that takes tokens and a pool "cloud" that lists members.
type gate struct {
	*reconciler
	t     *testing.T
	cloud *fakecluster.Cloud
	said  *events.FakeRecorder
	// pin is that of the cluster's CA.
	pin string
}

func newKey(t *testing.T) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	fakecluster.Must(t, err)
	return key
}

func newGate(t *testing.T, objects ...client.Object) *gate {
	ca, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "ca"}, newKey(t))
	fakecluster.Must(t, err)
	text, err := cert.EncodeCertificates(ca)
	fakecluster.Must(t, err)
	info := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-public", Name: "cluster-info"}, Data: map[string]string{
		"kubeconfig": "clusters: [{name: a, cluster: {certificate-authority-data: " + base64.StdEncoding.EncodeToString(text) + "}}]",
	}}
	members := &api.Members{AWS: []api.AWSMember{{Account: "111122223333", Role: "node"}}}
	objects = append(objects, info, &api.KilnPool{ObjectMeta: fakecluster.Meta("web")},
		&api.KilnPool{ObjectMeta: fakecluster.Meta("cloud"), Spec: api.KilnPoolSpec{Members: members}})
	kube := fakecluster.With(t, objects...).WithIndex(&api.KilnNode{}, byInstance, instanceOf).Build()
	g := &gate{t: t, cloud: &fakecluster.Cloud{}, said: events.NewFakeRecorder(10), pin: cluster.Pin(ca)}
	g.reconciler = newReconciler(kube, kube, identity.Clouds{g.cloud}, g.said)
	return g
}

// joining is the request of a machine with a new key.
func (g *gate) joining(pool, name string) *request {
	text, err := cert.MakeCSR(newKey(g.t), &pkix.Name{Organization: []string{"system:nodes"}, CommonName: nodePrefix + name}, nil, nil)
	fakecluster.Must(g.t, err)
	csr := &request{ObjectMeta: metav1.ObjectMeta{GenerateName: "csr-"}, Spec: csrSpec{
		Username: "system:bootstrap:abcdef", Groups: []string{"system:bootstrappers", api.PoolGroupPrefix + pool},
		Request: text, SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
		Usages: []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth, certificatesv1.UsageDigitalSignature},
	}}
	csr.Annotations = map[string]string{proof.Annotation: fmt.Sprintf(`{"version": %d, "cluster": [%q]}`, proof.Version, g.pin)}
	return csr
}

// expect has a request decided. want is part of "TYPE REASON: MESSAGE", of "waits" or of "ignored".
func (g *gate) expect(csr *request, want string) {
	g.t.Helper()
	csr = csr.DeepCopy()
	fakecluster.Must(g.t, g.client.Create(g.t.Context(), csr))
	result, err := g.Reconcile(g.t.Context(), csr)
	fakecluster.Must(g.t, err)
	got := "ignored"
	if len(csr.Status.Conditions) > 0 {
		c := csr.Status.Conditions[0]
		got = fmt.Sprintf("%s %s: %s", c.Type, c.Reason, c.Message)
	} else if result.RequeueAfter > 0 {
		got = "waits"
	}
	if !strings.Contains(got, want) {
		g.t.Errorf("got %q, want %q", got, want)
	}
}

func TestATokenBindsANameToOneKey(t *testing.T) {
	g := newGate(t, fakecluster.Node("foreign", corev1.ConditionTrue))
	first := g.joining("web", "a")
	g.expect(first, "Approved NodekilnApproved: admitted a to pool web")
	bound := fakecluster.Get[api.KilnNode](t, g.live, "a").Spec
	g.expect(g.joining("web", "a"), "waits")
	g.expect(first, "Approved")
	if now := fakecluster.Get[api.KilnNode](t, g.live, "a").Spec; now.Pool != "web" || now.Identity.Key != bound.Identity.Key {
		t.Errorf("the name went from %+v to %+v", bound, now)
	}
	g.expect(g.joining("web", "foreign"), "Denied NodekilnDenied: Node foreign exists and belongs to no pool")
	g.expect(g.joining("web", "../b"), "Denied NodekilnDenied: the subject is not")
	g.expect(g.joining("later", "b"), "waits")
	kubeadm := g.joining("web", "b")
	kubeadm.Spec.Groups = []string{"system:bootstrappers"}
	g.expect(kubeadm, "ignored")
	if fakecluster.Get[api.KilnNode](t, g.live, "b") != nil {
		t.Error("a request that was not approved has bound its name")
	}
}

func TestAReinstalledMachineStartsAfresh(t *testing.T) {
	g := newGate(t, fakecluster.Node("a", corev1.ConditionUnknown), &api.KilnNode{
		ObjectMeta: fakecluster.Meta("a"), Status: api.KilnNodeStatus{Set: "old"},
		Spec: api.KilnNodeSpec{Pool: "web", Identity: api.Identity{Key: "old", Admitted: fakecluster.Ago(time.Hour)}},
	})
	g.expect(g.joining("web", "a"), "Approved")
	record, node := fakecluster.Get[api.KilnNode](t, g.live, "a"), fakecluster.Get[corev1.Node](t, g.live, "a")
	if record.Status.Set != "" || record.Spec.Identity.Key == "old" || !cluster.Starting(node) {
		t.Errorf("the record is %+v, and the taints are %v", record, node.Spec.Taints)
	}
}

func TestAMemberJoinsUnderOneOfItsOwnNames(t *testing.T) {
	g := newGate(t)
	for text, want := range map[string]string{
		"": "Denied " + proof.AskAgain + ": the pool lists members", "{": "Denied NodekilnDenied: the proof is not JSON",
		`{"version": 99}`: "upgrade the controller", `{"version": 1, "cluster": ["other"]}`: "the proof is for another cluster",
	} {
		csr := g.joining("cloud", fakecluster.Name)
		csr.Annotations[proof.Annotation] = text
		g.expect(csr, want)
	}
	g.expect(g.joining("cloud", "chosen"), "not chosen; remove `name`")

	g.cloud.Err = errors.New("throttled")
	g.expect(g.joining("cloud", fakecluster.Name), "waits")
	if len(g.said.Events) != 1 || !strings.Contains(<-g.said.Events, "CloudUnavailable") {
		t.Error("no event says that the cloud is silent")
	}
	g.cloud.Err = nil
	g.expect(g.joining("cloud", fakecluster.Name), "Approved "+proof.Proven)
	g.expect(g.joining("cloud", fakecluster.Instance), "has joined as "+fakecluster.Name+", and gets no second name")
}

func TestAServingCertificateNamesOnlyItsMachine(t *testing.T) {
	g := newGate(t)
	g.expect(g.joining("cloud", fakecluster.Name), "Approved")
	g.expect(g.joining("web", "plain"), "Approved")
	serving := func(user, subject, name, address string) *request {
		text, err := cert.MakeCSR(newKey(t), &pkix.Name{Organization: []string{"system:nodes"}, CommonName: nodePrefix + subject},
			[]string{name}, []net.IP{net.ParseIP(address)})
		fakecluster.Must(t, err)
		return &request{ObjectMeta: metav1.ObjectMeta{GenerateName: "csr-"}, Spec: csrSpec{
			Username: nodePrefix + user, Request: text, SignerName: certificatesv1.KubeletServingSignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageServerAuth, certificatesv1.UsageDigitalSignature},
		}}
	}
	const own, address = fakecluster.Name, fakecluster.Address
	g.expect(serving(own, own, own, address), "Approved "+proof.Proven)
	g.expect(serving(own, own, "kubernetes.default", address), `"kubernetes.default" is no name of`)
	g.expect(serving(own, own, own, "10.96.0.1"), "10.96.0.1 is no address of")
	g.expect(serving(own, "plain", own, address), "the subject is another node")
	g.expect(serving("plain", "plain", "plain", address), "ignored")
	g.cloud.Err = errors.New("throttled")
	g.expect(serving(own, own, own, address), "waits")
	g.cloud.Err = identity.ErrGone
	g.expect(serving(own, own, own, address), "is gone; find out who holds")
}
