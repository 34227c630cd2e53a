package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	bootstrap "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/util/secrets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/preflight"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// poolToken describes a token, without its secret.
type poolToken struct {
	ID      string    `json:"id"`
	Pool    string    `json:"pool"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
	Admits  admits    `json:"admits"`

	stored *corev1.Secret
}

// admits says who can join with a token.
type admits string

const (
	admitsAnyone  admits = "anyone"
	admitsMembers admits = "members"
	// admitsNobody is for a token that has expired, or whose pool is gone.
	admitsNobody admits = "nobody"
)

type poolTokens struct {
	Tokens []poolToken `json:"tokens"`
}

func listPoolTokens(ctx context.Context, kube client.Client) ([]poolToken, error) {
	var pools api.KilnPoolList
	if err := kube.List(ctx, &pools); err != nil && !meta.IsNoMatchError(err) {
		return nil, clusterError("listing pools", err)
	}
	stored, err := preflight.Tokens(ctx, kube)
	if err != nil {
		return nil, clusterError("looking for tokens", err)
	}
	found := []poolToken{}
	for _, secret := range stored {
		groups, _ := secrets.GetGroups(&secret) // the API server takes no token with bad groups
		for _, group := range groups {
			if pool, ours := strings.CutPrefix(group, api.PoolGroupPrefix); ours {
				found = append(found, describeToken(&secret, pool, pools.Items))
				break
			}
		}
	}
	slices.SortFunc(found, func(a, b poolToken) int {
		return cmp.Or(cmp.Compare(a.Pool, b.Pool), a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID))
	})
	return found, nil
}

func describeToken(secret *corev1.Secret, pool string, pools []api.KilnPool) poolToken {
	t := poolToken{
		ID: secrets.GetData(secret, bootstrap.BootstrapTokenIDKey), Pool: pool, Created: secret.CreationTimestamp.UTC(), stored: secret,
	}
	t.Expires, _ = time.Parse(time.RFC3339, secrets.GetData(secret, bootstrap.BootstrapTokenExpirationKey)) // it may have none
	switch i := slices.IndexFunc(pools, func(p api.KilnPool) bool { return p.Name == pool }); {
	case i < 0 || secrets.HasExpired(secret, time.Now()):
		t.Admits = admitsNobody
	case pools[i].Spec.Members != nil:
		t.Admits = admitsMembers
	default:
		t.Admits = admitsAnyone
	}
	return t
}

func tokenListCommand() *cobra.Command {
	var (
		conn connection
		pool string
	)
	cmd := &cobra.Command{
		Use: "list", Short: "List the pools' tokens, without their secrets", Args: cobra.NoArgs,
		Example: "  nodekiln token list --pool workers",
		RunE: func(cmd *cobra.Command, _ []string) error {
			kube, err := conn.open()
			if err != nil {
				return err
			}
			tokens, err := listPoolTokens(cmd.Context(), kube)
			if err != nil {
				return err
			}
			result := poolTokens{slices.DeleteFunc(tokens, func(t poolToken) bool { return pool != "" && t.Pool != pool })}
			// A mistyped name must not pass for a pool that has no tokens.
			if pool != "" && len(result.Tokens) == 0 {
				if _, err := getPool(cmd.Context(), kube, pool); err != nil {
					return err
				}
			}
			warnOfBypass(cmd.Context(), kube, cmd.ErrOrStderr())
			return command.Print(cmd, result, result.print)
		},
	}
	conn.addFlags(cmd)
	cmd.Flags().StringVar(&pool, "pool", "", "only the tokens of this KilnPool")
	return command.WithOutput(cmd)
}

func (p poolTokens) print(w io.Writer) {
	printRow(w, "ID", "POOL", "CREATED", "EXPIRES", "ADMITS")
	for _, t := range p.Tokens {
		expires := "never"
		if !t.Expires.IsZero() {
			expires = t.Expires.Format(time.RFC3339)
		}
		printRow(w, t.ID, t.Pool, t.Created.Format(time.RFC3339), expires, string(t.Admits))
	}
}

func tokenRevokeCommand() *cobra.Command {
	var conn connection
	cmd := &cobra.Command{
		Use: "revoke ID...", Short: "Withdraw tokens; the nodes that joined with them stay", Args: cobra.MinimumNArgs(1),
		Example: "  nodekiln token revoke abcdef",
		RunE: func(cmd *cobra.Command, args []string) error {
			kube, err := conn.open()
			if err != nil {
				return err
			}
			revoked, err := revokeTokens(cmd.Context(), kube, args)
			if err != nil {
				return err
			}
			return command.Print(cmd, poolTokens{revoked}, func(w io.Writer) {
				for _, t := range revoked {
					fmt.Fprintf(w, "revoked %s, of pool %s\n", printable(t.ID), printable(t.Pool))
				}
			})
		},
	}
	conn.addFlags(cmd)
	return command.WithOutput(cmd)
}

// revokeTokens takes ids or whole tokens. If one of them is unknown, it revokes none.
func revokeTokens(ctx context.Context, kube client.Client, given []string) ([]poolToken, error) {
	tokens, err := listPoolTokens(ctx, kube)
	if err != nil {
		return nil, err
	}
	named := map[string]bool{}
	for _, text := range given {
		id, _, _ := strings.Cut(strings.TrimSpace(text), ".")
		if !slices.ContainsFunc(tokens, func(t poolToken) bool { return t.ID == id }) {
			return nil, exit.Refuse("no pool has a token %.6q; see `nodekiln token list`, or for kubeadm's own `kubeadm token delete`", id)
		}
		named[id] = true
	}
	tokens = slices.DeleteFunc(tokens, func(t poolToken) bool { return !named[t.ID] })
	for i, t := range tokens {
		if err := kube.Delete(ctx, t.stored); client.IgnoreNotFound(err) != nil {
			return nil, clusterError("deleting token "+t.ID, err)
		}
		tokens[i].Admits = admitsNobody
	}
	return tokens, nil
}
