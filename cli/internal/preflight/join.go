package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	bootstrap "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/util/secrets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// Tokens lists the bootstrap tokens, expired ones too.
func Tokens(ctx context.Context, kube client.Client) ([]corev1.Secret, error) {
	var list corev1.SecretList
	if err := kube.List(ctx, &list, client.InNamespace(metav1.NamespaceSystem),
		client.MatchingFields{"type": string(corev1.SecretTypeBootstrapToken)}); err != nil {
		return nil, fmt.Errorf("listing bootstrap tokens: %w", err)
	}
	return list.Items, nil
}

func validTokens(ctx context.Context, kube client.Client) ([]corev1.Secret, error) {
	tokens, err := Tokens(ctx, kube)
	return slices.DeleteFunc(tokens, func(token corev1.Secret) bool {
		return secrets.HasExpired(&token, time.Now()) || secrets.GetData(&token, bootstrap.BootstrapTokenUsageAuthentication) != "true"
	}), err
}

func idOf(token *corev1.Secret) string { return secrets.GetData(token, bootstrap.BootstrapTokenIDKey) }

func (c *Cluster) discovery(ctx context.Context) checks.Check {
	const byCA = "put the CA itself in each NodeConfig's cluster.ca, in place of caHash"
	var info corev1.ConfigMap
	err := c.Kube.Get(ctx, client.ObjectKey{Namespace: metav1.NamespacePublic, Name: bootstrap.ConfigMapClusterInfo}, &info)
	switch {
	case apierrors.IsNotFound(err) && c.Kind == AKS:
		return finding(checks.Warning, "there is no kube-public/cluster-info; "+byCA+", and for pools make it as docs/clusters.md shows")
	case apierrors.IsNotFound(err):
		return finding(checks.Fault,
			"there is no kube-public/cluster-info, from which `token create` and cloud proofs take the CA; "+
				"make it as docs/clusters.md shows")
	case err != nil:
		return unknown("reading kube-public/cluster-info", err)
	}
	published, err := cluster.ParseInfo(&info)
	if err != nil {
		return finding(checks.Fault, fmt.Sprintf("kube-public/cluster-info is of no use: %v; make it again as docs/clusters.md shows", err))
	}
	anonymous, err := core.NewForConfig(rest.AnonymousClientConfig(c.Config))
	if err == nil {
		_, err = anonymous.ConfigMaps(info.Namespace).Get(ctx, info.Name, metav1.GetOptions{})
	}
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		return finding(checks.Warning, "a machine cannot read cluster-info before it has a credential; "+byCA)
	} else if err != nil {
		return unknown("reading cluster-info with no credential", err)
	}
	return finding(checks.OK, "any machine can find "+published.Server+" and its CA, "+cluster.Pin(published.CAs[0]))
}

const noTokenAuth = "the API server takes no bootstrap tokens; start it with --enable-bootstrap-token-auth"

func (c *Cluster) tokens(ctx context.Context) checks.Check {
	if c.Probe {
		return c.probeToken(ctx)
	}
	tokens, err := validTokens(ctx, c.Kube)
	if err != nil {
		return unknown("looking for a token", err)
	} else if len(tokens) > 0 {
		return c.review(ctx, idOf(&tokens[0])+"."+secrets.GetData(&tokens[0], bootstrap.BootstrapTokenSecretKey))
	}
	switch value, seen := c.flag(ctx, "kube-apiserver", "--enable-bootstrap-token-auth"); {
	case !seen:
		return finding(checks.Unknown, "there is no token to try, and the API server's flags are out of sight; run this with --probe")
	case value != "true":
		return finding(checks.Fault, noTokenAuth)
	}
	return finding(checks.OK, "the API server has --enable-bootstrap-token-auth")
}

func (c *Cluster) review(ctx context.Context, token string) checks.Check {
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	if err := c.Kube.Create(ctx, review); err != nil {
		return unknown("having a token reviewed", err)
	} else if !review.Status.Authenticated {
		return finding(checks.Fault, noTokenAuth)
	}
	return finding(checks.OK, "the API server takes bootstrap tokens")
}

const noSigner = "approved requests for a kubelet's certificate are not signed; " +
	"give the controller manager --cluster-signing-cert-file and --cluster-signing-key-file"

