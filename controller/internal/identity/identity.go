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

// Cloud is all that the controller needs to know of one. Each has a folder of its own, and connects only once it is asked.
type Cloud interface {
	// Made reports whether a proof has this cloud's part.
	Made(p proof.Proof) bool
	// IsListed reports whether a pool has members in this cloud.
	IsListed(members api.Members) bool
	// Check returns the member whose signature covers binding.
	Check(ctx context.Context, p proof.Proof, binding string, members api.Members) (Machine, error)
	// Has reports whether the id of an instance is one of this cloud's.
	Has(instance string) bool
	// Find returns ErrGone for an instance that has ended.
	Find(ctx context.Context, id api.Identity) (Machine, error)
}

// Clouds are those that the controller knows.
type Clouds []Cloud

// Machine is what a cloud says of one instance.
type Machine struct {
	// ID and VMID are as a KilnNode keeps them.
	ID, VMID string
	// Names holds what its Node may be called.
	Names []string
	// NameAwaited is set while the cloud lists a new instance without all its names.
	NameAwaited error

	// FitIn says how closely a pool's members name it. Only Check sets it.
	FitIn func(api.Members) Fit

	// ServesAs returns every name and address that it may serve under.
	ServesAs func(context.Context) ([]string, []netip.Addr, error)
}

// Fit decides among pools of which one machine is a member. The closest takes it.
type Fit int

// The fits, from least to most.
const (
	NoFit Fit = iota
	// BroadFit is by a role or a resource group, and NarrowFit by an Auto Scaling group or a scale set.
	BroadFit
	NarrowFit
)

// Refusal is a verdict on a request. Any other error says that none could be reached.
type Refusal struct {
	Message string
	// Again is true if the same machine may fare better with another request.
	Again bool
}

func (r *Refusal) Error() string { return r.Message }

// Refuse returns a final Refusal.
func Refuse(format string, args ...any) error { return &Refusal{Message: fmt.Sprintf(format, args...)} }

// AskAgain returns a Refusal that a later request may not meet.
func AskAgain(format string, args ...any) error {
	return &Refusal{Message: fmt.Sprintf(format, args...), Again: true}
}

var (
	// ErrGone says that an instance has ended for good.
	ErrGone = errors.New("the instance is gone")
	// ErrUnlisted says that the cloud knows no such instance, which is also true of a very new one.
	ErrUnlisted = errors.New("does not list the instance")
)

// Request is what a proof must fit.
type Request struct {
	Node string
	// Key is the public key of the CSR, in DER, or what stands for one on a Node that has registered.
	Key []byte
	// HasRegistered is true if the cluster has admitted the Node under its name already.
	HasRegistered bool
	// Cluster holds the pins of this cluster's CAs.
	Cluster []string
	Members api.Members
}

// Check returns the member that made a proof.
func (c Clouds) Check(ctx context.Context, text string, r Request) (m Machine, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var p proof.Proof
	switch {
	case text == "":
		return m, AskAgain("the pool lists members, and the request has no proof of a cloud identity; " +
			"boot a current image on a member, and on AWS give it an instance profile")
	case len(text) > maxProof || json.Unmarshal([]byte(text), &p) != nil:
		return m, Refuse("the proof is not JSON of up to 32 KiB; let nodekiln-agent make the request")
	case p.Version != proof.Version:
		return m, AskAgain("the proof has version %d; upgrade the controller", p.Version)
	case !slices.ContainsFunc(p.Cluster, func(pin string) bool { return slices.Contains(r.Cluster, pin) }):
		return m, Refuse("the proof is for another cluster; put this cluster's CA in cluster.ca or caHash")
	}
	if !r.HasRegistered {
		// Anyone who may assume any role of the account can name a session after an instance. Only the Node's name tells them apart.
		r.Members.AWS = slices.DeleteFunc(slices.Clone(r.Members.AWS), func(m api.AWSMember) bool { return m.Role == "" })
	}
	makers := slices.DeleteFunc(slices.Clone(c), func(cloud Cloud) bool { return !cloud.Made(p) })
	if len(makers) != 1 || !makers[0].IsListed(r.Members) {
		return m, Refuse("the proof is from no cloud that the pool lists; add this machine to spec.members")
	}
	m, err = makers[0].Check(ctx, p, p.Binding(r.Key), r.Members)
	switch {
	case err != nil || slices.Contains(m.Names, r.Node):
		return m, err
	case m.NameAwaited != nil:
		return m, m.NameAwaited
	}
	remedy := "remove `name` from the NodeConfig"
	if r.HasRegistered {
		remedy = "have the Node register under that name, or list it by members.nodeLabels"
	}
	return m, Refuse("%s is called %s, not %s; %s", m.ID, strings.Join(m.Names, " or "), r.Node, remedy)
}

// Find looks up the instance of a KilnNode.
func (c Clouds) Find(ctx context.Context, identity api.Identity) (Machine, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, cloud := range c {
		if cloud.Has(identity.Instance) {
			return cloud.Find(ctx, identity)
		}
	}
	return Machine{}, fmt.Errorf("%s is the id of no cloud that this controller knows; upgrade it", identity.Instance)
}

// Owns refuses any name or address that is not the machine's.
func (m Machine) Owns(ctx context.Context, names []string, addresses []netip.Addr) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	ownNames, ownAddresses, err := m.ServesAs(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		if name != "" && slices.Contains(ownNames, strings.ToLower(name)) {
			continue
		}
		if m.NameAwaited != nil {
			return m.NameAwaited
		}
		return Refuse("%.253q is no name of %s; let the kubelet ask for the machine's own", name, m.ID)
	}
	for _, address := range addresses {
		if !slices.Contains(ownAddresses, address.Unmap()) {
			return Refuse("%s is no address of %s; let the kubelet ask for the machine's own", address, m.ID)
		}
	}
	return nil
}

// CheckAge refuses a proof that is stale.
func CheckAge(made time.Time) error {
	if age := time.Since(made); age > maxAge || age < -maxSkew {
		return AskAgain("the proof is stale: it is dated %s; if the next is too, check the clocks", made.UTC().Format(time.RFC3339))
	}
	return nil
}

// ParseAddresses drops the fields that a cloud left empty.
func ParseAddresses(texts []string) (addresses []netip.Addr) {
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// Client follows no redirect, so an answer comes from the host that was asked.
var Client = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
