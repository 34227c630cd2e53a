package preflight

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

const install = "run `nodekiln manifests | kubectl apply -f -`"

// Namespace returns the controller's, or the default one if it is not installed.
func Namespace(ctx context.Context, kube client.Client) (string, error) {
	var accounts corev1.ServiceAccountList
	if err := kube.List(ctx, &accounts, client.MatchingFields{"metadata.name": cluster.Controller}); err != nil {
		return "", fmt.Errorf("looking for the controller: %w", err)
	} else if len(accounts.Items) == 0 {
		return cluster.Namespace, nil
	}
	return accounts.Items[0].Namespace, nil
}

// asNode makes only dry runs, as a node that does not exist.
func (c *Cluster) asNode() (client.Client, error) {
	config := rest.CopyConfig(c.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: "system:node:" + name, Groups: []string{"system:nodes"}}
	return client.New(config, client.Options{Scheme: c.Kube.Scheme(), Mapper: c.Kube.RESTMapper(), DryRun: new(true)})
}

func (c *Cluster) nodeRestriction(ctx context.Context) checks.Check {
	node, err := c.asNode()
	if err == nil {
		// First without the label, so that a refusal can only be for that.
		err = node.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	if err != nil {
		return unknown("registering a Node in a dry run", err)
	}
	switch err := node.Create(ctx,
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{api.PoolLabel: name}}}); {
	case err == nil:
		return finding(checks.Fault,
			"a node can give itself any pool's label; add NodeRestriction to the API server's --enable-admission-plugins")
	case !apierrors.IsForbidden(err):
		return unknown("registering a Node in a dry run", err)
	}
	return finding(checks.OK, "a node cannot give itself a pool's label")
}

func (c *Cluster) policies(ctx context.Context) checks.Check {
	const off = "admission policies are not enforced, so any node could write the report of any other; "
	var (
		bindings admissionv1.ValidatingAdmissionPolicyBindingList
		records  api.KilnNodeList
	)
	if err := c.Kube.List(ctx, &bindings); meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		return finding(checks.Fault, off+"have the API server serve admissionregistration.k8s.io/v1")
	} else if err != nil {
		return unknown("listing admission policies", err)
	}
	if disabled, _ := c.flag(ctx, "kube-apiserver", "--disable-admission-plugins"); strings.Contains(disabled,
		"ValidatingAdmissionPolicy") {
		return finding(checks.Fault, off+"take ValidatingAdmissionPolicy out of --disable-admission-plugins")
	}
	if err := c.Kube.List(ctx, &records, client.Limit(1)); meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		return finding(checks.OK, "the API server serves them; once a node is in a pool, this check also tries ours")
	} else if err != nil {
		return unknown("listing KilnNodes", err)
	}
	for _, ours := range []string{"nodekiln-own-status", "nodekiln-keep-cordon"} {
		if !slices.ContainsFunc(bindings.Items,
			func(b admissionv1.ValidatingAdmissionPolicyBinding) bool { return b.Spec.PolicyName == ours }) {
			return finding(checks.Fault, "the policy "+ours+" is not bound; "+install)
		}
	}
	if len(records.Items) == 0 {
		return finding(checks.OK, "ours are bound; once a node is in a pool, this check also tries them")
	}
	node, err := c.asNode()
	if err == nil {
		err = node.Status().Patch(ctx, &records.Items[0], client.RawPatch(types.MergePatchType, []byte(`{"status": {"mtu": 1}}`)))
	}
	if err == nil {
		return finding(checks.Fault, off+"turn the admission plugin ValidatingAdmissionPolicy on, and "+install)
	} else if !strings.Contains(err.Error(), "nodekiln-own-status") {
		return unknown("writing another node's report in a dry run", err)
	}
	return finding(checks.OK, "a node cannot write the report of another")
}

// controllerPod asks Pod Security, and any webhook or policy of the cluster's own.
func (c *Cluster) controllerPod(ctx context.Context) checks.Check {
	namespace, err := Namespace(ctx, c.Kube)
	if err != nil {
		return unknown("finding its namespace", err)
	}
	var set appsv1.DaemonSet
	if err := c.Kube.Get(ctx, client.ObjectKey{Namespace: namespace, Name: cluster.Controller}, &set); apierrors.IsNotFound(err) {
		// Its own namespace does not exist yet. This one is as open to Pod Security as that will be.
		text, err := c.Manifests(metav1.NamespaceSystem)
		for documents := yaml.NewYAMLToJSONDecoder(bytes.NewReader(text)); err == nil && set.Kind != "DaemonSet"; {
			set = appsv1.DaemonSet{}
			err = documents.Decode(&set)
		}
		set.Spec.Template.Spec.ServiceAccountName = ""
		if err != nil {
			return unknown("reading the manifests", err)
		}
	} else if err != nil {
		return unknown("reading its DaemonSet", err)
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: set.Namespace, Name: name, Labels: set.Spec.Template.Labels}, Spec: set.Spec.Template.Spec,
	}
	switch err := c.Kube.Create(ctx, pod, client.DryRunAll); {
	case err == nil:
		return finding(checks.OK, "admission lets it into "+set.Namespace)
	case strings.Contains(err.Error(), `cannot create resource "pods"`):
		return unknown("making its pod in a dry run", err)
	default:
		return finding(checks.Fault, fmt.Sprintf("admission refuses it: %v; exempt the controller's namespace from that rule", err))
	}
}
