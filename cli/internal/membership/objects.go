package membership

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	bootstrap "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/util/secrets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/preflight"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

type object = metav1.PartialObjectMetadata

// objects returns what must go for the controller to stop and for no node to join, and then the rest, each in order.
func (u *Uninstaller) objects(ctx context.Context) (first, rest []*object, err error) {
	namespace, err := preflight.Namespace(ctx, u.Kube)
	if err != nil {
		return nil, nil, err
	}
	text, err := u.Manifests(namespace)
	if err != nil {
		return nil, nil, err
	}
	for documents := yaml.NewYAMLToJSONDecoder(bytes.NewReader(text)); ; {
		var o object
		if err := documents.Decode(&o); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, nil, fmt.Errorf("reading the manifests: %w", err)
		}
		switch {
		case o.Kind == "Namespace" && namespace != cluster.Namespace:
			// One that the user chose may hold more than ours.
		case o.Kind == "DaemonSet", o.Kind == "ClusterRoleBinding" && o.Name == "nodekiln:controller":
			// Without its binding, not even a controller on a node that is cut off can write any more.
			first = append(first, &o)
		case o.Kind == "Namespace" || o.Kind == "ServiceAccount" && o.Name == cluster.Controller:
			rest = slices.Insert(rest, 0, &o) // by these, another run finds the namespace
		case o.Kind != "":
			rest = append(rest, &o)
		}
	}
	rest = slices.Insert(rest, 2, &object{
		TypeMeta:   metav1.TypeMeta{APIVersion: coordinationv1.SchemeGroupVersion.String(), Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: cluster.Controller},
	})
	// Backwards, so that RBAC goes before the policies that narrow it.
	slices.Reverse(rest)
	tokens, err := preflight.Tokens(ctx, u.Kube)
	for _, token := range tokens {
		if strings.HasPrefix(secrets.GetData(&token, bootstrap.BootstrapTokenExtraGroupsKey), api.PoolGroupPrefix) {
			first = append(first, &object{
				TypeMeta: metav1.TypeMeta{APIVersion: corev1.SchemeGroupVersion.String(), Kind: "Secret"}, ObjectMeta: token.ObjectMeta,
			})
		}
	}
	return first, rest, err
}

func (u *Uninstaller) remove(ctx context.Context, objects []*object) error {
	for _, o := range objects {
		name := o.Kind + " " + strings.TrimPrefix(o.Namespace+"/"+o.Name, "/")
		options := []client.DeleteOption{client.PropagationPolicy(metav1.DeletePropagationBackground)}
		if u.DryRun {
			options = append(options, client.DryRunAll)
		}
		if err := u.Kube.Delete(ctx, o, options...); err == nil {
			u.result.Removed = append(u.result.Removed, name)
		} else if client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
			return fmt.Errorf("removing %s: %w", name, err)
		}
	}
	return nil
}
