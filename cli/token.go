package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrap "k8s.io/cluster-bootstrap/token/api"
	tokens "k8s.io/cluster-bootstrap/token/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/preflight"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

type joinToken struct {
	Token   string    `json:"token"`
	Pool    string    `json:"pool"`
	Server  string    `json:"server"`
	CAHash  string    `json:"caHash"`
	Expires time.Time `json:"expires,omitzero"`
}

func tokenCreateCommand() *cobra.Command {
	var (
		conn   connection
		result joinToken
		ttl    time.Duration
		// forever is the consent to a token that alone admits a machine, and never expires.
		forever bool
	)
	cmd := &cobra.Command{
		Use: "create --pool POOL", Short: "Make a token that admits nodes to one pool", Args: cobra.NoArgs,
		Example: "  nodekiln token create --pool workers -o json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case result.Pool == "":
				return exit.Refuse("--pool is missing; name one that `kubectl get kilnpools` shows")
			case ttl < 0:
				return exit.Refuse("--ttl is negative; give a time such as 24h, or 0 for no expiry")
			case ttl > 0 && forever:
				return exit.Refuse("--allow-no-expiry goes with --ttl 0; add that, or drop the flag")
			case ttl > 0:
				result.Expires = time.Now().Add(ttl).UTC().Truncate(time.Second)
			}
			kube, err := conn.open()
			if err != nil {
				return err
			}
			pool, err := getPool(cmd.Context(), kube, result.Pool)
			if err != nil {
				return err
			}
			if ttl == 0 && pool.Spec.Members == nil && !forever {
				return exit.Refuse("pool %s lists no members, so whoever finds a token with no expiry can join it for good; "+
					"give a --ttl, add spec.members, or pass --allow-no-expiry", pool.Name)
			}
			if err := result.create(cmd.Context(), kube); err != nil {
				return err
			}
			if pool.Spec.Members != nil && !cmd.Flags().Changed("ttl") {
				fmt.Fprintf(cmd.ErrOrStderr(),
					"warning: this token expires in %s, and a scaling group then gets no more nodes; "+
						"the pool lists members, so --ttl 0 is safe\n", ttl)
			}
			warnOfBypass(cmd.Context(), kube, cmd.ErrOrStderr())
			return command.Print(cmd, result, func(w io.Writer) {
				fmt.Fprintf(cmd.ErrOrStderr(), "Beside this token, a NodeConfig needs:\n  server: %s\n  caHash: %s\n", result.Server,
					result.CAHash)
				fmt.Fprintln(w, result.Token)
			})
		},
	}
	conn.addFlags(cmd)
	cmd.Flags().StringVar(&result.Pool, "pool", "", "name of the KilnPool")
	cmd.Flags().DurationVar(&ttl, "ttl", 24*time.Hour, "how long the token admits new nodes; 0 for no expiry")
	cmd.Flags().BoolVar(&forever, "allow-no-expiry", false, "take --ttl 0 even for a pool that lists no members")
	return command.WithOutput(cmd)
}

func (t *joinToken) create(ctx context.Context, kube client.Client) (err error) {
	if err := t.discover(ctx, kube); err != nil {
		return fmt.Errorf("reading kube-public/cluster-info: %w; "+
			"nodes find the cluster by it, and `kubeadm init phase bootstrap-token` makes it", err)
	}
	if t.Token, err = tokens.GenerateBootstrapToken(); err != nil {
		return fmt.Errorf("making a token: %w", err)
	}
	id, secret, _ := strings.Cut(t.Token, ".")
	data := map[string]string{
		bootstrap.BootstrapTokenIDKey:               id,
		bootstrap.BootstrapTokenSecretKey:           secret,
		bootstrap.BootstrapTokenDescriptionKey:      "admits nodes to KilnPool " + t.Pool,
		bootstrap.BootstrapTokenExtraGroupsKey:      api.PoolGroupPrefix + t.Pool,
		bootstrap.BootstrapTokenUsageAuthentication: "true",
		bootstrap.BootstrapTokenUsageSigningKey:     "true",
	}
	if !t.Expires.IsZero() {
		data[bootstrap.BootstrapTokenExpirationKey] = t.Expires.Format(time.RFC3339)
	}
	err = kube.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: tokens.BootstrapTokenSecretName(id)},
		Type:       corev1.SecretTypeBootstrapToken, StringData: data,
	})
	if err != nil {
		return clusterError("storing the token", err)
	}
	return nil
}

// discover reads the address and CA that nodes see, which an administrator's kubeconfig may not hold.
func (t *joinToken) discover(ctx context.Context, kube client.Client) error {
	var info corev1.ConfigMap
	if err := kube.Get(ctx, client.ObjectKey{Namespace: metav1.NamespacePublic, Name: bootstrap.ConfigMapClusterInfo}, &info); err != nil {
		return err
	}
	published, err := cluster.ParseInfo(&info)
	if err != nil {
		return err
	}
	t.Server, t.CAHash = published.Server, cluster.Pin(published.CAs[0])
	return nil
}

func warnOfBypass(ctx context.Context, kube client.Client, w io.Writer) {
	ids, err := preflight.Bypassing(ctx, kube)
	if err != nil {
		fmt.Fprintf(w, "warning: cannot look for tokens that bypass pools: %v\n", err)
	}
	for _, id := range ids {
		fmt.Fprintf(w, "warning: token %[1]s admits any node name, around every pool; "+
			"once it is not needed, run `kubeadm token delete %[1]s`\n", id)
	}
}
