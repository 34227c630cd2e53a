package join

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// Method gets a node its credential for a cluster. Each has a folder of its own, and package setup chooses among them.
type Method interface {
	// Request is called only while the node has no valid credential. In a dry run it asks for nothing.
	Request(ctx context.Context, m *machine.Machine, config *api.NodeConfig, node string) (Credential, error)
}

// Credential is what a Method has got.
type Credential struct {
	// CA is the cluster's, in PEM.
	CA []byte
	// PEM holds the kubelet's certificate, followed by its key.
	PEM []byte
	// Signs is true if there is no certificate, since the node signs its own tokens.
	Signs bool
	// Proven is true if the controller knows which cloud machine this is.
	Proven bool
}

// ErrAwaited is what a Method returns for a machine that is in no cluster, and that another program is to join.
var ErrAwaited = errors.New("the machine is ready to be joined")

const (
	// PendingKey is where a Method keeps the key that it has asked with. It is removed once the node has its certificate.
	PendingKey = journal.Dir + "/join.key"
	// NodePrefix stands before a node's name in its user name.
	NodePrefix = "system:node:"
)

// Unreachable tells a wrong config, which is terminal, from a failure that may pass.
func Unreachable(ctx context.Context, m *machine.Machine, server string, err error) error {
	if wrongName, ok := errors.AsType[x509.HostnameError](err); ok {
		return exit.Refuse("%w; put one of those names in cluster.server", wrongName)
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return exit.Refuse("the certificate of %s is not signed by the configured CA; check cluster.server, and cluster.ca or caHash",
			server)
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		if now, err := kube.ServerTime(ctx, m.Cluster, server); err == nil && kube.Skew(m.Clock, now) != "" {
			return fmt.Errorf("%s, whose certificate it therefore refuses; check the time service", kube.Skew(m.Clock, now))
		}
		return fmt.Errorf("the certificate of %s is not valid at this time; renew it, or check the clock", server)
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		// Not in its own words, which name a new port each time.
		cause := "gives no answer for"
		if lookup.IsNotFound {
			cause = "does not know"
		}
		return fmt.Errorf("the resolver %s %s; check it, or put an address in cluster.server", cause, lookup.Name)
	}
	return fmt.Errorf("reaching the API server: %w; check cluster.server and the network", err)
}
