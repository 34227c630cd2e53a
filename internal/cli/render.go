package cli

import (
	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/controller"
	"github.com/nodekiln/nodekiln/internal/exit"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/internal/userdata"
	"github.com/nodekiln/nodekiln/internal/version"
)

func userdataCommand() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use: "userdata FILE", Short: "Print the user data that delivers a NodeConfig", Args: cobra.ExactArgs(1),
		Example: "  nodekiln userdata node.yaml --format cloud-init > user-data",
		RunE: func(cmd *cobra.Command, args []string) error {
			if format != "cloud-init" {
				return exit.Refuse("this release cannot write --format %q; use cloud-init", format)
			}
			config, _, err := spec.LoadNodeConfig(args[0])
			if err != nil {
				return err
			}
			text, err := userdata.CloudInit(config)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&format, "format", "cloud-init", "the first-boot system of the image")
	return cmd
}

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
	cmd.Flags().StringVar(&o.Namespace, "namespace", "nodekiln-system", "namespace of the controller")
	cmd.Flags().StringVar(&o.Image, "image", version.ControllerImage, "image of the controller")
	cmd.Flags().StringVar(&o.APIServer, "api-server", "", "reach the API server at this `URL`, where the kubernetes Service does not work yet")
	return cmd
}
