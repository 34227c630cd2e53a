//go:build lab

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"net"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// newRequest returns a kubelet's request for a new key, and that key's public half.
func newRequest(t *testing.T, node string, names []string, addresses []net.IP) (*certificatesv1.CertificateSigningRequest, []byte) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	lab.Must(t, err)
	public, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	lab.Must(t, err)
	request, err := cert.MakeCSR(key, &pkix.Name{Organization: []string{"system:nodes"}, CommonName: "system:node:" + node}, names,
		addresses)
	lab.Must(t, err)
	return &certificatesv1.CertificateSigningRequest{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: request, SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		}}, public
}

func (p *cloudPool) requestServing(t *testing.T, node, name, address string) string {
	t.Helper()
	csr, _ := newRequest(t, node, []string{name}, []net.IP{net.ParseIP(address)})
	csr.Spec.SignerName, csr.Spec.Usages[1] = certificatesv1.KubeletServingSignerName, certificatesv1.UsageServerAuth
	config := rest.CopyConfig(p.Admin)
	config.Impersonate = rest.ImpersonationConfig{UserName: "system:node:" + node, Groups: []string{"system:nodes"}}
	lab.Must(t, lab.Connect(t, config).Create(t.Context(), csr))
	return csr.Name
}

// present sends a request with the pool's token, and with the proof that prove makes for its key.
func (p *cloudPool) present(t *testing.T, node string, prove func(key []byte) string) string {
	t.Helper()
	csr, key := newRequest(t, node, nil, nil)
	csr.Annotations = map[string]string{proof.Annotation: prove(key)}
	config := rest.AnonymousClientConfig(p.Admin)
	config.BearerToken = p.token.Token
	lab.Must(t, lab.Connect(t, config).Create(t.Context(), csr))
	return p.decision(t, csr.Name)
}

// secondName asks with a sound proof, as anyone on the instance could.
func (p *cloudPool) secondName(t *testing.T) {
	lab.Contains(t, p.present(t, p.instance.ID, func(key []byte) string {
		made := &proof.Proof{Version: proof.Version, Cluster: []string{p.token.CAHash}}
		made.AWS = &proof.AWS{Region: p.instance.Region(), Query: p.instance.Presign(proof.Header, made.Binding(key), time.Now()).Encode()}
		text, err := json.Marshal(made)
		lab.Must(t, err)
		return string(text)
	}), "Denied", "has joined as "+p.instance.Name())
}

func (p *cloudPool) replayed(t *testing.T) {
	var all certificatesv1.CertificateSigningRequestList
	lab.Must(t, p.List(t.Context(), &all))
	for node, cloud := range map[string]string{p.instance.Name(): `"aws"`, "web000000": `"azure"`} {
		var public string
		for _, csr := range all.Items {
			if text := csr.Annotations[proof.Annotation]; strings.Contains(text, cloud) {
				public = text
			}
		}
		lab.Contains(t, p.present(t, node, func([]byte) string { return public }),
			"Denied: the proof was not signed for this key and cluster")

		const elsewhere = "sha256:0000"
		for _, c := range []struct {
			signedFor, says string
			age             time.Duration
			want            string
		}{
			// This one is sound, and so gets as far as the name.
			{p.token.CAHash, p.token.CAHash, 0, "is alive under another key"},
			{p.token.CAHash, p.token.CAHash, 11 * time.Minute, "the proof is stale"},
			{elsewhere, elsewhere, 0, "the proof is for another cluster"},
			{elsewhere, p.token.CAHash, 0, "not signed for this key and cluster"},
		} {
			lab.Contains(t, p.present(t, node, func(key []byte) string {
				made, at := &proof.Proof{Version: proof.Version, Cluster: []string{c.signedFor}}, time.Now().Add(-c.age)
				if cloud == `"aws"` {
					made.AWS = &proof.AWS{
						Region: p.instance.Region(), Query: p.instance.Presign(proof.Header, made.Binding(key), at).Encode(),
					}
				} else {
					made.Azure = &proof.Azure{ResourceID: p.machine.ID, Document: p.machine.Attest(proof.Nonce(made.Binding(key)), at)}
				}
				made.Cluster = []string{c.says}
				text, err := json.Marshal(made)
				lab.Must(t, err)
				return string(text)
			}), "Denied", c.want)
		}
	}
}
