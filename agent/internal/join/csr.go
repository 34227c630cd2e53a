package join

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	// pendingKey outlasts a power cut, because the controller binds the name to the first key.
	pendingKey = journal.Dir + "/join.key"
	csrPath    = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
	// csrPatience ends an attempt, so that it is reported and the config is read again. The request stays.
	csrPatience = 30 * time.Second
	nodePrefix  = "system:node:"
)

// applicant asks for one node's certificate.
type applicant struct {
	machine *machine.Machine
	client  kube.Client
	config  *api.NodeConfig
	// instance is nil off cloud.
	instance *journal.Instance
	name     string
}

type credential struct {
	// pem holds the kubelet's certificate, followed by its key.
	pem    []byte
	proven bool
}

func (a applicant) request(ctx context.Context) (credential, error) {
	key, err := loadKey(a.machine)
	if err != nil {
		return credential{}, fmt.Errorf("making the kubelet's key: %w", err)
	}
	csr, err := newCSR(key, a.name, a.config.Pool)
	if err != nil {
		return credential{}, fmt.Errorf("making the certificate request: %w", err)
	}
	if err := a.attachProof(ctx, csr); err != nil {
		return credential{}, err
	}
	if _, err := kube.Create(ctx, a.client, csrPath, csr); err != nil && !apierrors.IsAlreadyExists(err) {
		return credential{}, fmt.Errorf("asking for a certificate: %w; check that the token may create CSRs", err)
	}
	if csr, err = awaitDecision(ctx, a.client, csr.Name, a.config.Pool); err != nil {
		return credential{}, err
	}
	var proven bool
	for _, c := range csr.Status.Conditions {
		if refuses(c) {
			// The request is named after the key, so only a new key can ask again.
			return credential{}, errors.Join(a.refusal(c, csr.Name), a.machine.Remove(pendingKey))
		}
		proven = proven || c.Reason == proof.Proven
	}
	if _, err := tls.X509KeyPair(csr.Status.Certificate, key); err != nil {
		return credential{}, fmt.Errorf("the certificate of CSR %s does not fit: %w; delete that CSR", csr.Name, err)
	}
	return credential{slices.Concat(csr.Status.Certificate, key), proven}, nil
}

func refuses(c certificatesv1.CertificateSigningRequestCondition) bool {
	return c.Type == certificatesv1.CertificateDenied || c.Type == certificatesv1.CertificateFailed
}

// refusal is terminal, unless a fresh proof may fare better.
func (a applicant) refusal(c certificatesv1.CertificateSigningRequestCondition, csr string) error {
	if c.Reason == proof.AskAgain && a.instance != nil {
		return fmt.Errorf("the cluster refuses this node for now: %s", c.Message)
	}
	return exit.Refuse("the cluster refuses this node: %s", cmp.Or(c.Message, "see `kubectl describe csr "+csr+"`"))
}

func loadKey(m *machine.Machine) ([]byte, error) {
	key, err := m.ReadFile(pendingKey)
	if _, damaged := keyutil.ParsePrivateKeyPEM(key); err != nil || damaged == nil {
		return key, err
	}
	if key, err = keyutil.MakeEllipticPrivateKeyPEM(); err != nil {
		return nil, err
	}
	return key, m.WriteFile(pendingKey, key, 0o600)
}

func newCSR(key []byte, node, pool string) (*certificatesv1.CertificateSigningRequest, error) {
	signer, err := keyutil.ParsePrivateKeyPEM(key)
	if err != nil {
		return nil, err
	}
	request, err := cert.MakeCSR(signer, &pkix.Name{Organization: []string{"system:nodes"}, CommonName: nodePrefix + node}, nil, nil)
	return &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: "node-csr-" + fetch.Sum(fmt.Appendf(nil, "%s %s %s", node, pool, key))[:32]},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:    request,
			SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	}, err
}

// awaitDecision polls, since a pool's token may not watch.
func awaitDecision(ctx context.Context, client kube.Client, name, pool string) (*certificatesv1.CertificateSigningRequest, error) {
	pace := retry.Backoff{Next: 20 * time.Millisecond, Most: 2 * time.Second}
	for start := time.Now(); ; {
		if err := pace.Sleep(ctx); err != nil {
			return nil, err
		}
		csr, err := kube.Get[certificatesv1.CertificateSigningRequest](ctx, client, csrPath+"/"+name)
		if err != nil {
			return nil, fmt.Errorf("reading CSR %s: %w", name, err)
		}
		switch {
		case len(csr.Status.Certificate) > 0, slices.ContainsFunc(csr.Status.Conditions, refuses):
			return csr, nil
		case time.Since(start) < csrPatience:
		case len(csr.Status.Conditions) > 0:
			return nil, fmt.Errorf("CSR %s is approved but not signed yet; check kube-controller-manager", name)
		case pool != "":
			return nil, fmt.Errorf("CSR %s is not approved yet; check that the controller runs, and `kubectl describe kilnpool %s`", name, pool)
		default:
			return nil, fmt.Errorf("CSR %s is not approved yet; run `kubectl certificate approve %[1]s`", name)
		}
	}
}
