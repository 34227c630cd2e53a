package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/pkgset"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/inventory"
	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/internal/sbom"
)

type sbomOptions struct {
	conn         connection
	pool, system string
}

func sbomCommand() *cobra.Command {
	var o sbomOptions
	cmd := &cobra.Command{
		Use: "sbom [NODE]", Short: "Print the SBOM of what a node or a pool runs now, for any scanner", Args: cobra.MaximumNArgs(1),
		Example: "  nodekiln sbom web-1 >web-1.cdx.json\n  nodekiln sbom --pool workers | grype", RunE: o.run,
	}
	o.conn.addFlags(cmd)
	cmd.Flags().StringVar(&o.pool, "pool", "", "describe all nodes of this pool")
	cmd.Flags().StringVar(&o.system, "system", "", "take only the nodes that run `DISTRO/RELEASE`, as in debian/13")
	return cmd
}

func systemOf(image api.BootImage) string { return string(image.Distro) + "/" + image.Release }

func (o *sbomOptions) run(cmd *cobra.Command, args []string) error {
	if (len(args) == 1) == (o.pool != "") {
		return exit.Refuse("give a node's name or --pool, and not both")
	}
	kube, err := o.conn.open()
	if err != nil {
		return err
	}
	s, err := takeSurvey(cmd.Context(), &o.conn, kube)
	if err != nil {
		return err
	}
	subject := strings.Join(args, "") + o.pool
	nodes, missing := o.choose(s, subject)
	if nodes == nil && missing == nil {
		return exit.Refuse("no node fits %q; see `nodekiln fleet`", strings.TrimSpace(subject+" "+o.system))
	}
	found, err := collectInventories(cmd.Context(), pkgset.On(kube), nodes)
	if err != nil {
		return err
	}
	for _, warning := range found.warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning: "+printable(warning))
	}
	if found.inventories != nil {
		text, err := found.bill(subject).Encode()
		if err != nil {
			return err
		}
		if _, err := cmd.OutOrStdout().Write(text); err != nil {
			return fmt.Errorf("writing the SBOM: %w", err)
		}
	}
	if missing = append(missing, found.missing...); missing != nil {
		return exit.Report("the SBOM lacks %d nodes that cannot tell what they run, such as %s; "+
			"pin a later agent, or run `nodekiln doctor %[2]s`",
			len(missing), missing[0])
	}
	return nil
}

// choose also names the Nodes that have the pool's label, and no report.
func (o *sbomOptions) choose(s survey, subject string) (nodes []rollout.Node, missing []string) {
	for _, pool := range slices.Sorted(maps.Keys(s.nodes)) {
		for _, n := range s.nodes[pool] {
			isMeant := pool == o.pool && n.Node != nil || o.pool == "" && n.Record.Name == subject
			if image := n.Record.Status.Image; isMeant && (o.system == "" || image.Distro == "" || systemOf(image) == o.system) {
				nodes = append(nodes, n)
			}
		}
	}
	for _, node := range s.unmanaged[o.pool] {
		missing = append(missing, node.Name)
	}
	return nodes, missing
}

// inventories holds each of some nodes' once.
type inventories struct {
	inventories       []inventory.Inventory
	names             []string
	missing, warnings []string
}

func collectInventories(ctx context.Context, known *pkgset.Cluster, nodes []rollout.Node) (found inventories, err error) {
	systems, seen := map[string]bool{}, map[string]bool{}
	for _, n := range nodes {
		report := &n.Record.Status
		inv, err := known.Inventory(ctx, report.Packages)
		if err != nil {
			return found, err
		} else if inv == nil || n.Contradiction() != "" {
			found.missing = append(found.missing, n.Record.Name)
			continue
		}
		if stale := report.Packages.Stale; stale != nil {
			found.warnings = append(found.warnings,
				n.Record.Name+" still runs earlier files of "+strings.Join(stale, ", ")+", which are not listed")
		}
		if report.OldShims != nil {
			found.warnings = append(found.warnings, n.Record.Name+" has pods on an earlier shim, which is not listed")
		}
		if name := report.Packages.Inventory; !seen[name] {
			seen[name], systems[systemOf(report.Image)] = true, true
			found.inventories, found.names = append(found.inventories, *inv), append(found.names, name)
			if inv.Packages == nil {
				found.warnings = append(found.warnings, n.Record.Name+" has no packages to list; scan its vendor's SBOM too")
			}
		}
	}
	if len(systems) > 1 {
		return found, exit.Refuse("its nodes run %s, and a scanner reads one system in an SBOM; choose one with --system",
			printable(strings.Join(slices.Sorted(maps.Keys(systems)), " and ")))
	}
	return found, nil
}

func (found inventories) bill(subject string) sbom.Bill {
	return sbom.Bill{
		Subject: cdx.Component{Type: cdx.ComponentTypeApplication, BOMRef: "nodes", Name: subject},
		Serial:  fmt.Sprint(subject, found.names), System: sbom.SystemOf(found.inventories[0]), Inventories: found.inventories,
	}
}
