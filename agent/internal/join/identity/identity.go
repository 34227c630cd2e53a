// Package identity joins a pool with its token, and with the cloud's proof of which machine this is.
package identity

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/agent/internal/cloud"
	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/join/token"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// Method returns the one for an instance. It serves every pool, since a token may not read whether its pool asks for a proof.
func Method(instance *journal.Instance) join.Method { return token.Method{Prover: prover{instance}} }

type prover struct{ instance *journal.Instance }

func (i prover) Prove(
	ctx context.Context, m *machine.Machine, config *api.NodeConfig, csr *certificatesv1.CertificateSigningRequest,
) error {
	block, _ := pem.Decode(csr.Spec.Request)
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return fmt.Errorf("reading back the certificate request: %w", err)
	}
	p := &proof.Proof{Version: proof.Version, Cluster: pins(config.Cluster)}
	if err := cloud.Prove(ctx, m, config, i.instance, p, p.Binding(request.RawSubjectPublicKeyInfo)); err != nil ||
		p.AWS == nil && p.Azure == nil {
		return err
	}
	text, err := json.Marshal(p)
	csr.Annotations = map[string]string{proof.Annotation: string(text)}
	return err
}

// pins come from the config alone: a cluster could publish another's CA beside its own.
func pins(c api.Cluster) (all []string) {
	if c.CAHash != "" {
		return []string{c.CAHash}
	}
	cas, _ := cert.ParseCertsPEM([]byte(c.CA)) // the config was validated
	for _, ca := range cas {
		all = append(all, cluster.Pin(ca))
	}
	return all
}
