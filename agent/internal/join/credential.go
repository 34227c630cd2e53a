package join

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// ensureCredential keeps a certificate that is still valid, so a reboot needs no token.
func ensureCredential(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig, name string, first *journal.FirstJoin) error {
	member := &journal.Member{Name: name, Pool: config.Pool, Trust: trustOf(config.Cluster)}
	held, err := Certificate(m)
	if err != nil {
		return err
	}
	if held != nil {
		return keep(m, j, config.Cluster.CA, member)
	}
	if config.Adopted {
		return errors.New("the kubelet's certificate has expired or is lost; renew it with the tool that joined this node")
	}
	if m.DryRun {
		m.Changed("asked " + config.Cluster.Server + " for a certificate")
		j.Member = member
		return nil
	}
	t, err := discover(ctx, config.Cluster)
	if err != nil {
		return err
	}
	client, err := authenticate(ctx, config, t)
	if j.Member != nil && exit.Code(err) == exit.BadInput {
		return fmt.Errorf("the node's certificate has expired or is lost, and %w", err)
	} else if err != nil {
		return err
	}
	credential, err := applicant{m, client, config, j.Instance, name}.request(ctx)
	if err != nil {
		return err
	}
	if first != nil {
		if err := first.Save(m); err != nil {
			return err
		}
	}

	// A kubelet that still runs would go on with the old certificate.
	delete(j.Units, kubelet.Unit)
	member.Proven = credential.proven
	if j.Member != nil {
		member.DNS, member.Service = j.Member.DNS, j.Member.Service
	}
	// The kubelet's own layout, which lets it rotate. The link comes last, and commits the join.
	dated := path.Join(path.Dir(kube.CredentialFile), time.Now().Format("kubelet-client-2006-01-02-15-04-05.pem"))
	j.Member = member
	if err := errors.Join(m.WriteFile(kube.CAFile, t.ca, 0o644), m.WriteFile(dated, credential.pem, 0o600), j.Save()); err != nil {
		return err
	}
	if err := m.Symlink(dated, kube.CredentialFile); err != nil {
		return err
	}
	return m.Remove(pendingKey)
}

// Certificate returns nil if the node has none that it could use.
func Certificate(m *machine.Machine) (*x509.Certificate, error) {
	text, err := m.ReadFile(kube.CredentialFile)
	if err != nil {
		return nil, fmt.Errorf("reading the node's certificate: %w", err)
	}
	if pair, err := tls.X509KeyPair(text, text); err == nil && time.Now().Before(pair.Leaf.NotAfter) {
		return pair.Leaf, nil
	}
	return nil, nil
}

// Fresh reports whether the machine has never had a certificate, and is to get one from the agent.
func Fresh(m *machine.Machine, j *journal.Journal, config *api.NodeConfig) bool {
	_, err := os.Lstat(m.Path(kube.CredentialFile))
	return err != nil && j.Member == nil && !config.Adopted
}

// Name returns the name in the node's certificate, if it has one.
func Name(m *machine.Machine) string {
	if held, _ := Certificate(m); held != nil {
		return strings.TrimPrefix(held.Subject.CommonName, nodePrefix)
	}
	return ""
}

// Check refuses a config that describes another node than the one that joined. It changes nothing.
func Check(m *machine.Machine, joined *journal.Member, config *api.NodeConfig, name string) error {
	const remedy = "restore the NodeConfig, or run `nodekiln-agent reset` first"
	held, err := Certificate(m)
	if held == nil {
		return err
	}
	if joined == nil {
		joined = &journal.Member{Pool: config.Pool} // the journal was lost
	}
	switch known := strings.TrimPrefix(held.Subject.CommonName, nodePrefix); {
	case known != name:
		return exit.Refuse("this node joined as %s, not %s; %s", known, name, remedy)
	case joined.Pool != config.Pool:
		return exit.Refuse("this node joined with pool %q, not %q; %s", joined.Pool, config.Pool, remedy)
	// While the config is unchanged the CA file is not checked, since an operator may have rotated it.
	case !config.Adopted && joined.Trust != trustOf(config.Cluster) && !trusts(config.Cluster, m.Path(kube.CAFile)):
		return exit.Refuse("this node joined a cluster with another CA than the configured one; %s", remedy)
	}
	return nil
}

// keep takes over what Check has let through: a CA bundle that overlaps the stored one.
func keep(m *machine.Machine, j *journal.Journal, ca string, member *journal.Member) error {
	// If the journal was lost, only a serving certificate tells that the node was proven.
	_, unproven := os.Stat(m.Path(kubelet.ServingFile))
	joined := cmp.Or(j.Member, &journal.Member{Proven: unproven == nil})
	if ca != "" && joined.Trust != member.Trust {
		if err := m.WriteFile(kube.CAFile, []byte(ca), 0o644); err != nil {
			return err
		}
	}
	member.DNS, member.Service, member.Proven, member.Left = joined.DNS, joined.Service, joined.Proven, joined.Left
	j.Member = member
	return errors.Join(j.Save(), m.Remove(pendingKey))
}

func trustOf(c api.Cluster) string { return fetch.Sum([]byte(c.CA + c.CAHash)) }

func trusts(c api.Cluster, file string) bool {
	stored, _ := cert.CertsFromFile(file)             // none, if it cannot be read
	configured, _ := cert.ParseCertsPEM([]byte(c.CA)) // none, if there is a pin
	return slices.ContainsFunc(stored, func(ca *x509.Certificate) bool {
		return cluster.Pin(ca) == c.CAHash || slices.ContainsFunc(configured, ca.Equal)
	})
}
