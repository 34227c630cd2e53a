// Package identity checks the proofs of cloud machines, and looks those machines up.
package identity

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
)

const (
	// maxAge ends before STS itself would refuse a proof, after 15 minutes.
	maxAge   = 10 * time.Minute
	maxSkew  = 4 * time.Minute
	maxProof = 32 << 10
	// patience bounds all the calls for one answer.
	patience = 20 * time.Second
)

// Clouds connects to a cloud only once a proof or a record names it. Its zero value is ready.
type Clouds struct {
	aws   awsCloud
	azure azureCloud
}

// Machine is what a cloud says of one instance.
type Machine struct {
	// ID and VMID are as a KilnNode keeps them.
	ID, VMID string
	// Names holds what its Node may be called.
	Names []string
	// unnamed is true while EC2 lists a new instance without its DNS name.
	unnamed bool

	// own returns every name and address that it may serve under.
	own func(context.Context) ([]string, []netip.Addr, error)
}

// Refusal is a verdict on a request. Any other error says that none could be reached.
type Refusal struct {
	Message string
	// Again is true if the same machine may fare better with another request.
	Again bool
}

func (r *Refusal) Error() string { return r.Message }

func refuse(format string, args ...any) error { return &Refusal{Message: fmt.Sprintf(format, args...)} }

func askAgain(format string, args ...any) error {
	return &Refusal{Message: fmt.Sprintf(format, args...), Again: true}
}

var (
	// ErrGone says that an instance has ended for good.
	ErrGone = errors.New("the instance is gone")
	// ErrUnlisted says that EC2 knows no such instance, which is also true of a very new one.
	ErrUnlisted = errors.New("EC2 does not list the instance")
)

// Request is what a proof must fit.
type Request struct {
	Node string
	// Key is the public key of the CSR, in DER.
	Key []byte
	// Cluster holds the pins of this cluster's CAs.
	Cluster []string
	Members api.Members
}

// Check returns the member that made a proof.
func (c *Clouds) Check(ctx context.Context, text string, r Request) (m Machine, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var p proof.Proof
	switch {
	case text == "":
		return m, askAgain("the pool lists members, and the request has no proof of a cloud identity; boot a current image on a member, and on AWS give it an instance profile")
	case len(text) > maxProof || json.Unmarshal([]byte(text), &p) != nil:
		return m, refuse("the proof is not JSON of up to 32 KiB; let nodekiln-agent make the request")
	case p.Version != proof.Version:
		return m, askAgain("the proof has version %d; upgrade the controller", p.Version)
	case !slices.ContainsFunc(p.Cluster, func(pin string) bool { return slices.Contains(r.Cluster, pin) }):
		return m, refuse("the proof is for another cluster; put the CA of kube-public/cluster-info in cluster.ca or caHash")
	case p.AWS != nil && p.Azure == nil && len(r.Members.AWS) > 0:
		m, err = c.aws.check(ctx, *p.AWS, p.Binding(r.Key), r.Members.AWS)
	case p.Azure != nil && p.AWS == nil && len(r.Members.Azure) > 0:
		m, err = c.azure.check(ctx, *p.Azure, p.Binding(r.Key), r.Members.Azure)
	default:
		return m, refuse("the proof is from no cloud that the pool lists; add this machine to spec.members")
	}
	switch {
	case err != nil || slices.Contains(m.Names, r.Node):
		return m, err
	case m.unnamed:
		return m, m.nameAwaited()
	}
	return m, refuse("%s is called %s, not %s; remove `name` from the NodeConfig", m.ID, strings.Join(m.Names, " or "), r.Node)
}

func (m Machine) nameAwaited() error {
	return fmt.Errorf("EC2 lists no private DNS name for %s yet", m.ID)
}

// Find looks up the instance of a KilnNode.
func (c *Clouds) Find(ctx context.Context, identity api.Identity) (Machine, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if strings.HasPrefix(identity.Instance, "arn:") {
		return c.aws.find(ctx, identity.Instance)
	}
	return c.azure.find(ctx, identity)
}

// Owns refuses any name or address that is not the machine's.
func (m Machine) Owns(ctx context.Context, names []string, addresses []netip.Addr) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	ownNames, ownAddresses, err := m.own(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		if name != "" && slices.Contains(ownNames, strings.ToLower(name)) {
			continue
		}
		if m.unnamed {
			return m.nameAwaited()
		}
		return refuse("%.253q is no name of %s; let the kubelet ask for the machine's own", name, m.ID)
	}
	for _, address := range addresses {
		if !slices.Contains(ownAddresses, address.Unmap()) {
			return refuse("%s is no address of %s; let the kubelet ask for the machine's own", address, m.ID)
		}
	}
	return nil
}

func checkAge(made time.Time) error {
	if age := time.Since(made); age > maxAge || age < -maxSkew {
		return askAgain("the proof is stale: it is dated %s; if the next is too, check the clocks", made.UTC().Format(time.RFC3339))
	}
	return nil
}

// parseAddresses drops the fields that a cloud left empty.
func parseAddresses(texts []string) (addresses []netip.Addr) {
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// direct follows no redirect, so an answer comes from the host that was asked.
var direct = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
