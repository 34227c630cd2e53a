package cli

import (
	"io"
	"slices"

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
		c    = preflight.Cluster{Manifests: manifestsFor, Kubelets: map[string]string{}, Images: map[string]*api.Image{}}
	)
	cmd := &cobra.Command{
		Use: "preflight [FILE...]", Short: "Say whether nodes can join a cluster, and be managed there",
		Example: "  nodekiln preflight\n  nodekiln preflight image.yaml pool.yaml --probe",
		RunE: func(cmd *cobra.Command, paths []string) (err error) {
			if c.Kind != "" && !slices.Contains(preflight.Kinds, c.Kind) {
				return exit.Refuse("--cluster %q is unknown; use kubeadm, eks, cluster-api or aks", c.Kind)
			}
			for _, path := range paths {
				if err := addFile(&c, path); err != nil {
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
	cmd.Flags().StringVar((*string)(&c.Kind), "cluster", "", "the cluster's `KIND`: kubeadm, eks, cluster-api or aks (default: found out)")
	addNodeSelectorFlag(cmd, &c.NodeSelector)
	return command.WithOutput(cmd)
}

// addFile adds a file's Image and pools, and the versions of the kubelet that it pins.
func addFile(c *preflight.Cluster, path string) error {
	versions := c.Kubelets
	docs, err := spec.Read(path)
	for _, doc := range docs {
		switch object := doc.Object.(type) {
		case *api.Image:
			c.Images[path] = object
			versions[path] = object.Components[api.Kubelet].Version
		case *api.Lock:
			versions[path] = object.Components[api.Kubelet].Version
		case *api.KilnPool:
			c.Pools = append(c.Pools, *object)
			versions[path+", pool "+object.Name] = object.Spec.Components[api.Kubelet].Version
		}
	}
	return err
}
