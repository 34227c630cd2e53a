package agent

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/agent/internal/reset"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/command"
)

func resetCommand(m *machine.Machine) *cobra.Command {
	return command.WithOutput(command.WithConfirmation(&cobra.Command{
		Use: "reset", Short: "End every pod, leave the cluster, and undo what the boot steps did", Args: cobra.NoArgs,
		Example: "  kubectl drain NODE --ignore-daemonsets   # first, from elsewhere\n  sudo nodekiln-agent reset",
		RunE: onNode(m, func(cmd *cobra.Command) error {
			if err := command.Confirm(cmd, "This ends every pod on this machine, and removes their local data and the node's certificate.",
				"drain the node, and run it again"); err != nil {
				return err
			}
			member, err := reset.Run(cmd.Context(), m)
			if err != nil {
				return err
			}
			// No node may delete itself.
			if member != nil && member.InPool() != "" {
				fmt.Fprintf(cmd.ErrOrStderr(), "now run, as an administrator: kubectl delete node/%s kilnnode/%[1]s\n", member.Name)
			} else if member != nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "now run, as an administrator: kubectl delete node/%s\n", member.Name)
			}
			return printChanges(cmd, m)
		}),
	}))
}
