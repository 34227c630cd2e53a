package controller

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/rollout/leave"
)

// leavePatience leaves a minute of the five that Helm gives a hook.
const leavePatience = 4 * time.Minute

// noUpdate takes back an order that counted on a cordon, so that no later controller goes on with it over new pods.
const noUpdate = `{"spec": {"order": null, "update": null, "watched": null}}`

// Leave stops the controller and lets its Nodes go, before `helm uninstall` removes the rest. Pools and KilnNodes stay.
func Leave(ctx context.Context, config *rest.Config, namespace string) error {
	scheme, err := newScheme()
	if err != nil {
		return err
	}
	kube, err := client.New(config, client.Options{Scheme: scheme})
	if err != nil {
		return fmt.Errorf("connecting to the API server: %w", err)
	}
	// Without its binding, not even a controller on a node that is cut off can write any more.
	for _, object := range []client.Object{
		&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: cluster.Controller}},
		&rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: "nodekiln:controller"}},
	} {
		if err := kube.Delete(ctx, object); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("stopping the controller: %w", err)
		}
	}
	if _, err := leave.Await(ctx, kube, leavePatience, func(line string) { ctrl.Log.Info(line) }); err != nil {
		return err
	}
	nodes, err := leave.Survey(ctx, kube)
	if err != nil {
		return err
	}
	if err := leave.FreeAll(ctx, kube, nodes); err != nil {
		return err
	}
	for _, n := range nodes {
		if n.MustStayCordoned() {
			ctrl.Log.Info(n.Node.Name + " has not finished its update; uncordon it once it is well")
		} else if n.Record.Spec.Update != nil {
			if err := kube.Patch(ctx, n.Record,
				client.RawPatch(types.MergePatchType, []byte(noUpdate))); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("ending the update of %s: %w", n.Node.Name, err)
			}
		}
	}
	return nil
}
