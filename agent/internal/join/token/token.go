// Package token joins a cluster with a bootstrap token.
package token

import (
	"context"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// Method joins as `kubeadm join` does.
type Method struct {
	// Prover, if set, adds to the request what a token alone cannot show.
	Prover Prover
}

// Prover shows which machine a request comes from.
type Prover interface {
	Prove(ctx context.Context, m *machine.Machine, config *api.NodeConfig, csr *certificatesv1.CertificateSigningRequest) error
}

// Request checks the cluster's CA, and only then sends the token.
func (t Method) Request(ctx context.Context, m *machine.Machine, config *api.NodeConfig, node string) (join.Credential, error) {
	if m.DryRun {
		m.Changed("asked " + config.Cluster.Server + " for a certificate")
		return join.Credential{}, nil
	}
	trusted, err := discover(ctx, m, config.Cluster)
	if err != nil {
		return join.Credential{}, err
	}
	client, err := authenticate(ctx, m, config, trusted)
	if err != nil {
		return join.Credential{}, err
	}
	credential, err := applicant{machine: m, client: client, config: config, prover: t.Prover, name: node}.request(ctx)
	credential.CA = trusted.ca
	return credential, err
}
