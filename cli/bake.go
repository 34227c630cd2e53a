package cli

import (
	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/imagebuild"
	"github.com/nodekiln/nodekiln/internal/command"
)

func bakeCommand() *cobra.Command {
	var o imagebuild.BakeOptions
	cmd := &cobra.Command{
		Use: "bake FILE", Short: "Put an Image's node layer on this machine, and erase the machine's identity", Args: cobra.ExactArgs(1),
		Example: "  sudo nodekiln bake image.yaml   # as Packer's last provisioner",
		RunE: func(cmd *cobra.Command, args []string) error {
			o.Spec, o.Progress = args[0], cmd.ErrOrStderr()
			o.Confirm = func() error {
				return command.Confirm(cmd, "This erases this machine's identity, its SSH keys and its users' credentials.",
					"run it on the machine that is to become the image")
			}
			result, err := imagebuild.Bake(cmd.Context(), o)
			if err != nil {
				return err
			}
			return printChecks(cmd, result, "the machine is not fit to be an image; mend what the failed checks name, and bake a new one")
		},
	}
	cmd.Flags().StringArrayVar(&o.Agents, "agent", nil, "agent `FILE` (default: the one beside this program)")
	return command.WithOutput(command.WithConfirmation(cmd))
}
