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
	text, err := Sign(ctx, m, config, i.instance, pins(config.Cluster), request.RawSubjectPublicKeyInfo)
	if text != "" {
		csr.Annotations = map[string]string{proof.Annotation: text}
	}
	return err
}

// Sign returns a proof that is bound to a cluster's CAs and to a subject. It is empty if the machine has nothing to prove itself with.
func Sign(
	ctx context.Context, m *machine.Machine, config *api.NodeConfig, instance *journal.Instance, cas []string, subject []byte,
) (string, error) {
	p := &proof.Proof{Version: proof.Version, Cluster: cas}
	if err := cloud.Prove(ctx, m, config, instance, p, p.Binding(subject)); err != nil || p.AWS == nil && p.Azure == nil {
		return "", err
	}
	text, err := json.Marshal(p)
	return string(text), err
}

// pins come from the config alone: a cluster could publish another's CA beside its own.
func pins(c api.Cluster) []string {
	if c.CAHash != "" {
		return []string{c.CAHash}
	}
	return PinsOf([]byte(c.CA))
}

// PinsOf returns those of the CAs in a bundle that has been checked.
func PinsOf(bundle []byte) (all []string) {
	cas, _ := cert.ParseCertsPEM(bundle)
	for _, ca := range cas {
		all = append(all, cluster.Pin(ca))
	}
	return all
}
