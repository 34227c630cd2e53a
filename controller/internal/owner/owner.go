// Package owner finds the object whose deletion has a machine removed: Karpenter's NodeClaim, or Cluster API's Machine.
package owner

import (
	"context"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/internal/cluster"
)

// ManagementConfig is the kubeconfig of the cluster that holds the Machines, if that is another one.
const ManagementConfig = "/etc/nodekiln-cloud/management.kubeconfig"

var (
	nodeClaim = schema.GroupKind{Group: "karpenter.sh", Kind: "NodeClaim"}
	machine   = schema.GroupKind{Group: "cluster.x-k8s.io", Kind: "Machine"}
)

// Finder reads with no cache.
type Finder struct {
	Local client.Client
	// ManagementConfig names a file that need not exist.
	ManagementConfig string
}

// Owner is the zero value for a node that has none.
type Owner struct {
	// IsRemoved is true once it is being deleted, and OneForOne if another is then made in its place.
	IsRemoved, OneForOne bool

	kube   client.Client
	object *unstructured.Unstructured
}

// Find takes an object only if that names the Node in turn, since a kubelet can write its own Node's annotations.
func (f Finder) Find(ctx context.Context, node *corev1.Node) (Owner, error) {
	for _, ref := range node.OwnerReferences {
		if schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind() == nodeClaim {
			return read(ctx, f.Local, nodeClaim, client.ObjectKey{Name: ref.Name}, node, "status", "nodeName")
		}
	}
	key := client.ObjectKey{Namespace: node.Annotations[cluster.MachineNamespaceKey], Name: node.Annotations[cluster.MachineKey]}
	if key.Name == "" {
		return Owner{}, nil
	}
	kube, err := f.management()
	if err != nil {
		return Owner{}, err
	}
	o, err := read(ctx, kube, machine, key, node, "status", "nodeRef", "name")
	if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
		return o, fmt.Errorf("%w; delete it yourself, or give the controller the management cluster's kubeconfig as %s", err,
			ManagementConfig)
	} else if err != nil {
		return o, err
	}
	// A management cluster holds the Machines of many clusters, whose nodes may have the same names.
	if id, _, _ := unstructured.NestedString(o.object.Object, "spec", "providerID"); id != node.Spec.ProviderID {
		return Owner{}, fmt.Errorf("its Machine %s has another providerID; end the right machine yourself", key)
	} else if metav1.GetControllerOf(o.object) == nil {
		return Owner{}, fmt.Errorf("nothing would make another in place of its Machine %s; replace that yourself", key)
	}
	o.OneForOne = true
	return o, nil
}

func (f Finder) management() (client.Client, error) {
	if _, err := os.Stat(f.ManagementConfig); os.IsNotExist(err) {
		return f.Local, nil
	}
	config, err := clientcmd.BuildConfigFromFlags("", f.ManagementConfig)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w; correct that key of the Secret", f.ManagementConfig, err)
	}
	return client.New(config, client.Options{})
}

func read(ctx context.Context, kube client.Client, kind schema.GroupKind, key client.ObjectKey, node *corev1.Node,
	nodeField ...string,
) (Owner, error) {
	object := &unstructured.Unstructured{}
	mapping, err := kube.RESTMapper().RESTMapping(kind)
	if err == nil {
		object.SetGroupVersionKind(mapping.GroupVersionKind)
		err = kube.Get(ctx, key, object)
	}
	if err != nil {
		return Owner{}, fmt.Errorf("reading its %s %.253s: %w", kind.Kind, key.Name, err)
	}
	if name, _, _ := unstructured.NestedString(object.Object, nodeField...); name != node.Name {
		return Owner{}, fmt.Errorf("its %s %s is that of another Node; end the right machine yourself", kind.Kind, key.Name)
	}
	return Owner{IsRemoved: object.GetDeletionTimestamp() != nil, kube: kube, object: object}, nil
}

// Remove deletes the object, if there is one.
func (o Owner) Remove(ctx context.Context) error {
	if o.object == nil {
		return nil
	}
	if err := o.kube.Delete(ctx, o.object, client.Preconditions{UID: new(o.object.GetUID())}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting its %s: %w", o.object.GetKind(), err)
	}
	return nil
}
