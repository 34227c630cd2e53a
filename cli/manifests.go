package cli

import (
	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/controller"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/version"
)

func manifestsCommand() *cobra.Command {
	var o controller.ManifestOptions
	cmd := &cobra.Command{
		Use: "manifests", Short: "Print the controller's manifests", Args: cobra.NoArgs,
		Example: "  nodekiln manifests --image registry.example/nodekiln-controller:" + version.Version + " | kubectl apply -f -",
		RunE: func(cmd *cobra.Command, _ []string) error {
			text, err := controller.Manifests(o)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&o.Namespace, "namespace", cluster.Namespace, "namespace of the controller")
	cmd.Flags().StringVar(&o.Image, "image", version.ControllerImage, "image of the controller")
	cmd.Flags().StringVar(&o.APIServer, "api-server", "",
		"reach the API server at this `URL`, where the kubernetes Service does not work yet")
	return cmd
}
