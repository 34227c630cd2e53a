package cluster

import (
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

// EnrolmentKey is the annotation through which a node that EKS or kubeadm has admitted asks for a pool.
// The node can write all of it, so the controller trusts only what it can check.
const EnrolmentKey = "nodekiln.dev/enrolment"

// EnrolmentState says whose turn it is.
type EnrolmentState string

// The agent sets EnrolmentAsked and EnrolmentProved, and the controller the others.
const (
	EnrolmentAsked       EnrolmentState = "Asked"
	EnrolmentProofWanted EnrolmentState = "ProofWanted"
	EnrolmentProved      EnrolmentState = "Proved"
	EnrolmentRefused     EnrolmentState = "Refused"
	EnrolmentDone        EnrolmentState = "Done"
)

// Enrolment is the value of EnrolmentKey, in JSON.
type Enrolment struct {
	State EnrolmentState `json:"state"`
	// Message says why no pool has taken the node, and what to do.
	Message string `json:"message,omitempty"`
	// Proof is the cloud's, if the machine has one to give.
	Proof string `json:"proof,omitempty"`
	// Grounds is a digest of what a refusal rests on. It is reconsidered once that changes, or at Retry.
	Grounds string    `json:"grounds,omitempty"`
	Retry   time.Time `json:"retry,omitzero"`
}

// ReadEnrolment returns an empty one for a Node that has not asked.
func ReadEnrolment(annotations map[string]string) (e Enrolment) {
	if json.Unmarshal([]byte(annotations[EnrolmentKey]), &e) != nil {
		return Enrolment{}
	}
	return e
}

func (e Enrolment) String() string {
	text, _ := json.Marshal(e) // it holds only plain values
	return string(text)
}

// WhyNoPool is empty for a Node that has a pool, or has asked for none.
func (e Enrolment) WhyNoPool() string {
	switch {
	case e.State == "" || e.State == EnrolmentDone:
		return ""
	case e.Message != "":
		return e.Message
	case e.State == EnrolmentProofWanted:
		return "the controller waits for the agent's proof of this machine; see `journalctl -u nodekiln-agent` there"
	}
	return "no controller has answered; if the node is to be in a pool, install the controller, and check that its pods run"
}

// WhyNoPool is empty for a Node that has a pool, has asked for none, or was released from one.
func WhyNoPool(node *corev1.Node) string {
	if node.Annotations[ManagedKey] == "false" {
		return ""
	}
	return ReadEnrolment(node.Annotations).WhyNoPool()
}

// KeyOf returns what stands for a key in the KilnNode of a Node that asked for no certificate.
func KeyOf(node types.UID) string { return fetch.Sum([]byte(node)) }

// ProofSubject is what such a Node's proof is bound to. No public key has this form.
func ProofSubject(node types.UID) []byte { return []byte("Node " + node) }

// Binds is false for a KilnNode that an earlier Node of the same name was enrolled with. The next machine must prove itself anew.
func Binds(record *api.KilnNode, node types.UID) bool {
	return !record.Spec.Enrolled || record.Spec.Identity.Key == KeyOf(node)
}
