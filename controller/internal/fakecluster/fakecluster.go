// Package fakecluster gives the unit tests of the reconcilers stand-ins for the API server and for a cloud.
package fakecluster

import (
	"context"
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	builtin "k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
)

// Must ends the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// With begins a client that holds objects. Like the API server, it checks versions, and keeps a status apart from its spec.
func With(t *testing.T, objects ...client.Object) *fake.ClientBuilder {
	t.Helper()
	scheme := runtime.NewScheme()
	Must(t, api.AddToScheme(scheme))
	Must(t, builtin.AddToScheme(scheme))
	// The default tracker keeps managed fields, which nothing here reads, at many times the cost.
	tracker := clienttesting.NewObjectTracker(scheme, serializer.NewCodecFactory(scheme).UniversalDecoder())
	return fake.NewClientBuilder().WithScheme(scheme).WithObjectTracker(tracker).WithObjects(objects...).
		WithStatusSubresource(&api.KilnPool{}, &api.KilnNode{})
}

// Meta gives a name, and the UID that the client would leave empty.
func Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + name)}
}

// Node returns a Node whose Ready condition has had this status for an hour.
func Node(name string, ready corev1.ConditionStatus) *corev1.Node {
	return &corev1.Node{ObjectMeta: Meta(name), Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
		{Type: corev1.NodeReady, Status: ready, LastTransitionTime: Ago(time.Hour)},
	}}}
}

// Ago returns a time in the past.
func Ago(d time.Duration) metav1.Time { return metav1.NewTime(time.Now().Add(-d)) }

// Get returns the object of a name that has no namespace, or nil.
func Get[T any, P interface {
	*T
	client.Object
}](t *testing.T, from client.Reader, name string) P {
	t.Helper()
	object := P(new(T))
	err := from.Get(t.Context(), client.ObjectKey{Name: name}, object)
	if apierrors.IsNotFound(err) {
		return nil
	}
	Must(t, err)
	return object
}

// Cloud knows one instance, and takes any proof to be from it. The real clouds' proofs are tested in their own packages.
type Cloud struct {
	// Err is its answer to everything, if set.
	Err error
	// Asked counts the questions.
	Asked int
}

// What the Cloud says of its instance.
const (
	Instance = "i-0aaa"
	Name     = "ip-10-0-0-1.internal"
	Address  = "10.0.0.1"
	Group    = "web-a"
)

// Made implements identity.Cloud.
func (*Cloud) Made(proof.Proof) bool { return true }

// IsListed implements identity.Cloud.
func (*Cloud) IsListed(members api.Members) bool { return len(members.AWS) > 0 }

// Has implements identity.Cloud.
func (*Cloud) Has(instance string) bool { return instance == Instance }

// Check implements identity.Cloud.
func (c *Cloud) Check(ctx context.Context, _ proof.Proof, _ string, _ api.Members) (identity.Machine, error) {
	return c.Find(ctx, api.Identity{})
}

// Find implements identity.Cloud.
func (c *Cloud) Find(context.Context, api.Identity) (identity.Machine, error) {
	c.Asked++
	if c.Err != nil {
		return identity.Machine{}, c.Err
	}
	servesAs := func(context.Context) ([]string, []netip.Addr, error) {
		return []string{Name}, identity.ParseAddresses([]string{Address, ""}), nil
	}
	fitIn := func(members api.Members) (fit identity.Fit) {
		for _, m := range members.AWS {
			switch m.Group {
			case Group:
				return identity.NarrowFit
			case "":
				fit = identity.BroadFit
			}
		}
		return fit
	}
	return identity.Machine{ID: Instance, Names: []string{Name, Instance}, ServesAs: servesAs, FitIn: fitIn}, nil
}