func approval(csr *certificatesv1.CertificateSigningRequest) (since time.Time) {
	for _, condition := range csr.Status.Conditions {
		if condition.Type != certificatesv1.CertificateApproved {
			return time.Time{}
		}
		since = condition.LastUpdateTime.Time
	}
	return since
}

func (c *Cluster) signer(ctx context.Context) checks.Check {
	if c.Probe {
		return c.probeSigner(ctx)
	}
	var requests certificatesv1.CertificateSigningRequestList
	if err := c.Kube.List(ctx, &requests,
		client.MatchingFields{"spec.signerName": certificatesv1.KubeAPIServerClientKubeletSignerName}); err != nil {
		return unknown("listing certificate requests", err)
	}
	var signed string
	for _, csr := range requests.Items {
		if since := approval(&csr); len(csr.Status.Certificate) > 0 {
			signed = csr.Name
		} else if !since.IsZero() && time.Since(since) > time.Minute {
			return finding(checks.Fault, csr.Name+" shows that "+noSigner)
		}
	}
	if signed != "" {
		return finding(checks.OK, "it has signed "+signed)
	}
	all, seen := c.flag(ctx, "kube-controller-manager", "--cluster-signing-key-file")
	own, _ := c.flag(ctx, "kube-controller-manager", "--cluster-signing-kubelet-client-key-file")
	switch {
	case !seen:
		return finding(checks.Unknown,
			"no recent request shows it, and the controller manager's flags are out of sight; run this with --probe")
	case all+own == "":
		return finding(checks.Fault, noSigner)
	}
	return finding(checks.OK, "the controller manager has a key to sign with")
}

// approved reports whether the controller manager approves a kind of request from a user, as it asks itself.
func approved(ctx context.Context, kube client.Client, kind, user string, groups ...string) (bool, error) {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user, Groups: append(groups, "system:authenticated"),
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: "create", Group: certificatesv1.GroupName, Resource: "certificatesigningrequests", Subresource: kind,
		},
	}}
	err := kube.Create(ctx, review)
	return review.Status.Allowed, err
}

// Renewal says whether kubelets get their next certificates, for which nodekiln does nothing.
func Renewal(ctx context.Context, kube client.Client) checks.Check {
	if allowed, err := approved(ctx, kube, "selfnodeclient", "system:node:"+name, "system:nodes"); err != nil {
		return unknown("asking whether nodes may renew their certificates", err)
	} else if !allowed {
		return finding(checks.Fault,
			"nodes cannot renew their certificates; run `kubectl create clusterrolebinding node-renewal --group system:nodes "+
				"--clusterrole system:certificates.k8s.io:certificatesigningrequests:selfnodeclient`")
	}
	return finding(checks.OK, "nodes may renew their certificates")
}

// Bypassing lists the ids of the valid tokens whose requests are approved for any node name, around every pool.
func Bypassing(ctx context.Context, kube client.Client) (ids []string, err error) {
	tokens, err := validTokens(ctx, kube)
	if err != nil {
		return nil, err
	}
	for _, token := range tokens {
		groups, _ := secrets.GetGroups(&token) // the API server takes none with bad groups
		if allowed, err := approved(ctx, kube, "nodeclient", bootstrap.BootstrapUserPrefix+idOf(&token), groups...); err != nil {
			return nil, fmt.Errorf("asking what token %s may do: %w", idOf(&token), err)
		} else if allowed {
			ids = append(ids, idOf(&token))
		}
	}
	return ids, nil
}

func (c *Cluster) bypass(ctx context.Context) checks.Check {
	if allowed, err := approved(ctx, c.Kube, "nodeclient", bootstrap.BootstrapUserPrefix+name, bootstrap.BootstrapDefaultGroup,
		api.PoolGroupPrefix+name); err != nil {
		return unknown("asking what a pool's token may do", err)
	} else if allowed {
		return finding(checks.Fault, "every bootstrap token is approved for any node name, a pool's too; in the ClusterRoleBinding of "+
			"system:certificates.k8s.io:certificatesigningrequests:nodeclient, "+
			"replace the group system:bootstrappers with the users or groups of your own tokens")
	}
	ids, err := Bypassing(ctx, c.Kube)
	if err != nil {
		return unknown("looking for tokens", err)
	} else if ids != nil {
		return finding(checks.Warning,
			"these tokens admit any node name, around every pool; once they are not needed, run `kubeadm token delete "+
				strings.Join(ids, " ")+"`")
	}
	return finding(checks.OK, "no token admits nodes around the pools")
}
