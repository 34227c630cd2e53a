package agent

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/agent/internal/node/applied"
	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/spec"
)

func guardCommand(m *machine.Machine, configPath *string) *cobra.Command {
	var root string
	cmd := &cobra.Command{
		Use: "guard", Short: "Set up the guard alone, in the current network namespace", Args: cobra.NoArgs,
		Example: "  sudo nodekiln-agent guard --config node.yaml",
		RunE: func(cmd *cobra.Command, _ []string) error {
			m.KernelRoot, m.Root = m.Root, root
			config, err := guardSettings(m, *configPath, cmd.Flag("config").Changed)
			if err != nil {
				return err
			}
			reload, err := guard.Apply(m, config.RouterAdvertisements)
			if err != nil {
				return err
			}
			// Before containerd, so that no pod ever runs without it.
			first, err := journal.ReadFirstJoin(m)
			if err != nil {
				return err
			}
			// On a machine that has yet to join, the boot steps decide.
			if first != nil || config.MetadataAccess != "" {
				if err := guard.EnforceMetadata(cmd.Context(), m, config, first != nil); err != nil {
					return err
				}
			}
			if reload {
				slog.Warn("systemd-networkd has new files; run `networkctl reload`")
			}
			return printChanges(cmd, m)
		},
	}
	cmd.Flags().StringVar(&root, "root", m.Root, "read and write files under `DIR`")
	return command.WithOutput(cmd)
}

// guardSettings returns the config that the node runs on, or else reads a NodeConfig that need not name a cluster.
// A node that has no config yet gets the default policy.
func guardSettings(m *machine.Machine, path string, named bool) (*api.NodeConfig, error) {
	if _, config, err := applied.Load(m, store.Current); err == nil && !named {
		return config.Merged(), nil
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && !named {
		return &api.NodeConfig{RouterAdvertisements: api.RouterAdvertisements{Policy: api.GuardUplink}}, nil
	}
	docs, err := spec.Read(path)
	if problems, ok := errors.AsType[api.Problems](err); ok {
		err = nil
		problems = slices.DeleteFunc(problems, func(p api.Problem) bool { return strings.HasPrefix(p.Field, "cluster.") })
		if len(problems) > 0 {
			err = problems
		}
	}
	if err != nil {
		return nil, err
	}
	config, _, err := spec.Pick[*api.NodeConfig](docs)
	return config, err
}
