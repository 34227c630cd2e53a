package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/command"
)

type fleet struct {
	Nodes []fleetNode `json:"nodes"`
}

type fleetNode struct {
	Name    string                            `json:"name"`
	Pool    string                            `json:"pool"`
	State   string                            `json:"state"`
	Image   api.BootImage                     `json:"image"`
	Running map[api.ComponentName]api.Release `json:"running"`
	Guard   api.GuardStatus                   `json:"guard"`
}

func fleetCommand() *cobra.Command {
	var (
		conn connection
		pool string
	)
	cmd := &cobra.Command{
		Use: "fleet", Short: "Show what the nodes of each pool run", Args: cobra.NoArgs,
		Example: "  nodekiln fleet --pool workers",
		RunE: func(cmd *cobra.Command, _ []string) error {
			kube, err := conn.open()
			if err != nil {
				return err
			}
			result, err := readFleet(cmd.Context(), kube, pool)
			if err != nil {
				return err
			}
			return command.Print(cmd, result, result.print)
		},
	}
	conn.addFlags(cmd)
	cmd.Flags().StringVar(&pool, "pool", "", "show only this pool")
	return command.WithOutput(cmd)
}

func readFleet(ctx context.Context, kube client.Client, pool string) (fleet, error) {
	var (
		records api.KilnNodeList
		nodes   corev1.NodeList
	)
	if err := kube.List(ctx, &records); err != nil {
		return fleet{}, explain("listing KilnNodes", err)
	}
	if err := kube.List(ctx, &nodes); err != nil {
		return fleet{}, explain("listing Nodes", err)
	}
	states := map[string]string{}
	for i := range nodes.Items {
		states[nodes.Items[i].Name] = state(&nodes.Items[i])
	}
	result := fleet{Nodes: []fleetNode{}}
	for _, r := range records.Items {
		if pool == "" || r.Spec.Pool == pool {
			result.Nodes = append(result.Nodes, fleetNode{r.Name, r.Spec.Pool, cmp.Or(states[r.Name], "Absent"), r.Status.Image, r.Status.Running, r.Status.Guard})
		}
	}
	slices.SortFunc(result.Nodes, func(a, b fleetNode) int { return cmp.Or(cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Name, b.Name)) })
	if pool != "" && len(result.Nodes) == 0 {
		return result, requirePool(ctx, kube, pool)
	}
	return result, nil
}

func state(node *corev1.Node) string {
	switch {
	case slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == api.StartingTaint }):
		return "Starting"
	case cluster.Ready(node):
		return "Ready"
	}
	return "NotReady"
}

func (f fleet) print(w io.Writer) {
	fmt.Fprintln(w, "POOL\tNODE\tSTATE\tIMAGE\tCONTAINERD\tRUNC\tCNI\tKUBELET\tGUARD")
	for _, n := range f.Nodes {
		cells := []string{n.Pool, n.Name, n.State, n.Image.Name}
		for _, name := range []api.ComponentName{api.Containerd, api.Runc, api.CNI, api.Kubelet} {
			cells = append(cells, n.Running[name].Version)
		}
		cells = append(cells, string(n.Guard.State))
		for i, cell := range cells {
			cells[i] = cmp.Or(printable(cell), "-")
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
}

// printable keeps text that a node wrote from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}
