package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/pkgset"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/spec"
)

type signedConfigs struct {
	Pools []signedConfig `json:"pools"`
}

type signedConfig struct {
	Name      string `json:"name"`
	Config    string `json:"config"`
	Signature string `json:"signature"`
}

func signCommand() *cobra.Command {
	var (
		keyFile string
		payload bool
		arch    string
	)
	cmd := &cobra.Command{
		Use: "sign FILE", Short: "Sign the spec.config of the KilnPools in a file, or a lock's packages, for nodes with trustedKeys",
		Args:    cobra.ExactArgs(1),
		Example: "  nodekiln sign pool.yaml --key key.pem\n  nodekiln sign pool.yaml --payload | cosign sign-blob --key cosign.key -",
		RunE: func(cmd *cobra.Command, args []string) error {
			if payload == (keyFile != "") {
				return exit.Refuse("give --key to sign, or --payload to have another program sign")
			}
			if lock, _, err := spec.Load[*api.Lock](args[0]); err == nil {
				return printLockPayload(cmd.OutOrStdout(), lock, api.Arch(arch), payload)
			} else if arch != "" {
				return err
			}
			pools, err := poolsAsApplied(args[0])
			switch {
			case err != nil:
				return err
			case payload && len(pools) > 1:
				return exit.Refuse("%s holds several configs, and --payload prints one; give each pool a file of its own", args[0])
			case payload:
				_, err := cmd.OutOrStdout().Write(pools[0].Spec.Config.Payload())
				return err
			}
			result, err := signPools(pools, keyFile)
			if err != nil {
				return err
			}
			return command.Print(cmd, result, result.print)
		},
	}
	cmd.Flags().StringVar(&keyFile, "key", "", "the `FILE` of an ECDSA or RSA private key, in PEM and with no password")
	cmd.Flags().BoolVar(&payload, "payload", false, "print the bytes to sign, for a key that is in a KMS or has a password")
	cmd.Flags().StringVar(&arch, "arch", "", "the architecture whose packages --payload prints, for a lock that has two")
	return command.WithOutput(cmd)
}

func printLockPayload(w io.Writer, lock *api.Lock, arch api.Arch, payload bool) error {
	sets, err := pkgset.OfLock(lock)
	sets = slices.DeleteFunc(sets, func(set *api.PackageSet) bool { return arch != "" && set.Arch != arch })
	switch {
	case err != nil:
		return err
	case !payload:
		return exit.Refuse("a lock is signed as it is pinned; give your --key to `nodekiln rollout start --lock`")
	case len(sets) != 1:
		return exit.Refuse("--payload prints the packages of one architecture; name one that the lock has with --arch")
	}
	_, err = w.Write(sets[0].Payload())
	return err
}

// poolsAsApplied returns the file's pools that have a config, each as the cluster will hold it.
// kubectl has rules of its own for a bare 0.50 or 010, and the signature must fit what reaches the nodes.
func poolsAsApplied(file string) (pools []*api.KilnPool, err error) {
	if _, err := spec.Read(file); err != nil {
		return nil, err
	}
	raw, errFile := os.ReadFile(file)
	text, errText := spec.Text(raw)
	if err := cmp.Or(errFile, errText); err != nil {
		return nil, fmt.Errorf("reading %s: %w", file, err)
	}
	for stream := utilyaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		var document struct {
			Kind  string
			Items []json.RawMessage
		}
		var object json.RawMessage
		if err := stream.Decode(&object); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, exit.Refuse("kubectl could not read %s: %w; mend that", file, err)
		}
		_ = json.Unmarshal(object, &document) // an empty document has no kind
		if !strings.HasSuffix(document.Kind, "List") {
			document.Items = []json.RawMessage{object}
		}
		for _, item := range document.Items {
			if pool, err := configuredPool(item); err != nil {
				return nil, err
			} else if pool != nil {
				pools = append(pools, pool)
			}
		}
	}
	if pools == nil {
		return nil, exit.Refuse("%s holds no KilnPool with a spec.config; only that needs this signature", file)
	}
	return pools, nil
}

// configuredPool returns nil for any other object.
func configuredPool(object json.RawMessage) (*api.KilnPool, error) {
	var pool api.KilnPool
	_ = json.Unmarshal(object, &pool.TypeMeta) // an empty document has no kind
	if pool.Kind != "KilnPool" {
		return nil, nil
	}
	if err := json.Unmarshal(object, &pool); err != nil {
		return nil, exit.Refuse("the API server would refuse a pool: %w; put that value in quotes", err)
	}
	var problems api.Problems
	if pool.Spec.Config, problems = pool.Spec.Config.Checked(); problems != nil {
		return nil, exit.Refuse("pool %s, as kubectl reads it: %s", pool.Name, problems[0].Brief())
	} else if pool.Spec.Config == nil {
		return nil, nil
	}
	return &pool, nil
}

func signPools(pools []*api.KilnPool, keyFile string) (result signedConfigs, err error) {
	for _, pool := range pools {
		signed, err := signWith(keyFile, fetch.Sum(pool.Spec.Config.Payload()))
		if err != nil {
			return result, err
		}
		result.Pools = append(result.Pools, signedConfig{pool.Name, pool.Spec.Config.ID(), signed})
	}
	return result, nil
}

func (s signedConfigs) print(w io.Writer) {
	for _, pool := range s.Pools {
		fmt.Fprintf(w, "%s: signed config %s. Commit this to its KilnPool:\n\nspec:\n  config:\n    signature: %s\n\n",
			pool.Name, pool.Config, pool.Signature)
	}
}
