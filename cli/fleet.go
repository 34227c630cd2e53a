package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/pkgset"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

type fleet struct {
	Nodes   []fleetNode  `json:"nodes"`
	Summary fleetSummary `json:"summary"`
}

type fleetNode struct {
	Name    string                            `json:"name"`
	Pool    string                            `json:"pool"`
	State   string                            `json:"state"`
	Image   api.BootImage                     `json:"image"`
	Running map[api.ComponentName]api.Release `json:"running"`
	Guard   api.GuardStatus                   `json:"guard"`
	// Config is the id of the pool's config that the node has.
	Config string `json:"config,omitempty"`

	Wanted  map[api.ComponentName]api.Release `json:"wanted,omitempty"`
	Rollout *rollout.Standing                 `json:"rollout,omitempty"`
	// StaleImage lists what a new node from the same image would have to change.
	StaleImage []rollout.Change `json:"staleImage,omitempty"`
	OldShims   *api.OldShims    `json:"oldShims,omitempty"`
	MTU        int32            `json:"mtu,omitempty"`
	Repairs    *api.Repairs     `json:"repairs,omitempty"`
	Kernel     string           `json:"kernel,omitempty"`
	// RebootPending is true while the distro has an update that waits for a reboot.
	RebootPending bool `json:"rebootPending,omitempty"`
	// Unverified says why Running may not be what the node runs.
	Unverified string `json:"unverified,omitempty"`
	// ForeignPlugins names the CNI plugins that someone else has replaced.
	ForeignPlugins []string `json:"foreignPlugins,omitempty"`
	// Gone is true for a node that has been Absent for so long that it is only listed.
	Gone bool `json:"gone,omitempty"`
	// Warnings say what sets the node apart, each with its remedy.
	Warnings []string `json:"warnings,omitempty"`

	// unverifiedPlugins says why pods may use other CNI plugins than Running shows.
	unverifiedPlugins string
	packages          api.PackageStatus
	// isPackageBelow is true if a package is below a floor, and packageDoubt says why one may be.
	isPackageBelow bool
	packageDoubt   string
}

func fleetCommand() *cobra.Command {
	var (
		conn  connection
		pool  string
		below []string
	)
	cmd := &cobra.Command{
		Use: "fleet", Short: "Show what the nodes of each pool run, and should run", Args: cobra.NoArgs,
		Example: "  nodekiln fleet --pool workers\n  nodekiln fleet --below runc=1.4.1\n  nodekiln fleet --below openssl=3.5.1-1+deb13u1",
		RunE: func(cmd *cobra.Command, _ []string) error {
			floors, packages, err := parseMinimums(below)
			if err != nil {
				return err
			}
			kube, err := conn.open()
			if err != nil {
				return err
			}
			result, err := readFleet(cmd.Context(), &conn, kube, pool)
			if err != nil {
				return err
			}
			result.Summary = summarize(result.Nodes)
			if err := cmp.Or(result.checkRuntimes(floors), result.judgePackages(cmd.Context(), pkgset.On(kube), packages)); err != nil {
				return err
			}
			if len(below) > 0 {
				result.keepBelow(floors)
			}
			err = command.Print(cmd, result, result.print)
			for _, n := range result.Nodes {
				for _, warning := range n.Warnings {
					fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s: %s\n", n.Name, printable(warning))
				}
			}
			if err != nil || len(below) == 0 || len(result.Nodes) == 0 {
				return err
			}
			return exit.Report("nodes below %s: %d; `nodekiln rollout start` patches them, and `recycle` their pods",
				strings.Join(below, " or "), len(result.Nodes))
		},
	}
	conn.addFlags(cmd)
	cmd.Flags().StringVar(&pool, "pool", "", "show only this pool")
	cmd.Flags().StringSliceVar(&below, "below", nil, "show only nodes below `NAME=VERSION`, and exit with 3 if there are any (repeatable)")
	return command.WithOutput(cmd)
}

