// Package eks joins a cluster of EKS, which knows a machine by its IAM role. The node gets no certificate, and signs tokens instead.
package eks

import (
	"context"
	"fmt"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/nodekiln/nodekiln/agent/internal/cloud/aws"
	"github.com/nodekiln/nodekiln/agent/internal/cloud/metadata"
	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// Method signs in once, so that a machine which the cluster does not take says why.
type Method struct{}

// Request fails with errors that are retried, since the cluster's owner can mend each without touching the machine.
func (Method) Request(ctx context.Context, m *machine.Machine, config *api.NodeConfig, node string) (join.Credential, error) {
	cluster := config.Cluster
	if m.DryRun {
		m.Changed("signed in to " + cluster.Server + " with the instance's role")
		return join.Credential{}, nil
	}
	token, err := aws.SignForEKS(ctx, metadata.New(m, config), cluster.EKS.Name)
	if err != nil {
		return join.Credential{}, err
	}
	client, err := m.Cluster.Connect(rest.Config{
		Host: cluster.Server, BearerToken: token.Text, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(cluster.CA)},
	})
	if err != nil {
		return join.Credential{}, err
	}
	review, err := kube.Create(ctx, client, "/apis/authentication.k8s.io/v1/selfsubjectreviews", &authenticationv1.SelfSubjectReview{})
	switch {
	case apierrors.IsUnauthorized(err):
		return join.Credential{}, refusal(ctx, m, cluster, token.Role)
	case err != nil:
		return join.Credential{}, join.Unreachable(ctx, m, cluster.Server, err)
	}
	if user := review.Status.UserInfo; user.Username != join.NodePrefix+node || !slices.Contains(user.Groups, "system:nodes") {
		return join.Credential{}, fmt.Errorf("the cluster takes the role %s for %s of the groups %v, and not for the node %s; "+
			"give the role an access entry of type %s", token.Role, user.Username, user.Groups, node, entryType(cluster.EKS))
	}
	return join.Credential{CA: []byte(cluster.CA), Signs: true}, nil
}

func entryType(eks *api.EKS) string {
	if eks.InstanceIDNodeName {
		return "EC2"
	}
	return "EC2_LINUX"
}

// refusal names what can be behind a 401, of which the cluster tells nothing.
func refusal(ctx context.Context, m *machine.Machine, cluster api.Cluster, role string) error {
	if now, err := kube.ServerTime(ctx, m.Cluster, cluster.Server); err == nil && kube.Skew(m.Clock, now) != "" {
		return fmt.Errorf("the cluster refuses the role %s, and %s; check the time service", role, kube.Skew(m.Clock, now))
	}
	return fmt.Errorf("the cluster refuses the role %s; give the role an access entry of type %s, and check that the cluster is called %s",
		role, entryType(cluster.EKS), cluster.EKS.Name)
}
