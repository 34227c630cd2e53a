package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/controller"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/internal/version"
)

func manifestsCommand() *cobra.Command {
	var (
		o          controller.ManifestOptions
		valuesFile string
	)
	cmd := &cobra.Command{
		Use: "manifests", Short: "Print the controller's manifests", Args: cobra.NoArgs,
		Example: "  nodekiln manifests --image registry.example/nodekiln-controller:" + version.Version + " | kubectl apply -f -",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.Values, err = readValues(valuesFile); err != nil {
				return err
			}
			if !cmd.Flag("image").Changed {
				o.Image = "" // the values may name one
			} else if o.Image == "" {
				return exit.Refuse("--image is empty; write REGISTRY/NAME:TAG")
			}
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
	addNodeSelectorFlag(cmd, &o.NodeSelector)
	cmd.Flags().StringVar(&valuesFile, "values", "", "take the Helm chart's values from `FILE`; the other flags win over it")
	return cmd
}

func addNodeSelectorFlag(cmd *cobra.Command, selector *map[string]string) {
	cmd.Flags().StringToStringVar(selector, "node-selector", nil,
		"the controller runs on the nodes with these `KEY=VALUE` labels, and not on the control plane's")
	cmd.Flag("node-selector").DefValue = ""
}

func readValues(file string) ([]byte, error) {
	if file == "" {
		return nil, nil
	}
	content, err := os.ReadFile(file)
	if err != nil {
		return nil, exit.Refuse("--values: %w; name a file of YAML", err)
	}
	text, err := spec.Text(content)
	return []byte(text), err
}
