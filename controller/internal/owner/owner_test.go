package owner

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/controller/internal/fakecluster"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

func TestOnlyAnObjectThatNamesTheNodeIsDeleted(t *testing.T) {
	const (
		claim = `{apiVersion: karpenter.sh/v1, kind: NodeClaim, metadata: {name: mine, finalizers: [a/b]}, status: {nodeName: %s}}`
		owned = `{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, spec: {providerID: %s}, status: {nodeRef: {name: web-1}},
			metadata: {name: %s, namespace: prod, finalizers: [a/b],
			ownerReferences: [{apiVersion: v1, kind: MachineSet, name: web, uid: u, controller: %v}]}}`
	)
	for text, want := range map[string]string{
		fmt.Sprintf(claim, "web-1"):                  "<nil> removed=true one=false",
		fmt.Sprintf(claim, "web-2"):                  "is that of another Node",
		fmt.Sprintf(owned, "lab-1", "mine", true):    "<nil> removed=true one=true",
		fmt.Sprintf(owned, "lab-2", "mine", true):    "has another providerID",
		fmt.Sprintf(owned, "lab-1", "mine", false):   "nothing would make another",
		fmt.Sprintf(owned, "lab-1", "another", true): "the management cluster's kubeconfig",
	} {
		object := &unstructured.Unstructured{}
		fakecluster.Must(t, yaml.Unmarshal([]byte(strings.ReplaceAll(text, "\t", " ")), object))
		kind := object.GroupVersionKind()
		mapper := meta.NewDefaultRESTMapper([]schema.GroupVersion{kind.GroupVersion()})
		mapper.Add(kind, meta.RESTScopeRoot)
		node := &corev1.Node{ObjectMeta: fakecluster.Meta("web-1"), Spec: corev1.NodeSpec{ProviderID: "lab-1"}}
		if kind.GroupKind() == nodeClaim {
			node.OwnerReferences = []metav1.OwnerReference{{APIVersion: "karpenter.sh/v1", Kind: "NodeClaim", Name: "mine"}}
		} else {
			node.Annotations = map[string]string{cluster.MachineKey: "mine", cluster.MachineNamespaceKey: "prod"}
		}
		f := Finder{Local: fakecluster.With(t, object).WithRESTMapper(mapper).Build(), ManagementConfig: t.TempDir() + "/none"}
		found, _ := f.Find(t.Context(), node)
		fakecluster.Must(t, found.Remove(t.Context()))
		found, err := f.Find(t.Context(), node)
		if got := fmt.Sprintf("%v removed=%v one=%v", err, found.IsRemoved, found.OneForOne); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", text, got)
		}
	}
}
