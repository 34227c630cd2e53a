package agent

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/agent/internal/guard"
	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/spec"
)

func guardCommand(config *string) *cobra.Command {
	m := &machine.Machine{}
	cmd := &cobra.Command{
		Use: "guard", Short: "Set up the router advertisement guard alone, in the current network namespace", Args: cobra.NoArgs,
		Example: "  sudo nodekiln-agent guard --config node.yaml",
		RunE: func(cmd *cobra.Command, _ []string) error {
			settings, err := guardSettings(*config, cmd.Flag("config").Changed)
			if err != nil {
				return err
			}
			reload, err := guard.Apply(m, settings)
			if err != nil {
				return err
			}
			if reload {
				slog.Warn("systemd-networkd has new files; run `networkctl reload`")
			}
			return printChanges(cmd, m)
		},
	}
	cmd.Flags().StringVar(&m.Root, "root", "/", "read and write files under `DIR`")
	return command.WithOutput(cmd)
}

// guardSettings reads a NodeConfig that need not name a cluster. A node that has no config yet gets the default policy.
func guardSettings(path string, named bool) (api.RouterAdvertisements, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && !named {
		return api.RouterAdvertisements{Policy: api.GuardUplink}, nil
	}
	docs, err := spec.Read(path)
	if problems, ok := errors.AsType[api.Problems](err); ok {
		err = nil
		if problems = slices.DeleteFunc(problems, func(p api.Problem) bool { return strings.HasPrefix(p.Field, "cluster.") }); len(problems) > 0 {
			err = problems
		}
	}
	if err != nil {
		return api.RouterAdvertisements{}, err
	}
	config, _, err := spec.Pick[*api.NodeConfig](docs)
	if err != nil {
		return api.RouterAdvertisements{}, err
	}
	return config.RouterAdvertisements, nil
}
