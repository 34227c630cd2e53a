package pkgset

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/inventory"
)

// Cluster reads each object once.
type Cluster struct {
	kube        client.Client
	sets        map[string]*api.PackageSet
	inventories map[string]*inventory.Inventory
}

// On takes sets that the cluster may not have yet.
func On(kube client.Client, sets ...*api.PackageSet) *Cluster {
	c := &Cluster{kube: kube, sets: map[string]*api.PackageSet{}, inventories: map[string]*inventory.Inventory{}}
	for _, set := range sets {
		c.sets[set.Pin().SHA256] = set
	}
	return c
}

func explain(doing string, err error) error {
	if meta.IsNoMatchError(err) {
		return exit.Refuse("this cluster's controller knows no packages; " +
			"upgrade it with Helm, or `nodekiln manifests | kubectl apply -f -`")
	}
	return fmt.Errorf("%s: %w; check the kubeconfig, and its user's rights", doing, err)
}

// Object returns a set as a cluster holds it.
func Object(set *api.PackageSet) *api.KilnPackageSet {
	return &api.KilnPackageSet{
		TypeMeta:   metav1.TypeMeta{APIVersion: api.Version, Kind: "KilnPackageSet"},
		ObjectMeta: metav1.ObjectMeta{Name: set.Pin().SHA256, Labels: map[string]string{api.DisposableLabel: "true"}}, Spec: *set,
	}
}

// Store creates the sets that it was given.
func (c *Cluster) Store(ctx context.Context) error {
	for _, set := range c.sets {
		if err := c.kube.Create(ctx, Object(set)); client.IgnoreAlreadyExists(err) != nil {
			return explain("storing the lock's packages", err)
		}
	}
	return nil
}

// Set returns the one that a pin names.
func (c *Cluster) Set(ctx context.Context, pin api.PackagePin) (*api.PackageSet, error) {
	if set := c.sets[pin.SHA256]; set != nil {
		return set, nil
	}
	var object api.KilnPackageSet
	if err := c.kube.Get(ctx, client.ObjectKey{Name: pin.SHA256}, &object); apierrors.IsNotFound(err) && !meta.IsNoMatchError(err) {
		return nil, exit.Refuse("there is no KilnPackageSet %s; run `nodekiln rollout start --lock`", pin.SHA256)
	} else if err != nil {
		return nil, explain("reading a KilnPackageSet", err)
	}
	c.sets[pin.SHA256] = &object.Spec
	return &object.Spec, nil
}

// Inventory returns nil for a node that cannot tell. Nodes that have the same one get the same pointer.
func (c *Cluster) Inventory(ctx context.Context, status api.PackageStatus) (*inventory.Inventory, error) {
	name := status.Inventory
	if inv := c.inventories[name]; inv != nil || name == "" {
		return inv, nil
	}
	object := api.KilnInventory{Data: status.Upload}
	if object.Data == "" {
		if err := c.kube.Get(ctx, client.ObjectKey{Name: name}, &object); client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
			return nil, explain("reading a KilnInventory", err)
		}
	}
	if inv, err := inventory.Unpack(object.Data, name); err == nil {
		c.inventories[name] = &inv
	}
	return c.inventories[name], nil
}
