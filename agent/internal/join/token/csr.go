package token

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

	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	csrPath = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
	// csrPatience ends an attempt, so that it is reported and the config is read again. The request stays.
	csrPatience = 30 * time.Second
)

// applicant asks for one node's certificate.
type applicant struct {
	machine *machine.Machine
	client  kube.Client
	config  *api.NodeConfig
	prover  Prover
	name    string
}

func (a applicant) request(ctx context.Context) (join.Credential, error) {
	key, err := loadKey(a.machine)
	if err != nil {
		return join.Credential{}, fmt.Errorf("making the kubelet's key: %w", err)
	}
	csr, err := newCSR(key, a.name, a.config.Pool)
	if err != nil {
		return join.Credential{}, fmt.Errorf("making the certificate request: %w", err)
	}
	if a.prover != nil {
		if err := a.prover.Prove(ctx, a.machine, a.config, csr); err != nil {
			return join.Credential{}, err
		}
	}
	if _, err := kube.Create(ctx, a.client, csrPath, csr); err != nil && !apierrors.IsAlreadyExists(err) {
		return join.Credential{}, fmt.Errorf("asking for a certificate: %w; check that the token may create CSRs", err)
	}
	if csr, err = a.awaitDecision(ctx, csr.Name); err != nil {
		return join.Credential{}, err
	}
	var proven bool
	for _, c := range csr.Status.Conditions {
		if refuses(c) {
			// The request is named after the key, so only a new key can ask again.
			return join.Credential{}, errors.Join(a.refusal(c, csr.Name), a.machine.Remove(join.PendingKey))
		}
		proven = proven || c.Reason == proof.Proven
	}
	if _, err := tls.X509KeyPair(csr.Status.Certificate, key); err != nil {
		return join.Credential{}, fmt.Errorf("the certificate of CSR %s does not fit: %w; delete that CSR", csr.Name, err)
	}
	return join.Credential{PEM: slices.Concat(csr.Status.Certificate, key), Proven: proven}, nil
}

func refuses(c certificatesv1.CertificateSigningRequestCondition) bool {
	return c.Type == certificatesv1.CertificateDenied || c.Type == certificatesv1.CertificateFailed
}

// refusal is terminal, unless a fresh proof may fare better.
func (a applicant) refusal(c certificatesv1.CertificateSigningRequestCondition, csr string) error {
	if c.Reason == proof.AskAgain && a.prover != nil {
		return fmt.Errorf("the cluster refuses this node for now: %s", c.Message)
	}
	return exit.Refuse("the cluster refuses this node: %s", cmp.Or(c.Message, "see `kubectl describe csr "+csr+"`"))
}

// loadKey keeps the key across a power cut, because the controller binds the name to the first one.
func loadKey(m *machine.Machine) ([]byte, error) {
	key, err := m.ReadFile(join.PendingKey)
	if _, damaged := keyutil.ParsePrivateKeyPEM(key); err != nil || damaged == nil {
		return key, err
	}
	if key, err = keyutil.MakeEllipticPrivateKeyPEM(); err != nil {
		return nil, err
	}
	return key, m.WriteFile(join.PendingKey, key, 0o600)
}

func newCSR(key []byte, node, pool string) (*certificatesv1.CertificateSigningRequest, error) {
	signer, err := keyutil.ParsePrivateKeyPEM(key)
	if err != nil {
		return nil, err
	}
	request, err := cert.MakeCSR(signer, &pkix.Name{Organization: []string{"system:nodes"}, CommonName: join.NodePrefix + node}, nil, nil)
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
func (a applicant) awaitDecision(ctx context.Context, name string) (csr *certificatesv1.CertificateSigningRequest, err error) {
	err = retry.Poll(ctx, a.machine.Clock, retry.Growing(20*time.Millisecond, 2*time.Second), csrPatience, func() (bool, error) {
		if csr, err = kube.Get[certificatesv1.CertificateSigningRequest](ctx, a.client, csrPath+"/"+name); err != nil {
			return false, fmt.Errorf("reading CSR %s: %w", name, err)
		}
		return len(csr.Status.Certificate) > 0 || slices.ContainsFunc(csr.Status.Conditions, refuses), nil
	})
	switch {
	case !errors.Is(err, retry.ErrTimeout):
		return csr, err
	case len(csr.Status.Conditions) > 0:
		return nil, fmt.Errorf("CSR %s is approved but not signed yet; check kube-controller-manager", name)
	case a.config.Pool != "":
		return nil, fmt.Errorf("CSR %s is not approved yet; check that the controller runs, and `kubectl describe kilnpool %s`", name,
			a.config.Pool)
	}
	return nil, fmt.Errorf("CSR %s is not approved yet; run `kubectl certificate approve %[1]s`", name)
}
