package controller

import (
	"context"
	"fmt"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	informers "k8s.io/client-go/tools/cache"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/fakecluster"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

func TestTheCacheKeepsOnlyWhatIsRead(t *testing.T) {
	node := fakecluster.Node("a", corev1.ConditionTrue)
	node.Annotations = map[string]string{"large": "text", cluster.CordonMark: "true"}
	node.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubelet"}}
	node.Status.Images, node.Status.NodeInfo.BootID = []corev1.ContainerImage{{SizeBytes: 1}}, "boot"
	node.Status.Conditions = append([]corev1.NodeCondition{{Type: corev1.NodeDiskPressure}}, node.Status.Conditions...)
	source := &informers.ListWatch{ListWithContextFunc: func(_ context.Context, o metav1.ListOptions) (runtime.Object, error) {
		if o.ResourceVersion != "" || o.Limit != pageSize {
			t.Errorf("the server would send all objects at once for %+v", o)
		}
		return &corev1.NodeList{Items: []corev1.Node{*node}}, nil
	}}
	page, err := inPages(source).ListWithContext(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	fakecluster.Must(t, err)

	kept := &page.(*corev1.NodeList).Items[0]
	if kept.Annotations["large"] != "" || kept.ManagedFields != nil || kept.Status.Images != nil || len(kept.Status.Conditions) != 1 {
		t.Errorf("it keeps %+v", kept)
	}
	if kept.Annotations[cluster.CordonMark] == "" || kept.Status.NodeInfo.BootID != "boot" || !cluster.Ready(kept) {
		t.Errorf("it has lost what the reconcilers read: %+v", kept)
	}
}

func TestCachedKilnNodesShareOnlyEqualSets(t *testing.T) {
	transform := leanCache().DefaultTransform
	cached := func(version string) api.KilnNodeStatus {
		record := &api.KilnNode{Status: api.KilnNodeStatus{
			Running: map[api.ComponentName]api.Release{api.Runc: {Version: version}},
			Baked:   map[api.ComponentName]api.Release{api.Runc: {Version: "baked"}},
		}}
		_, err := transform(record)
		fakecluster.Must(t, err)
		return record.Status
	}
	for i := range 3 * maxCommonSets {
		version := fmt.Sprint("1.4.", i)
		a, b := cached(version), cached(version)
		if b.Running[api.Runc].Version != version || b.Baked[api.Runc].Version != "baked" || b.Installed != nil {
			t.Fatalf("a node that runs %s is cached as %+v", version, b)
		}
		if reflect.ValueOf(a.Running).Pointer() != reflect.ValueOf(b.Running).Pointer() {
			t.Fatalf("two nodes that run %s each have their own set", version)
		}
	}
}
