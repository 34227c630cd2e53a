// Package proof holds what a node adds to its certificate request to show which cloud machine it is.
// Anyone may read a proof, so it is bound to one key and one cluster, and is of no use for any other.
package proof

import (
	"fmt"
	"strings"

	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

const (
	// Annotation holds a Proof, in JSON, on a CSR.
	Annotation = "nodekiln.dev/proof"
	// Version is that of Proof and of its Binding.
	Version = 1
	// Header carries the binding in the signed call to STS. It is no X-Amz header, so other verifiers do not pass it on.
	Header = "x-nodekiln-binding"
)

// Reasons of a CSR's condition.
const (
	// Proven marks the approval of a node whose instance the controller has checked.
	Proven = "NodekilnProven"
	// AskAgain marks a denial that a later request of the same machine may not meet.
	AskAgain = "NodekilnAskAgain"
)

// Proof has one of AWS and Azure.
type Proof struct {
	Version int `json:"version"`
	// Cluster holds the pins of the CAs that the node was told to trust.
	Cluster []string `json:"cluster"`
	AWS     *AWS     `json:"aws,omitempty"`
	Azure   *Azure   `json:"azure,omitempty"`
}

// AWS is a presigned GetCallerIdentity. It names no host: the controller picks that.
type AWS struct {
	Region string `json:"region"`
	Query  string `json:"query"`
}

// Azure is an attested document. The resource id beside it is a claim, which the controller checks by the document's vmId.
type Azure struct {
	ResourceID string `json:"resourceId"`
	Document   []byte `json:"document"`
}

// Binding returns the hash that the cloud's signature must cover, for a public key in DER.
func (p *Proof) Binding(key []byte) string {
	return fetch.Sum(fmt.Appendf(nil, "%s %d %x %q", Annotation, Version, key, p.Cluster))
}

// Nonce is as much of a binding as Azure takes.
func Nonce(binding string) string { return binding[:32] }

// STSHost returns the host that a region's proofs are signed for.
func STSHost(region string) string {
	if strings.HasPrefix(region, "cn-") {
		return "sts." + region + ".amazonaws.com.cn"
	}
	return "sts." + region + ".amazonaws.com"
}
