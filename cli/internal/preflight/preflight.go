// Package preflight says whether nodes can join a cluster and be managed there. Where it can, it asks the API server how it
// would act, in a review or a dry run, since flags are often out of sight. It stores nothing unless it is told to probe.
package preflight

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

// Cluster is what to examine.
type Cluster struct {
	Kube   client.Client
	Config *rest.Config
	// Version is the API server's.
	Version string
	// Kubelets holds versions that are meant to join, by what pins them.
	Kubelets map[string]string
	// Images, by their files, and Pools are those that were given.
	Images map[string]*api.Image
	Pools  []api.KilnPool
	// Kind is found out if it is empty.
	Kind Kind
	// NodeSelector is where the controller is meant to run. If it is empty, the DaemonSet says.
	NodeSelector map[string]string
	// Manifests are those of `nodekiln manifests`, for a namespace.
	Manifests func(namespace string) ([]byte, error)
	Probe     bool
}

// name is that of all which a dry run or a probe makes up.
const name = "nodekiln-preflight"

// Examine runs every check that applies to the cluster's kind, whatever the others find.
func (c *Cluster) Examine(ctx context.Context) checks.Result {
	if c.Kind == "" {
		c.Kind = c.detect(ctx)
	}
	var result checks.Result
	byToken, hasCertificates := c.Kind.takesTokens(), c.Kind != EKS
	for _, one := range []struct {
		name    string
		applies bool
		run     func(context.Context) checks.Check
	}{
		{"kind", true, c.kind}, {"version", true, c.version}, {"skew", true, c.skew},
		{"discovery", byToken, c.discovery}, {"tokens", byToken, c.tokens}, {"signer", byToken, c.signer},
		{"renewal", hasCertificates, func(ctx context.Context) checks.Check { return Renewal(ctx, c.Kube) }},
		{"images", !byToken, c.images}, {"members", !byToken, c.members},
		{"node-restriction", true, c.nodeRestriction}, {"policies", true, c.policies}, {"bypass", byToken, c.bypass},
		{"controller-pod", true, c.controllerPod}, {"placement", true, c.placement}, {"metadata", true, c.metadata},
	} {
		if one.applies {
			check := one.run(ctx)
			result.Add(one.name, check.Level, check.Detail)
		}
	}
	return result
}

func finding(level checks.Level, detail string) checks.Check {
	return checks.Check{Level: level, Detail: detail}
}

func unknown(doing string, err error) checks.Check {
	return finding(checks.Unknown, fmt.Sprintf("%s: %v; run this as a cluster administrator", doing, err))
}

// firstFew lists the first three.
func firstFew(items []string, separator string) string {
	if len(items) > 3 {
		items = append(slices.Clone(items[:3]), fmt.Sprintf("and %d more", len(items)-3))
	}
	return strings.Join(items, separator)
}

func (c *Cluster) version(context.Context) checks.Check {
	if versions.IsOlder(versions.Number(c.Version), "1.30.0") {
		return finding(checks.Fault, "the API server is "+c.Version+
			", which has no admission policies to hold nodes to their own reports; upgrade it to 1.30 or later")
	}
	return finding(checks.OK, "the API server is "+c.Version)
}

func (c *Cluster) skew(ctx context.Context) checks.Check {
	pools, nodes, err := c.poolsAndNodes(ctx)
	if err != nil {
		return unknown("listing pools and Nodes", err)
	}
	pinned, running := maps.Clone(c.Kubelets), map[string]string{}
	for _, pool := range pools.Items {
		pinned["pool "+pool.Name] = pool.Spec.Components[api.Kubelet].Version
	}
	for _, node := range nodes.Items {
		running["Node "+node.Name] = node.Status.NodeInfo.KubeletVersion
	}
	if outside := c.outsideSkew(pinned); outside != nil {
		return finding(checks.Fault, firstFew(outside, " | "))
	} else if outside := c.outsideSkew(running); outside != nil {
		return finding(checks.Warning, firstFew(outside, " | "))
	}
	return finding(checks.OK, fmt.Sprintf("the kubelets of %d Nodes, %d pools and %d documents fit the API server", len(running),
		len(pools.Items), len(c.Kubelets)))
}

func (c *Cluster) outsideSkew(kubelets map[string]string) (outside []string) {
	for _, who := range slices.Sorted(maps.Keys(kubelets)) {
		if err := versions.CheckSkew(kubelets[who], c.Version); err != nil && kubelets[who] != "" {
			outside = append(outside, who+": "+err.Error())
		}
	}
	return outside
}

// flag returns a flag of a control-plane program that runs as a pod, as under kubeadm, kOps and Typhoon. seen is false where none does.
func (c *Cluster) flag(ctx context.Context, program, flag string) (value string, seen bool) {
	for _, key := range []string{"component", "k8s-app"} {
		var pods corev1.PodList
		if c.Kube.List(ctx, &pods, client.InNamespace("kube-system"), client.MatchingLabels{key: program}, client.Limit(1)) != nil ||
			len(pods.Items) == 0 {
			continue
		}
		for _, container := range pods.Items[0].Spec.Containers {
			for _, word := range slices.Concat(container.Command, container.Args) {
				if word == flag {
					value = "true"
				} else if rest, ok := strings.CutPrefix(word, flag+"="); ok {
					value = strings.TrimPrefix(value+","+rest, ",")
				}
			}
		}
		return value, true
	}
	return "", false
}

// poolsAndNodes finds no pool in a cluster that has no nodekiln yet.
func (c *Cluster) poolsAndNodes(ctx context.Context) (pools api.KilnPoolList, nodes corev1.NodeList, err error) {
	if err := c.Kube.List(ctx, &pools); client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
		return pools, nodes, err
	}
	err = c.Kube.List(ctx, &nodes)
	return pools, nodes, err
}
