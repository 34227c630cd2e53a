package token

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	bootstrap "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"

	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// tokenGrace is how long an API server may take to learn of a new token.
const tokenGrace = 10 * time.Second

// trust is a cluster that has proved itself.
type trust struct {
	ca []byte
	// signed is true if the cluster has shown that it knows the token.
	signed bool
}

// discover finds the cluster's CA. It sends no credential.
func discover(ctx context.Context, m *machine.Machine, c api.Cluster) (trust, error) {
	if c.CA != "" {
		return trust{ca: []byte(c.CA)}, nil
	}
	_, claimed, err := readInfo(ctx, m, c.Server, rest.TLSClientConfig{Insecure: true})
	if err != nil {
		return trust{}, err
	}
	// Only the pinned certificate counts: anyone could add their own beside it.
	pinned := slices.IndexFunc(claimed.CAs, func(ca *x509.Certificate) bool { return cluster.Pin(ca) == c.CAHash })
	if pinned < 0 {
		return trust{}, exit.Refuse("the CA of %s does not match cluster.caHash; "+
			"check the server, and take the hash from `nodekiln token create` or kubeadm", c.Server)
	}
	ca, err := cert.EncodeCertificates(claimed.CAs[pinned])
	if err != nil {
		return trust{}, err
	}
	data, proven, err := readInfo(ctx, m, c.Server, rest.TLSClientConfig{CAData: ca})
	if err != nil {
		return trust{}, err
	}
	id, secret, _ := strings.Cut(c.Token, ".")
	signature, signed := data[bootstrap.JWSSignatureKeyPrefix+id]
	if signed && !jws.DetachedTokenIsValid(signature, data[bootstrap.KubeConfigKey], id, secret) {
		return trust{}, exit.Refuse("token %s has the wrong secret; copy it again, or make a new one", id)
	}
	ca, err = cert.EncodeCertificates(proven.CAs...)
	return trust{ca, signed}, err
}

func readInfo(ctx context.Context, m *machine.Machine, server string, tls rest.TLSClientConfig) (map[string]string, cluster.Info, error) {
	client, err := m.Cluster.Connect(rest.Config{Host: server, TLSClientConfig: tls})
	if err != nil {
		return nil, cluster.Info{}, err
	}
	configMap, err := kube.Get[corev1.ConfigMap](ctx, client, "/api/v1/namespaces/kube-public/configmaps/"+bootstrap.ConfigMapClusterInfo)
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err) {
		return nil, cluster.Info{}, fmt.Errorf("%s publishes no cluster-info: %w; set cluster.ca in place of caHash", server, err)
	} else if err != nil {
		return nil, cluster.Info{}, join.Unreachable(ctx, m, server, err)
	}
	info, err := cluster.ParseInfo(configMap)
	if err != nil {
		return nil, info, fmt.Errorf("the cluster-info of %s: %w; set cluster.ca in place of caHash", server, err)
	}
	return configMap.Data, info, nil
}

// authenticate returns a client with the token, once the cluster has accepted it for the configured pool.
func authenticate(ctx context.Context, m *machine.Machine, config *api.NodeConfig, t trust) (kube.Client, error) {
	client, err := m.Cluster.Connect(rest.Config{
		Host: config.Cluster.Server, BearerToken: config.Cluster.Token, TLSClientConfig: rest.TLSClientConfig{CAData: t.ca},
	})
	if err != nil {
		return client, err
	}
	id, _, _ := strings.Cut(config.Cluster.Token, ".")
	err = retry.Poll(ctx, m.Clock, retry.Every(time.Second), tokenGrace, func() (bool, error) {
		review, err := kube.Create(ctx, client, "/apis/authentication.k8s.io/v1/selfsubjectreviews", &authenticationv1.SelfSubjectReview{})
		switch {
		case err == nil:
			return true, checkPool(id, review.Status.UserInfo.Groups, config.Pool)
		case apierrors.IsUnauthorized(err):
			return false, nil
		}
		return false, join.Unreachable(ctx, m, config.Cluster.Server, err)
	})
	switch {
	case !errors.Is(err, retry.ErrTimeout):
		return client, err
	case t.signed:
		return client, fmt.Errorf(
			"the API server refuses token %s, though the cluster knows it; check its expiry, and --enable-bootstrap-token-auth", id)
	}
	return client, exit.Refuse("the cluster refuses token %s: it is wrong or has expired; "+
		"make a new one with `nodekiln token create` or `kubeadm token create`", id)
}

// checkPool catches a token that would be approved around the pool, and leave the node tainted for good.
func checkPool(id string, groups []string, pool string) error {
	var tokenPool string
	for _, group := range groups {
		if name, ok := strings.CutPrefix(group, api.PoolGroupPrefix); ok {
			tokenPool = name
		}
	}
	switch {
	case tokenPool == pool:
		return nil
	case pool == "":
		return exit.Refuse("token %s belongs to pool %s; set `pool: %[2]s`, or use a token from `kubeadm token create`", id, tokenPool)
	}
	return exit.Refuse("token %s does not belong to pool %s; use one from `nodekiln token create --pool %[2]s`", id, pool)
}