func readFleet(ctx context.Context, conn *connection, kube client.Client, only string) (fleet, error) {
	result := fleet{Nodes: []fleetNode{}}
	s, err := takeSurvey(ctx, conn, kube)
	if err != nil {
		return result, err
	}
	// One who may read only nodes still sees what they run.
	var list api.KilnPoolList
	if err := kube.List(ctx, &list); err != nil && !apierrors.IsForbidden(err) {
		return result, clusterError("listing pools", err)
	}
	pools, standings := map[string]*api.KilnPool{}, map[string]*rollout.Standing{}
	for i := range list.Items {
		if pool := &list.Items[i]; len(pool.Validate()) == 0 {
			pools[pool.Name] = pool
			for _, standing := range s.plan(pool).Nodes {
				standings[standing.Name] = &standing
			}
		}
	}
	now := time.Now()
	warnings := s.warnings(now)
	for pool, nodes := range s.nodes {
		for _, n := range nodes {
			report := &n.Record.Status
			row := fleetNode{
				Name: n.Record.Name, Pool: pool, State: state(n.Node), Image: report.Image, Running: report.Running, Guard: report.Guard,
				OldShims: report.OldShims, Config: report.Config.ID, packages: report.Packages,
			}
			row.MTU, row.Repairs, row.Warnings = report.MTU, report.Repairs, warnings[row.Name]
			row.Kernel, row.RebootPending = report.Kernel, report.RebootPending
			row.Unverified, row.ForeignPlugins, row.unverifiedPlugins = n.Contradiction(), report.ForeignPlugins,
				rollout.UnverifiedPlugins(report)
			row.Gone, row.Rollout = n.Node == nil && !now.Before(rollout.CountsUntil(n.Record, now)), standings[row.Name]
			if row.Rollout != nil && pools[pool] != nil && report.Set != "" {
				pins := rollout.PinsFor(pools[pool], report, rollout.PinsOf(pools[pool]))
				row.Wanted, row.StaleImage = rollout.Wanted(report, pins), rollout.ImageChanges(report, pins)
			}
			if row.Rollout != nil && row.Rollout.Keeps != nil {
				row.Warnings = append(row.Warnings, rollout.DescribeKept(row.Rollout.Keeps))
			}
			result.Nodes = append(result.Nodes, row)
		}
	}
	for pool, nodes := range s.unmanaged {
		for _, node := range nodes {
			result.Nodes = append(result.Nodes, fleetNode{
				Name: node.Name, Pool: pool, State: state(node), Rollout: standings[node.Name],
				Unverified: "it has no KilnNode, and so no report",
			})
		}
	}
	for _, node := range s.poolless {
		result.Nodes = append(result.Nodes, fleetNode{
			Name: node.Name, State: state(node), Unverified: "it is in no pool, and so has no report",
			Warnings: []string{fmt.Sprintf("no pool has taken it: %.900s", cluster.WhyNoPool(node))},
		})
	}
	result.Nodes = slices.DeleteFunc(result.Nodes, func(n fleetNode) bool { return only != "" && n.Pool != only })
	slices.SortFunc(result.Nodes, func(a, b fleetNode) int { return cmp.Or(cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Name, b.Name)) })
	if only != "" && len(result.Nodes) == 0 {
		_, err = getPool(ctx, kube, only)
	}
	return result, err
}

func state(node *corev1.Node) string {
	switch {
	case node == nil:
		return "Absent"
	case cluster.Starting(node):
		return "Starting"
	case cluster.Ready(node):
		return "Ready"
	}
	return "NotReady"
}

func (f fleet) print(w io.Writer) {
	fmt.Fprintln(w,
		"POOL\tNODE\tSTATE\tIMAGE\tCONTAINERD\tRUNC\tCNI\tKUBELET\tGUARD\tROLLOUT\tBOOT\tWANTED\tAGENT\tKERNEL\tREBOOT\tCONFIG\tBUILD")
	for _, n := range f.Nodes {
		cells := []string{n.Pool, n.Name, n.State, n.Image.Name}
		for _, name := range api.RuntimeComponents {
			cells = append(cells, n.Running[name].Version)
		}
		standing, boot := cmp.Or(n.Rollout, &rollout.Standing{}), ""
		if n.StaleImage != nil {
			boot = "stale"
		} else if n.Wanted != nil {
			boot = "current"
		}
		var reboot string
		if n.RebootPending {
			reboot = "pending"
		}
		var wanted []string
		for _, change := range standing.Changes {
			wanted = append(wanted, string(change.Component)+"="+change.To)
		}
		printRow(w, append(cells, string(n.Guard.State), string(standing.State), boot, strings.Join(wanted, ","),
			n.Running[api.Agent].Version, n.Kernel, reboot, n.Config, n.Image.Build)...)
	}
	fmt.Fprintf(w, "\n%s\n", f.Summary)
}

func printRow(w io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(printable(cell), "-")
	}
	fmt.Fprintln(w, strings.Join(cells, "\t"))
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
