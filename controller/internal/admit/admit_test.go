package admit

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/api"
)

type csrSpec = certificatesv1.CertificateSigningRequestSpec

func TestOnlyAKubeletsRequestParses(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	request := func(commonName string, organizations ...string) []byte {
		text, err := cert.MakeCSR(key, &pkix.Name{Organization: organizations, CommonName: commonName}, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	good := func() csrSpec {
		return csrSpec{
			Username: "system:bootstrap:abcdef",
			Groups:   []string{"system:bootstrappers", api.PoolGroupPrefix + "web", "system:authenticated"},
			Request:  request("system:node:a", "system:nodes"), SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth, certificatesv1.UsageDigitalSignature},
		}
	}
	accepted := func(spec csrSpec) bool {
		pool, ours := poolOf(&certificatesv1.CertificateSigningRequest{Spec: spec})
		c, err := parse(spec, pool)
		return ours && err == nil && c.pool != ""
	}
	if !accepted(good()) {
		t.Fatal("a kubelet's request is refused")
	}
	for name, edit := range map[string]func(*csrSpec){
		"signer":           func(s *csrSpec) { s.SignerName = certificatesv1.KubeAPIServerClientSignerName },
		"user":             func(s *csrSpec) { s.Username = "alice" },
		"no pool":          func(s *csrSpec) { s.Groups = s.Groups[:1] },
		"two pools":        func(s *csrSpec) { s.Groups = append(s.Groups, api.PoolGroupPrefix+"db") },
		"extra usage":      func(s *csrSpec) { s.Usages = append(s.Usages, certificatesv1.UsageServerAuth) },
		"not PEM":          func(s *csrSpec) { s.Request = []byte("text") },
		"extra group":      func(s *csrSpec) { s.Request = request("system:node:a", "system:nodes", "system:masters") },
		"not a node":       func(s *csrSpec) { s.Request = request("admin", "system:nodes") },
		"name with a path": func(s *csrSpec) { s.Request = request("system:node:../a", "system:nodes") },
	} {
		spec := good()
		edit(&spec)
		if accepted(spec) {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestWhoMayTakeAName(t *testing.T) {
	now := time.Now()
	record := func(pool, key string, age time.Duration) *api.KilnNode {
		return &api.KilnNode{Spec: api.KilnNodeSpec{Pool: pool, Identity: api.Identity{Key: key, Admitted: metav1.NewTime(now.Add(-age))}}}
	}
	node := func(ready corev1.ConditionStatus) *corev1.Node {
		return &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}}}
	}
	lease := func(age time.Duration) *coordinationv1.Lease {
		return &coordinationv1.Lease{
			Spec: coordinationv1.LeaseSpec{RenewTime: new(metav1.NewMicroTime(now.Add(-age))), LeaseDurationSeconds: new(int32(40))},
		}
	}
	old := record("web", "other", time.Hour)
	adopted, rebooting, staging, controlPlane := old.DeepCopy(), old.DeepCopy(), old.DeepCopy(), node(corev1.ConditionUnknown)
	adopted.Spec.Adopted, rebooting.Spec.Update, staging.Spec.Order = true, &api.Update{}, &api.Order{Action: "Stage"}
	controlPlane.Labels = map[string]string{api.ControlPlaneLabel: ""}
	for name, c := range map[string]struct {
		holder nameHolder
		deny   string
		wait   time.Duration
	}{
		"free":                    {},
		"same key":                {holder: nameHolder{record("web", "key", 0), node(corev1.ConditionTrue), lease(0)}},
		"dead":                    {holder: nameHolder{old, node(corev1.ConditionUnknown), lease(time.Minute)}},
		"Node deleted":            {holder: nameHolder{record: old}},
		"foreign Node, even dead": {holder: nameHolder{node: node(corev1.ConditionUnknown)}, deny: "belongs to no pool"},
		"another pool":            {holder: nameHolder{record: record("db", "key", time.Hour)}, deny: "belongs to pool db"},
		"fresh Lease":             {holder: nameHolder{old, node(corev1.ConditionUnknown), lease(time.Second)}, deny: "is alive"},
		"alive with a slow clock": {holder: nameHolder{old, node(corev1.ConditionFalse), lease(time.Hour)}, deny: "is alive"},
		"adopted":                 {holder: nameHolder{record: adopted, node: node(corev1.ConditionUnknown)}, deny: "was adopted"},
		"adopted, and gone":       {holder: nameHolder{record: adopted}, deny: "was adopted"},
		"control plane":           {holder: nameHolder{record: old, node: controlPlane}, deny: "control plane"},

		"in an update": {holder: nameHolder{record: rebooting, node: node(corev1.ConditionUnknown)}, deny: "in the middle of an update"},

		"dead with an order that it never read": {holder: nameHolder{record: staging, node: node(corev1.ConditionUnknown)}},
		"another is joining":                    {holder: nameHolder{record: record("web", "other", time.Minute)}, wait: time.Minute},
	} {
		got := decideName(claim{node: "a", pool: "web", key: "key"}, c.holder, now)
		if (got.deny == "") != (c.deny == "") || !strings.Contains(got.deny, c.deny) || got.wait != c.wait {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestCloudJoinKeepsANameForItsInstance(t *testing.T) {
	held := nameHolder{
		record: &api.KilnNode{Spec: api.KilnNodeSpec{Pool: "web", Identity: api.Identity{Key: "old", Instance: "vm", VMID: "1"}}},
	}
	for proven, denied := range map[[2]string]bool{{"vm", "1"}: false, {"vm", "2"}: true, {"other", "1"}: true} {
		if got := decideName(claim{node: "a", pool: "web", key: "new", instance: proven[0], vmID: proven[1]}, held,
			time.Now()); (got.deny != "") != denied || got.wait > 0 {
			t.Errorf("%v: got %+v", proven, got)
		}
	}
}
