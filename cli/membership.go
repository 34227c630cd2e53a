package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/cli/internal/membership"
	"github.com/nodekiln/nodekiln/controller"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/internal/version"
)

const dryRunUsage = "show the plan, and change nothing"

type membershipResult struct {
	Nodes  []membership.Step `json:"nodes"`
	DryRun bool              `json:"dryRun,omitempty"`
}

func adoptCommand() *cobra.Command {
	var (
		conn   connection
		name   string
		result membershipResult
	)
	cmd := &cobra.Command{
		Use: "adopt NODE... --pool POOL", Short: "Bind running nodes to a pool, and print what to run on them", Args: cobra.MinimumNArgs(1),
		Example: "  nodekiln adopt worker-1 worker-2 --pool workers --dry-run\n" +
			"  nodekiln adopt $(kubectl get nodes -l team=web -o name) --pool web",
		RunE: func(cmd *cobra.Command, args []string) error {
			if name == "" {
				return exit.Refuse("--pool is missing; name one that `kubectl get kilnpools` shows")
			}
			kube, err := conn.open()
			if err != nil {
				return err
			}
			pool, err := getPool(cmd.Context(), kube, name)
			if err == nil {
				err = checkPool(pool)
			}
			if err != nil {
				return err
			}
			if result.Nodes, err = membership.Adopt(cmd.Context(), kube, pool, nodeNames(args), result.DryRun); err != nil {
				return err
			}
			if len(pool.Spec.Components) > 0 && !rollout.Paused(pool) {
				fmt.Fprintf(cmd.ErrOrStderr(),
					"warning: pool %[1]s has pins, which it rolls out to each node that reports, with a drain for a minor release; "+
						"`nodekiln rollout pause %[1]s` holds them back\n", name)
			}
			return command.Print(cmd, result, result.print)
		},
	}
	conn.addFlags(cmd)
	cmd.Flags().StringVar(&name, "pool", "", "name of the KilnPool")
	cmd.Flags().BoolVar(&result.DryRun, "dry-run", false, dryRunUsage)
	return command.WithOutput(cmd)
}

func releaseCommand() *cobra.Command {
	var (
		conn   connection
		result membershipResult
	)
	cmd := &cobra.Command{
		Use: "release NODE...", Short: "Take running nodes out of their pools, and print what to run on them", Args: cobra.MinimumNArgs(1),
		Example: "  nodekiln release worker-1 worker-2",
		RunE: func(cmd *cobra.Command, args []string) error {
			kube, err := conn.open()
			if err != nil {
				return err
			}
			if result.Nodes, err = membership.Release(cmd.Context(), kube, nodeNames(args), result.DryRun); err != nil {
				return err
			}
			return command.Print(cmd, result, result.print)
		},
	}
	conn.addFlags(cmd)
	cmd.Flags().BoolVar(&result.DryRun, "dry-run", false, dryRunUsage)
	return command.WithOutput(cmd)
}

// nodeNames also takes what `kubectl get nodes -o name` prints.
func nodeNames(args []string) []string {
	names := slices.Clone(args)
	for i, name := range names {
		names[i] = strings.TrimPrefix(strings.TrimSpace(name), "node/")
	}
	return names
}

func (h membershipResult) print(w io.Writer) {
	if h.DryRun {
		fmt.Fprintln(w, "nothing was changed; the plan is:")
	}
	for _, node := range h.Nodes {
		printRow(w, node.Name, cmp.Or(strings.Join(node.Changes, ", "), "nothing to change"))
	}
	printCommands(w, h.Nodes)
}

// printCommands serves steps that all leave the same command, or none.
func printCommands(w io.Writer, steps []membership.Step) {
	var names []string
	var run string
	for _, step := range steps {
		if step.Run != "" {
			names, run = append(names, step.Name), step.Run
		}
	}
	if run != "" {
		fmt.Fprintf(w, "\nOn each of %s, run as root, with --dry-run first if you like:\n  %s\n", strings.Join(names, " "), run)
	}
	if strings.Contains(run, " adopt ") {
		fmt.Fprintf(w, "A machine that has no agent yet needs a copy of nodekiln-agent %s for its architecture, in any folder.\n",
			version.Version)
	}
}

func uninstallCommand() *cobra.Command {
	var (
		conn connection
		u    membership.Uninstaller
	)
	cmd := &cobra.Command{
		Use: "uninstall", Short: "Remove the controller and its objects, and leave every node running", Args: cobra.NoArgs,
		Example: "  kubectl get kilnpools -o yaml > pools.yaml   # if they are not in git\n  nodekiln uninstall --dry-run\n" +
			"  nodekiln uninstall",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if u.Patience < 0 {
				return exit.Refuse("--timeout is negative; give a time such as 10m, or 0 not to wait")
			}
			if u.Kube, err = conn.open(); err != nil {
				return err
			}
			if !u.DryRun {
				if err := command.Confirm(cmd, "This removes the controller, every pool and their tokens from "+conn.config.Host+".",
					"see the plan with --dry-run"); err != nil {
					return err
				}
			}
			u.Manifests, u.Say = manifestsFor, func(line string) { fmt.Fprintln(cmd.ErrOrStderr(), line) }
			result, err := u.Run(cmd.Context())
			if err != nil {
				return fmt.Errorf("%w; check the kubeconfig and its user's rights, and run this again", err)
			}
			for _, warning := range result.Warnings {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
			}
			return command.Print(cmd, result, func(w io.Writer) { printUninstalled(w, result) })
		},
	}
	conn.addFlags(cmd)
	cmd.Flags().BoolVar(&u.DryRun, "dry-run", false, dryRunUsage)
	cmd.Flags().DurationVar(&u.Patience, "timeout", 10*time.Minute, "how long to wait for nodes that are in a switch or a reboot")
	return command.WithOutput(command.WithConfirmation(cmd))
}

// manifestsFor returns all that an install may have.
func manifestsFor(namespace string) ([]byte, error) {
	return controller.Manifests(controller.ManifestOptions{Namespace: namespace, Values: []byte("monitoring: {podMonitor: true}")})
}

func printUninstalled(w io.Writer, result membership.Uninstalled) {
	if len(result.Removed)+len(result.Nodes) == 0 {
		fmt.Fprintln(w, "nothing to change")
	} else if result.DryRun {
		fmt.Fprintln(w, "nothing was changed; a real run would report:")
	}
	for _, name := range result.Removed {
		fmt.Fprintln(w, "removed", name)
	}
	for _, node := range result.Nodes {
		if len(node.Changes) > 0 {
			fmt.Fprintln(w, node.Name, strings.Join(node.Changes, ", "))
		}
	}
	printCommands(w, result.Nodes)
}
