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

// Applicant is a node that is to get, or to keep, its certificate.
type Applicant struct {
	Name   string
	Config *api.NodeConfig
	Method Method
	// First, unless it is nil, is stored with the certificate.
	First *journal.FirstJoin
}

// EnsureCredential keeps a credential that is still valid, so a reboot needs no token and no API server.
func EnsureCredential(ctx context.Context, m *machine.Machine, j *journal.Journal, a Applicant) error {
	member := &journal.Member{Name: a.Name, Method: a.Config.Cluster.Method(), Pool: a.Config.Pool, Trust: trustOf(a.Config.Cluster)}
	held, err := heldName(m)
	if err != nil {
		return err
	}
	if held != "" {
		member.Name = held
		return updateMember(m, j, a.Config, member)
	}
	credential, err := a.Method.Request(ctx, m, a.Config, a.Name)
	switch {
	case errors.Is(err, ErrAwaited):
		j.Member, j.Applied, j.Labels = nil, "", nil
		return cmp.Or(a.saveFirst(m), j.Save(), err)
	case j.Member != nil && exit.Code(err) == exit.BadInput:
		return fmt.Errorf("the node's certificate has expired or is lost, and %w", err)
	case err != nil:
		return err
	case m.DryRun:
		j.Member = member
		return nil
	}
	if err := a.saveFirst(m); err != nil {
		return err
	}

	member.Proven = credential.Proven
	if j.Member != nil {
		member.DNS, member.Service = j.Member.DNS, j.Member.Service
	}
	j.Member = member
	if err := m.WriteFile(kube.CAFile, credential.CA, 0o644); err != nil {
		return err
	}
	if !credential.Signs {
		return Install(m, j, credential.PEM)
	}
	if err := j.Save(); err != nil {
		return err
	}
	return m.WriteFile(kube.SignerFile, []byte(a.Name), 0o600)
}

func (a Applicant) saveFirst(m *machine.Machine) error {
	if a.First == nil {
		return nil
	}
	return a.First.Save(m)
}

// Install makes a certificate and its key the node's, in the kubelet's own layout, which lets it rotate.
func Install(m *machine.Machine, j *journal.Journal, pair []byte) error {
	// A kubelet that still runs would go on with the old certificate.
	delete(j.Units, kubelet.Unit)
	dated := path.Join(path.Dir(kube.CredentialFile), m.Clock.Now().Format("kubelet-client-2006-01-02-15-04-05.pem"))
	if err := errors.Join(m.WriteFile(dated, pair, 0o600), j.Save()); err != nil {
		return err
	}
	// The link comes last, and commits the join.
	if err := m.Symlink(m.Path(dated), kube.CredentialFile); err != nil {
		return err
	}
	return m.Remove(PendingKey)
}

// Certificate returns nil if the node has none that it could use.
func Certificate(m *machine.Machine) (*x509.Certificate, error) {
	text, err := m.ReadFile(kube.CredentialFile)
	if err != nil {
		return nil, fmt.Errorf("reading the node's certificate: %w", err)
	}
	if pair, err := tls.X509KeyPair(text, text); err == nil && m.Clock.Now().Before(pair.Leaf.NotAfter) {
		return pair.Leaf, nil
	}
	return nil, nil
}

// Fresh reports whether the machine has never had a credential.
func Fresh(m *machine.Machine, j *journal.Journal) bool {
	_, err := os.Lstat(m.Path(kube.CredentialFile))
	return err != nil && j.Member == nil && Name(m) == ""
}

// Name returns the name that the node's credential is for, if it has one.
func Name(m *machine.Machine) string {
	name, _ := heldName(m) // one that cannot be read is of no use
	return name
}

func heldName(m *machine.Machine) (string, error) {
	if name, err := m.ReadFile(kube.SignerFile); name != nil || err != nil {
		return string(name), err
	}
	held, err := Certificate(m)
	if held == nil {
		return "", err
	}
	return strings.TrimPrefix(held.Subject.CommonName, NodePrefix), nil
}

// Check refuses a config that describes another node than the one that joined. It changes nothing.
func Check(m *machine.Machine, joined *journal.Member, config *api.NodeConfig, name string) error {
	const remedy = "restore the NodeConfig, or run `nodekiln-agent reset` first"
	known, err := heldName(m)
	if known == "" {
		return err
	}
	if joined == nil {
		joined = &journal.Member{Method: config.Cluster.Method(), Pool: config.Pool} // the journal was lost
	}
	switch {
	case joined.Method != config.Cluster.Method():
		return exit.Refuse("this node joined in another way than `cluster` says; %s", remedy)
	case known != name:
		return exit.Refuse("this node joined as %s, not %s; %s", known, name, remedy)
	case joined.Pool != config.Pool:
		return exit.Refuse("this node joined with pool %q, not %q; %s", joined.Pool, config.Pool, remedy)
	// While the config is unchanged the CA file is not checked, since an operator may have rotated it.
	case config.Cluster.CA+config.Cluster.CAHash != "" && joined.Trust != trustOf(config.Cluster) &&
		!trusts(config.Cluster, m.Path(kube.CAFile)):
		return exit.Refuse("this node joined a cluster with another CA than the configured one; %s", remedy)
	}
	return nil
}

func updateMember(m *machine.Machine, j *journal.Journal, config *api.NodeConfig, member *journal.Member) error {
	if err := UpdateCA(m, j, config); err != nil {
		return err
	}
	// If the journal was lost, only a serving certificate tells that the node was proven.
	_, unproven := os.Stat(m.Path(kubelet.ServingFile))
	joined := cmp.Or(j.Member, &journal.Member{Proven: unproven == nil && !member.Enrols()})
	member.DNS, member.Service, member.Proven, member.Left = joined.DNS, joined.Service, joined.Proven, joined.Left
	member.Enrolled, member.NoPool = joined.Enrolled, joined.NoPool
	j.Member = member
	return errors.Join(j.Save(), m.Remove(PendingKey))
}

// ReplacesCA reports whether the config's trust differs from that which the node has taken over.
func ReplacesCA(j *journal.Journal, config *api.NodeConfig) bool {
	return j.Member == nil || j.Member.Trust != trustOf(config.Cluster)
}

// UpdateCA takes over what Check has let through: a CA bundle that overlaps the stored one.
func UpdateCA(m *machine.Machine, j *journal.Journal, config *api.NodeConfig) error {
	if !ReplacesCA(j, config) {
		return nil
	}
	if ca := config.Cluster.CA; ca != "" {
		if err := m.WriteFile(kube.CAFile, []byte(ca), 0o644); err != nil {
			return err
		}
	}
	if j.Member != nil {
		j.Member.Trust = trustOf(config.Cluster)
	}
	return j.Save()
}

func trustOf(c api.Cluster) string { return fetch.Sum([]byte(c.CA + c.CAHash)) }

func trusts(c api.Cluster, file string) bool {
	stored, _ := cert.CertsFromFile(file)             // none, if it cannot be read
	configured, _ := cert.ParseCertsPEM([]byte(c.CA)) // none, if there is a pin
	return slices.ContainsFunc(stored, func(ca *x509.Certificate) bool {
		return cluster.Pin(ca) == c.CAHash || slices.ContainsFunc(configured, ca.Equal)
	})
}
