package admit

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

// claim is what a well-formed request asks for.
type claim struct {
	node, pool, key string
	publicKey       []byte
	// instance and vmID are set once they are proven.
	instance, vmID string
	// names are all that the instance could ask for.
	names []string
}

// poolOf returns the pool whose token made a pending request for a kubelet's
// certificate. Any other request is left to others, and is never approved here.
func poolOf(csr *certificatesv1.CertificateSigningRequest) (string, bool) {
	if csr.Spec.SignerName != certificatesv1.KubeAPIServerClientKubeletSignerName || len(csr.Status.Conditions) > 0 {
		return "", false
	}
	for _, group := range csr.Spec.Groups {
		if pool, ok := strings.CutPrefix(group, api.PoolGroupPrefix); ok {
			return pool, true
		}
	}
	return "", false
}

// parse accepts only what a kubelet's own request would hold.
func parse(spec certificatesv1.CertificateSigningRequestSpec, pool string) (claim, error) {
	groups := sets.New(spec.Groups...).Delete("system:authenticated")
	if !strings.HasPrefix(spec.Username, "system:bootstrap:") || !groups.Equal(sets.New("system:bootstrappers", api.PoolGroupPrefix+pool)) {
		return claim{}, errors.New(
			"the credential is not a bootstrap token with the pool's group alone; use one from `nodekiln token create`")
	}
	request, err := decode(spec, certificatesv1.UsageClientAuth)
	if err == nil && len(request.DNSNames)+len(request.IPAddresses)+len(request.EmailAddresses)+len(request.URIs) > 0 {
		err = errors.New("the request has subject alternative names")
	}
	if err != nil {
		return claim{}, fmt.Errorf("%w; let nodekiln-agent make the request", err)
	}
	key := request.RawSubjectPublicKeyInfo
	return claim{node: strings.TrimPrefix(request.Subject.CommonName, nodePrefix), pool: pool, key: fetch.Sum(key), publicKey: key}, nil
}

const nodePrefix = "system:node:"

func decode(spec certificatesv1.CertificateSigningRequestSpec, usage certificatesv1.KeyUsage) (*x509.CertificateRequest, error) {
	usages := sets.New(spec.Usages...).Delete(certificatesv1.UsageKeyEncipherment)
	if !usages.Equal(sets.New(certificatesv1.UsageDigitalSignature, usage)) {
		return nil, fmt.Errorf("the usages are not those of a kubelet's certificate for %s", usage)
	}
	block, _ := pem.Decode(spec.Request)
	if block == nil {
		return nil, errors.New("the request is not PEM")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err == nil {
		err = request.CheckSignature()
	}
	if err != nil {
		return nil, fmt.Errorf("reading the request: %w", err)
	}
	name, isNode := strings.CutPrefix(request.Subject.CommonName, nodePrefix)
	if !isNode || validation.IsDNS1123Subdomain(name) != nil || !slices.Equal(request.Subject.Organization, []string{"system:nodes"}) {
		return nil, errors.New("the subject is not O=system:nodes, CN=system:node:NAME")
	}
	return request, nil
}
