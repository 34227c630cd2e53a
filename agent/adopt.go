package agent

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/agent/internal/adopt"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

func adoptCommand(m *machine.Machine) *cobra.Command {
	var o adopt.Options
	cmd := &cobra.Command{
		Use: "adopt --pool POOL", Short: "Take over a running node that kubeadm joined, and restart no pod", Args: cobra.NoArgs,
		Example: "  sudo ./nodekiln-agent adopt --pool workers --dry-run\n" +
			"  sudo ./nodekiln-agent adopt --pool workers   # after `nodekiln adopt NODE --pool workers`",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.Pool == "" {
				return exit.Refuse("--pool is missing; name the one that you gave to `nodekiln adopt`")
			}
			if err := requireRoot(m); err != nil {
				return err
			}
			if err := adopt.Run(cmd.Context(), m, o); err != nil {
				return err
			}
			return printChanges(cmd, m)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Pool, "pool", "", "name of the KilnPool")
	flags.BoolVar(&m.DryRun, "dry-run", false, "check the node, list what would change, and change nothing")
	flags.StringArrayVar(&o.KeyFiles, "trusted-key", nil,
		"install only components that the PEM public key in `FILE` has signed; repeatable")
	flags.StringVar((*string)(&o.Guard.Policy), "router-advertisements", "uplink", "the guard's `POLICY`: uplink, deny or unmanaged")
	flags.StringArrayVar(&o.Guard.Uplinks, "uplink", nil,
		"a `LINK` that may hear routers; repeatable (default: found from routes and devices)")
	return command.WithOutput(cmd)
}

func releaseCommand(m *machine.Machine) *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use: "release", Short: "Give an adopted node back to its former owner, and restart no pod", Args: cobra.NoArgs,
		Example: "  nodekiln release NODE   # first, from elsewhere\n  sudo nodekiln-agent release",
		RunE: onNode(m, func(cmd *cobra.Command) error {
			m.DryRun = dryRun
			warnings, err := adopt.Release(cmd.Context(), m)
			for _, warning := range warnings {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
			}
			if err != nil {
				return err
			}
			return printChanges(cmd, m)
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list what would change, and change nothing")
	return command.WithOutput(cmd)
}
