package agent

import (
	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/agent/internal/join/eks"
	"github.com/nodekiln/nodekiln/agent/internal/node/applied"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

func credentialCommand(m *machine.Machine, configPath *string) *cobra.Command {
	return &cobra.Command{
		Use: kube.CredentialCommand, Short: "Print a token for the node's cluster of EKS", Args: cobra.NoArgs,
		Example: "  sudo nodekiln-agent credential   # the kubelet runs this",
		RunE: onNode(m, func(cmd *cobra.Command) error {
			config, err := applied.Config(m, *configPath)
			if err != nil {
				return err
			} else if config.Cluster.EKS == nil {
				return exit.Refuse("this node is not in a cluster of EKS; its kubelet has a certificate instead")
			}
			return eks.PrintCredential(cmd.Context(), m, config, cmd.OutOrStdout())
		}),
	}
}
