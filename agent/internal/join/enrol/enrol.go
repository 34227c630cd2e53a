// Package enrol asks for a pool for a node that EKS or kubeadm has admitted, and so no pool.
package enrol

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodekiln/nodekiln/agent/internal/join/identity"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// Standing is how far a node has come.
type Standing struct {
	// Pool has taken the node. If none has, Why says why not.
	Pool, Why string
	// IsHeld is true while the Node has the startup taint, and no pool to lift it.
	IsHeld bool
}

// Advance takes the node's turn, if it is that. It returns nil while there is no Node, or once the node was told to leave its pool.
func Advance(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig) (*Standing, error) {
	client, err := m.AsNode(config.Cluster.Server)
	if err != nil {
		return nil, err
	}
	path := kube.Nodes + "/" + j.Member.Name
	node, err := kube.Get[corev1.Node](ctx, client, path)
	if apierrors.IsNotFound(err) || err == nil && node.Annotations[cluster.ManagedKey] == "false" {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading the Node: %w", err)
	}
	// A cluster with no controller has no such kind, and lets no node read it.
	record, err := kube.Get[api.KilnNode](ctx, client, kube.KilnNodes+"/"+node.Name)
	if err == nil && cluster.Binds(record, node.UID) {
		return &Standing{Pool: record.Spec.Pool}, nil
	} else if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("reading the KilnNode: %w", err)
	}

	was := cluster.ReadEnrolment(node.Annotations)
	next := was
	switch was.State {
	case "":
		next.State = cluster.EnrolmentAsked
	case cluster.EnrolmentProofWanted:
		next.State = cluster.EnrolmentProved
		if next.Proof, err = prove(ctx, m, j, config, node.UID); err != nil {
			return nil, err
		}
	}
	if next != was {
		// With its version, so that it overwrites no answer of the controller.
		patch := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: node.ResourceVersion, Annotations: map[string]string{cluster.EnrolmentKey: next.String()},
		}}
		if err := kube.Patch(ctx, client, path, types.MergePatchType, patch); err != nil {
			return nil, fmt.Errorf("asking for a pool: %w", err)
		}
	}
	why := cmp.Or(next.WhyNoPool(), "its KilnNode is gone; check that the controller runs")
	return &Standing{Why: why, IsHeld: cluster.Starting(node)}, nil
}

func prove(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig, node types.UID) (string, error) {
	if j.Instance == nil {
		return "", nil
	}
	bundle, err := m.ReadFile(kube.CAFile)
	if err != nil {
		return "", fmt.Errorf("reading the cluster's CA: %w", err)
	}
	return identity.Sign(ctx, m, config, j.Instance, identity.PinsOf(bundle), cluster.ProofSubject(node))
}
