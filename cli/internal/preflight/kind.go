package preflight

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// Kind says who runs a cluster, and so how nodes get into it.
type Kind string

// The kinds. Kubeadm stands for any cluster that nodes join with a token.
const (
	Kubeadm    Kind = "kubeadm"
	EKS        Kind = "eks"
	ClusterAPI Kind = "cluster-api"
	AKS        Kind = "aks"
)

// Kinds lists them all.
var Kinds = []Kind{Kubeadm, EKS, ClusterAPI, AKS}

// takesTokens is false where the cluster admits nodes by itself.
func (k Kind) takesTokens() bool { return k == Kubeadm || k == AKS }

// isHosted is true where no Node belongs to the control plane.
func (k Kind) isHosted() bool { return k == EKS || k == AKS }

var howNodesJoin = map[Kind]string{
	Kubeadm: "nodes join with a token", EKS: "nodes sign in with their IAM role", ClusterAPI: "kubeadm joins the nodes",
	AKS: "only machines of your own can join, with a token",
}

// detect goes by the marks that each kind puts on its version or its Nodes.
func (c *Cluster) detect(ctx context.Context) Kind {
	if strings.Contains(c.Version, "-eks-") {
		return EKS
	}
	var nodes corev1.NodeList
	_ = c.Kube.List(ctx, &nodes) // the check of the skew tells of that
	for _, node := range nodes.Items {
		if node.Labels["kubernetes.azure.com/cluster"] != "" {
			return AKS
		} else if node.Annotations["cluster.x-k8s.io/machine"] != "" {
			return ClusterAPI
		}
	}
	return Kubeadm
}

func (c *Cluster) kind(context.Context) checks.Check {
	return finding(checks.OK, fmt.Sprintf("it is taken for %s, where %s; --cluster names another kind", c.Kind, howNodesJoin[c.Kind]))
}

// images asks whether the Images have what the kind needs.
func (c *Cluster) images(context.Context) checks.Check {
	for _, file := range slices.Sorted(maps.Keys(c.Images)) {
		_, hasKubeadm := c.Images[file].Components[api.Kubeadm]
		_, hasECR := c.Images[file].CredentialProviders[api.ECRProvider]
		if c.Kind == ClusterAPI && !hasKubeadm {
			return finding(checks.Fault, file+" has no kubeadm, which the user data runs; pin it under `components`")
		} else if c.Kind == EKS && !hasECR {
			return finding(checks.Fault, file+" cannot pull the add-ons from ECR; pin ecr-credential-provider under `credentialProviders`")
		}
	}
	return finding(checks.OK, fmt.Sprintf("%d Images were given, and none lacks what %s needs", len(c.Images), c.Kind))
}

// members asks whether the pools can take nodes that the cluster admits by itself.
func (c *Cluster) members(ctx context.Context) checks.Check {
	pools, nodes, err := c.poolsAndNodes(ctx)
	if err != nil {
		return unknown("listing pools and Nodes", err)
	}
	var closed, waiting []string
	for _, pool := range slices.Concat(pools.Items, c.Pools) {
		if pool.Spec.Members == nil && pool.Status.Nodes == 0 && !slices.Contains(closed, pool.Name) {
			closed = append(closed, pool.Name)
		}
	}
	for i := range nodes.Items {
		if why := cluster.WhyNoPool(&nodes.Items[i]); why != "" {
			waiting = append(waiting, fmt.Sprintf("%s: %.300s", nodes.Items[i].Name, why))
		}
	}
	switch {
	case closed != nil:
		return finding(checks.Warning,
			"these pools list no members, and so take no node by themselves: "+firstFew(closed, ", ")+"; fill in spec.members")
	case waiting != nil:
		return finding(checks.Warning, "no pool has taken "+firstFew(waiting, " | "))
	}
	return finding(checks.OK, "no Node waits for a pool")
}
