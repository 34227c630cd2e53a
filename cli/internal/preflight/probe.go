package preflight

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"fmt"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	bootstrap "k8s.io/cluster-bootstrap/token/api"
	tokens "k8s.io/cluster-bootstrap/token/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// probePatience outlasts the ten seconds for which an API server remembers a refused token.
const probePatience = 20 * time.Second

// withProbe makes an object, judges until that is OK, and removes the object even after an interrupt.
func (c *Cluster) withProbe(ctx context.Context, object client.Object, judge func() checks.Check) (check checks.Check) {
	if err := c.Kube.Create(ctx, object); err != nil {
		return unknown("making the probe", err)
	}
	_ = retry.Poll(ctx, retry.RealClock, retry.Every(time.Second), probePatience, func() (bool, error) { // the last check stands
		check = judge()
		return check.Level != checks.Fault, nil
	})
	if err := c.Kube.Delete(context.WithoutCancel(ctx), object); client.IgnoreNotFound(err) != nil {
		return finding(checks.Warning, fmt.Sprintf("%s, and the probe %s is left: %v; delete it", check.Detail, object.GetName(), err))
	}
	return check
}

// probeToken makes one that never leaves this process but for its review, and expires in two minutes.
func (c *Cluster) probeToken(ctx context.Context) checks.Check {
	token, err := tokens.GenerateBootstrapToken()
	if err != nil {
		return unknown("making a token", err)
	}
	id, secret, _ := strings.Cut(token, ".")
	return c.withProbe(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: tokens.BootstrapTokenSecretName(id)},
		Type:       corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{
			bootstrap.BootstrapTokenIDKey: id, bootstrap.BootstrapTokenSecretKey: secret,
			bootstrap.BootstrapTokenUsageAuthentication: "true",
			bootstrap.BootstrapTokenDescriptionKey:      name,
			bootstrap.BootstrapTokenExpirationKey:       time.Now().Add(2 * time.Minute).UTC().Format(time.RFC3339),
		},
	}, func() checks.Check { return c.review(ctx, token) })
}

// probeSigner has a certificate signed whose key is never stored.
func (c *Cluster) probeSigner(ctx context.Context) checks.Check {
	csr := &certificatesv1.CertificateSigningRequest{ObjectMeta: metav1.ObjectMeta{GenerateName: name + "-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName, ExpirationSeconds: new(int32(600)),
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		}}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err == nil {
		csr.Spec.Request, err = cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:" + name, Organization: []string{"system:nodes"}},
			nil, nil)
	}
	if err != nil {
		return unknown("making a request", err)
	}
	return c.withProbe(ctx, csr, func() checks.Check {
		err := c.Kube.Get(ctx, client.ObjectKeyFromObject(csr), csr)
		if err == nil && len(csr.Status.Conditions) == 0 {
			csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{
				{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "Preflight"},
			}
			err = c.Kube.SubResource("approval").Update(ctx, csr)
		}
		// An administrator's request may be approved by the cluster in the same moment.
		if err != nil && !apierrors.IsConflict(err) {
			return unknown("approving the probe", err)
		} else if len(csr.Status.Certificate) == 0 {
			return finding(checks.Fault, noSigner)
		}
		return finding(checks.OK, "it has signed a probe")
	})
}
