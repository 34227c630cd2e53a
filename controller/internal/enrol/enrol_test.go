package enrol

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/fakecluster"
	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

const memberLabel = "node-restriction.kubernetes.io/pool"

var (
	byRole  = api.Members{AWS: []api.AWSMember{{Account: "111122223333", Role: "node"}}}
	byGroup = api.Members{AWS: []api.AWSMember{{Account: "111122223333", Group: fakecluster.Group}}}
	byLabel = api.Members{NodeLabels: map[string]string{memberLabel: "a"}}

	ca, _, _ = cert.GenerateSelfSignedCertKey("ca", nil, nil)
)

// world is the reconciler, with one Node whose agent does its part.
type world struct {
	*reconciler

	t     *testing.T
	cloud *fakecluster.Cloud
	name  string
}

func newWorld(t *testing.T, node *corev1.Node, members map[string]api.Members, more ...client.Object) *world {
	node.Annotations = map[string]string{cluster.EnrolmentKey: cluster.Enrolment{State: cluster.EnrolmentAsked}.String()}
	more = append(more, node,
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "own", Name: rootCAs}, Data: map[string]string{"ca.crt": string(ca)}})
	for name, m := range members {
		more = append(more, &api.KilnPool{ObjectMeta: fakecluster.Meta(name), Spec: api.KilnPoolSpec{Members: &m}})
	}
	kube, w := fakecluster.With(t, more...).Build(), &world{t: t, cloud: &fakecluster.Cloud{}, name: node.Name}
	w.reconciler = &reconciler{kube, kube, identity.Clouds{w.cloud}, events.NewFakeRecorder(100), "own"}
	return w
}

func instance() *corev1.Node { return fakecluster.Node(fakecluster.Name, corev1.ConditionTrue) }

func (w *world) node() *corev1.Node { return fakecluster.Get[corev1.Node](w.t, w.client, w.name) }

// settle returns the Node's pool, or why it has none.
func (w *world) settle() string {
	for range 4 {
		node := w.node()
		if cluster.ReadEnrolment(node.Annotations).State == cluster.EnrolmentProofWanted {
			cas, errCA := cert.ParseCertsPEM(ca)
			text, err := json.Marshal(proof.Proof{Version: proof.Version, Cluster: []string{cluster.Pin(cas[0])}})
			node.Annotations[cluster.EnrolmentKey] = cluster.Enrolment{State: cluster.EnrolmentProved, Proof: string(text)}.String()
			fakecluster.Must(w.t, errors.Join(errCA, err, w.client.Update(w.t.Context(), node)))
		}
		_, err := w.Reconcile(w.t.Context(), node)
		fakecluster.Must(w.t, err)
	}
	if record := fakecluster.Get[api.KilnNode](w.t, w.client, w.name); record != nil && cluster.Binds(record, w.node().UID) {
		return "pool " + record.Spec.Pool + cluster.WhyNoPool(w.node())
	}
	return cluster.WhyNoPool(w.node())
}

func TestTheClosestPoolTakesANode(t *testing.T) {
	labelled := instance()
	labelled.Labels = map[string]string{memberLabel: "a"}
	claiming := instance()
	claiming.Labels = map[string]string{api.PoolLabel: "a", "pool": "a"}
	for want, c := range map[string]struct {
		node    *corev1.Node
		members map[string]api.Members
	}{
		"pool role":              {instance(), map[string]api.Members{"role": byRole, "label": byLabel}},
		"pool group":             {instance(), map[string]api.Members{"role": byRole, "group": byGroup}},
		"pool label":             {labelled, map[string]api.Members{"group": byGroup, "label": byLabel}},
		"pools a and b alike":    {instance(), map[string]api.Members{"a": byRole, "b": byRole}},
		"a member of no pool":    {claiming, map[string]api.Members{"a": byLabel}},
		"is called ip-10-0-0-1.": {fakecluster.Node("other", corev1.ConditionTrue), map[string]api.Members{"a": byRole}},
	} {
		got := newWorld(t, c.node, c.members).settle()
		if !strings.Contains(got, want) || strings.HasPrefix(want, "pool ") && got != want {
			t.Errorf("want %q, got %q", want, got)
		}
	}
}

func TestARefusalIsReconsideredOnlyOnNewGrounds(t *testing.T) {
	w := newWorld(t, instance(), map[string]api.Members{"a": byRole, "b": byRole})
	if w.settle(); w.cloud.Asked != 1 {
		t.Errorf("the cloud was asked %d times", w.cloud.Asked)
	}
	fakecluster.Must(t, w.client.Delete(t.Context(), &api.KilnPool{ObjectMeta: fakecluster.Meta("b")}))
	if got := w.settle(); got != "pool a" {
		t.Errorf("got %q", got)
	}
}

func TestANodeWaitsOutACloudThatIsDown(t *testing.T) {
	w := newWorld(t, instance(), map[string]api.Members{"a": byRole})
	w.cloud.Err = errors.New("no credentials")
	if got := w.settle(); !strings.Contains(got, "cannot check this machine yet: no credentials") {
		t.Errorf("got %q", got)
	}
	w.cloud.Err = nil
	if got := w.settle(); got != "pool a" {
		t.Errorf("got %q", got)
	}
}

func TestANewNodeInheritsNothingOfAnEarlierOneOfItsName(t *testing.T) {
	earlier := &api.KilnNode{ObjectMeta: fakecluster.Meta(fakecluster.Name), Spec: api.KilnNodeSpec{
		Pool: "secret", Enrolled: true, Identity: api.Identity{Key: cluster.KeyOf("earlier")},
	}}
	if got := newWorld(t, instance(), nil, earlier.DeepCopy()).settle(); !strings.Contains(got, "no pool") {
		t.Errorf("got %q", got)
	}
	if got := newWorld(t, instance(), map[string]api.Members{"a": byRole}, earlier).settle(); got != "pool a" {
		t.Errorf("got %q", got)
	}
}

func TestAReleasedNodeIsNotTakenAgain(t *testing.T) {
	w := newWorld(t, instance(), map[string]api.Members{"a": byRole})
	node := w.node()
	node.Annotations[cluster.ManagedKey] = "false"
	fakecluster.Must(t, w.client.Update(t.Context(), node))
	if got := w.settle(); got != "" {
		t.Errorf("got %q", got)
	}
}
