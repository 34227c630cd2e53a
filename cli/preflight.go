package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/preflight"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/spec"
)

func preflightCommand() *cobra.Command {
	var (
		conn connection
		c    = preflight.Cluster{Manifests: manifestsFor, Kubelets: map[string]string{}}
	)
	cmd := &cobra.Command{
		Use: "preflight [FILE...]", Short: "Say whether nodes can join a cluster, and be managed there",
		Example: "  nodekiln preflight\n  nodekiln preflight image.yaml pool.yaml --probe",
		RunE: func(cmd *cobra.Command, paths []string) (err error) {
			for _, path := range paths {
				if err := readKubelets(path, c.Kubelets); err != nil {
					return err
				}
			}
			if c.Kube, err = conn.open(); err != nil {
				return err
			}
			if c.Version, err = conn.serverVersion(); err != nil {
				return err
			}
			c.Config = conn.config
			result := c.Examine(cmd.Context())
			err = command.Print(cmd, result, func(w io.Writer) {
				for _, check := range result.Checks {
					printRow(w, check.Name, string(check.Level), check.Detail)
				}
			})
			if err == nil && !result.OK {
				return exit.Report("the cluster is not ready for nodekiln; each fault above ends with its remedy")
			}
			return err
		},
	}
	conn.addFlags(cmd)
	cmd.Flags().BoolVar(&c.Probe, "probe", false, "also make a token and a certificate request, to see them work, and remove both")
	return command.WithOutput(cmd)
}

// readKubelets adds the versions that a file pins, by what pins them.
func readKubelets(path string, versions map[string]string) error {
	docs, err := spec.Read(path)
	for _, doc := range docs {
		switch object := doc.Object.(type) {
		case *api.Image:
			versions[path] = object.Components[api.Kubelet].Version
		case *api.Lock:
			versions[path] = object.Components[api.Kubelet].Version
		case *api.KilnPool:
			versions[path+", pool "+object.Name] = object.Spec.Components[api.Kubelet].Version
		}
	}
	return err
}
