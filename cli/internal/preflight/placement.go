package preflight

import (
	"context"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// placedOn is empty for the control plane's nodes.
func (c *Cluster) placedOn(ctx context.Context) (selector map[string]string, isInstalled bool, err error) {
	if len(c.NodeSelector) > 0 {
		return c.NodeSelector, false, nil
	}
	namespace, err := Namespace(ctx, c.Kube)
	if err != nil {
		return nil, false, err
	}
	var set appsv1.DaemonSet
	err = c.Kube.Get(ctx, client.ObjectKey{Namespace: namespace, Name: cluster.Controller}, &set)
	return set.Spec.Template.Spec.NodeSelector, err == nil, client.IgnoreNotFound(err)
}

func (c *Cluster) placement(ctx context.Context) checks.Check {
	selector, isInstalled, err := c.placedOn(ctx)
	if err != nil {
		return unknown("reading its DaemonSet", err)
	}
	var (
		nodes  corev1.NodeList
		option client.ListOption = client.HasLabels{api.ControlPlaneLabel}
		ready  []string
	)
	if len(selector) > 0 {
		option = client.MatchingLabels(selector)
	}
	if err := c.Kube.List(ctx, &nodes, option); err != nil {
		return unknown("listing Nodes", err)
	}
	for i := range nodes.Items {
		if cluster.Ready(&nodes.Items[i]) {
			ready = append(ready, nodes.Items[i].Name)
		}
	}
	const choose = "choose nodes for it with the chart's nodeSelector, or with --node-selector here and in `nodekiln manifests`"
	isGuarded := len(selector) == 0 || slices.ContainsFunc(slices.Collect(maps.Keys(selector)), func(key string) bool {
		return !api.KubeletMaySet(key)
	})
	switch {
	case len(nodes.Items) == 0 && len(selector) > 0:
		return finding(checks.Fault, "the DaemonSet would run nowhere; label the nodes that are to run it "+labels.Set(selector).String())
	case len(nodes.Items) == 0 && c.Kind.isHosted() && !isInstalled:
		return finding(checks.Warning, "this cluster has no control-plane Nodes for the controller; "+choose)
	case len(nodes.Items) == 0 && c.Kind.isHosted():
		return finding(checks.Fault, "the DaemonSet runs nowhere, since this cluster has no control-plane Nodes; "+choose)
	case len(nodes.Items) == 0:
		return finding(checks.Fault, "the DaemonSet would run nowhere; run `kubectl label node NODE "+api.ControlPlaneLabel+
			"=` for machines that you trust as much as the control plane")
	case !isGuarded:
		return finding(checks.Warning, "any node can give itself "+labels.Set(selector).String()+", and would then get the controller "+
			"and its rights; to rule that out, select by a label under node-restriction.kubernetes.io/ too")
	case ready == nil:
		return finding(checks.Warning, "the DaemonSet would run on "+nodes.Items[0].Name+
			" and any like it, and none is Ready; that is no fault while they only lack a CNI")
	}
	return finding(checks.OK, "the DaemonSet runs on "+firstFew(ready, ", "))
}
