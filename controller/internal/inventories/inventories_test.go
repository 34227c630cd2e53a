package inventories

import (
	"maps"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/fakecluster"
	"github.com/nodekiln/nodekiln/internal/inventory"
)

func newReconciler(t *testing.T, objects ...client.Object) *reconciler {
	kube := fakecluster.With(t, objects...).Build()
	return &reconciler{client: kube, live: kube, stored: map[string]time.Time{}}
}

func uploading(node, kernel string) *api.KilnNode {
	record := &api.KilnNode{ObjectMeta: fakecluster.Meta(node)}
	record.Status.Packages.Upload, record.Status.Packages.Inventory = inventory.Inventory{Kernel: kernel}.Pack()
	return record
}

func TestEqualInventoriesAreStoredOnceAndAForgedOneNever(t *testing.T) {
	r, forged := newReconciler(t), uploading("c", "3")
	forged.Status.Packages.Inventory = uploading("d", "4").Status.Packages.Inventory
	for i, record := range []*api.KilnNode{uploading("a", "1"), uploading("b", "1"), uploading("a", "2"), forged} {
		if result, err := r.Reconcile(t.Context(), record); (err != nil) != (record == forged) || (result.RequeueAfter > 0) != (i == 2) {
			t.Errorf("upload %d: got %+v, %v", i, result, err)
		}
	}
	var list api.KilnInventoryList
	fakecluster.Must(t, r.client.List(t.Context(), &list))
	if len(list.Items) != 1 {
		t.Errorf("it holds %d", len(list.Items))
	}
}

func TestTheSweepLeavesWhatIsNamedNewOrNotOurs(t *testing.T) {
	aged := func(name string, age time.Duration, labels ...string) metav1.ObjectMeta {
		object := metav1.ObjectMeta{Name: name, CreationTimestamp: fakecluster.Ago(age), Labels: map[string]string{}}
		for _, label := range labels {
			object.Labels[label] = "true"
		}
		return object
	}
	const old = 2 * keepSets
	record, pool := uploading("a", "1"), &api.KilnPool{ObjectMeta: fakecluster.Meta("web")}
	pool.Status.Rollout = &api.RolloutStatus{Previous: &api.Pins{Packages: []api.PackagePin{{SHA256: "previous"}}}}
	stays := map[client.Object]bool{
		record: true, pool: true,
		&api.KilnInventory{ObjectMeta: aged(record.Status.Packages.Inventory, old)}:  true,
		&api.KilnInventory{ObjectMeta: aged("unused", old)}:                          false,
		&api.KilnPackageSet{ObjectMeta: aged("previous", old, api.DisposableLabel)}:  true,
		&api.KilnPackageSet{ObjectMeta: aged("new", time.Hour, api.DisposableLabel)}: true,
		&api.KilnPackageSet{ObjectMeta: aged("from-git", old)}:                       true,
		&api.KilnPackageSet{ObjectMeta: aged("unused", old, api.DisposableLabel)}:    false,
	}
	r := newReconciler(t, slices.Collect(maps.Keys(stays))...)
	fakecluster.Must(t, r.sweep(t.Context()))
	for object, want := range stays {
		if err := r.client.Get(t.Context(), client.ObjectKeyFromObject(object), object); (err == nil) != want {
			t.Errorf("%T %s: got %v", object, object.GetName(), err)
		}
	}
}
