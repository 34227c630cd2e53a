package fakenode

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"syscall"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// Token is the one that the cluster knows.
const Token = "abcdef.0123456789abcdef"

// Cluster is an API server, with a controller that admits the node. It speaks TLS, and checks tokens and certificates.
type Cluster struct {
	// IsDown refuses every connection.
	IsDown bool
	// Decision is what becomes of a request for a certificate. With none, it stays pending.
	Decision *certificatesv1.CertificateSigningRequestCondition
	// TokenPool is the pool of Token.
	TokenPool string
	// RoleIsUser is who a token of EKS is taken for. If it is empty, such a token is refused.
	RoleIsUser string
	// KubeletConfig is kubeadm's ConfigMap. If it is empty, nodes may not read that.
	KubeletConfig string
	// PodCount is how many pods the node has, of 110.
	PodCount int

	// Node and Record are nil while there is none.
	Node     *corev1.Node
	Record   *api.KilnNode
	Pods     map[string]*corev1.Pod
	Requests map[string]*certificatesv1.CertificateSigningRequest
	Events   []string
	// Sets and Inventories are by name. An inventory is stored as soon as a report holds it.
	Sets        map[string]*api.KilnPackageSet
	Inventories map[string]*api.KilnInventory
	// Reports counts the writes of the record's status.
	Reports int

	node   *Node
	server *httptest.Server
	ca     *x509.Certificate
	key    *ecdsa.PrivateKey
}

func newCluster(n *Node) *Cluster {
	c := &Cluster{
		node: n, TokenPool: Pool, KubeletConfig: "clusterDNS: [10.96.0.10]\nmaxPods: 50\n",
		Decision: &certificatesv1.CertificateSigningRequestCondition{Type: certificatesv1.CertificateApproved},
		Requests: map[string]*certificatesv1.CertificateSigningRequest{}, Pods: map[string]*corev1.Pod{},
	}
	var err error
	c.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	n.Must(err)
	c.ca, err = cert.NewSelfSignedCACert(cert.Config{CommonName: "kubernetes"}, c.key)
	n.Must(err)
	serving := c.sign(&x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}}, c.key.Public())
	clients := x509.NewCertPool()
	clients.AddCert(c.ca)
	c.server = httptest.NewUnstartedServer(c.routes())
	c.server.Config.ErrorLog = log.New(io.Discard, "", 0) // tests have handshakes fail
	c.server.TLS = &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{serving.Raw}, PrivateKey: c.key}},
		ClientAuth:   tls.VerifyClientCertIfGiven, ClientCAs: clients,
	}
	c.server.StartTLS()
	n.t.Cleanup(func() {
		c.server.CloseClientConnections()
		c.server.Close()
	})
	return c
}

// CertificateLasts is the life of each certificate that the cluster signs.
const CertificateLasts = 365 * 24 * time.Hour

func (c *Cluster) sign(template *x509.Certificate, key crypto.PublicKey) *x509.Certificate {
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), c.node.Clock.Now().Add(CertificateLasts)
	der, err := x509.CreateCertificate(rand.Reader, template, c.ca, key, c.key)
	signed, errParse := x509.ParseCertificate(der)
	c.node.Must(err, errParse)
	return signed
}

func encode(certificate *x509.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
}

// CA returns the cluster's, in PEM.
func (c *Cluster) CA() string { return string(encode(c.ca)) }

func (c *Cluster) access() api.Cluster {
	return api.Cluster{Server: c.server.URL, Token: Token, CAHash: cluster.Pin(c.ca)}
}

func (c *Cluster) kubeconfig() string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "a", "contexts": [{"name": "a",
		"context": {"cluster": "a"}}],
		"clusters": [{"name": "a", "cluster": {"server": %q, "certificate-authority-data": %q}}]}`,
		c.server.URL, base64.StdEncoding.EncodeToString(encode(c.ca)))
}

// register is the kubelet's part. It comes before each request.
func (c *Cluster) register() {
	kubelet := c.node.units[kubeletUnit]
	if kubelet == nil || kubelet.registered {
		return
	}
	kubelet.registered = true
	c.Node = cmp.Or(c.Node, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: Name, Labels: map[string]string{}}, Status: corev1.NodeStatus{
		Allocatable: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("110")},
		NodeInfo:    corev1.NodeSystemInfo{ContainerRuntimeVersion: "containerd://" + BakedVersions[api.Containerd]},
	}})
}

type clusterDialer struct{ *process }

func (d clusterDialer) Connect(config rest.Config) (kube.Client, error) {
	// client-go would run the plugin on the test's own machine.
	if config.ExecProvider != nil {
		config.ExecProvider, config.BearerToken = nil, eksPrefix
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return gate{d.process, next} })
	return kube.Direct{}.Connect(config)
}

// gate lets a request go nowhere but to the test's own server.
type gate struct {
	*process

	next http.RoundTripper
}

func (g gate) RoundTrip(request *http.Request) (*http.Response, error) {
	leave := g.enter()
	open := !g.Cluster.IsDown && request.URL.Host == g.Cluster.server.Listener.Addr().String()
	leave()
	if !open {
		return nil, syscall.ECONNREFUSED
	}
	return g.next.RoundTrip(request)
}
