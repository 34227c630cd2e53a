package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/spec"
)

func rolloutCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rollout", Short: "Patch and configure the nodes of pools in place"}
	cmd.AddCommand(planCommand(), startCommand(), rolloutStatusCommand(), promoteCommand(), pauseCommand(), resumeCommand(),
		retryCommand(), undoCommand(), recycleCommand(), rebootCommand(), retireCommand())
	return cmd
}

// poolSelection is the pools that a rollout command works on.
type poolSelection struct {
	conn     connection
	all      bool
	selector string
	// file holds pools as they are about to be applied. Only plan takes one.
	file string

	kube  client.Client
	pools []*api.KilnPool
}

// poolCommand makes a command that takes pools by name, by --selector or with --all.
func poolCommand(name, short string, run func(*cobra.Command, *poolSelection) error) *cobra.Command {
	return new(poolSelection).command(name, short, run)
}

func (c *poolSelection) command(name, short string, run func(*cobra.Command, *poolSelection) error) *cobra.Command {
	cmd := &cobra.Command{
		Use: name + " POOL...", Short: short,
		Example: "  nodekiln rollout " + name + " workers\n  nodekiln rollout " + name + " --selector env=staging",
		RunE: func(cmd *cobra.Command, names []string) error {
			if err := c.find(cmd.Context(), names); err != nil {
				return err
			}
			return run(cmd, c)
		},
	}
	c.conn.addFlags(cmd)
	cmd.Flags().BoolVar(&c.all, "all", false, "take every pool")
	cmd.Flags().StringVarP(&c.selector, "selector", "l", "", "take the pools whose own labels match, as in env=staging")
	return command.WithOutput(cmd)
}

func (c *poolSelection) find(ctx context.Context, names []string) error {
	ways := slices.DeleteFunc([]bool{len(names) > 0, c.all, c.selector != ""}, func(given bool) bool { return !given })
	switch {
	case c.file != "" && len(ways) > 0:
		return exit.Refuse("the file names its pools; give no name, --selector or --all with it")
	case c.file != "":
		return c.readFile(ctx)
	case len(ways) != 1:
		return exit.Refuse("give pools in one way: by name, with --selector, or with --all")
	}
	selector, err := labels.Parse(c.selector)
	if err != nil || c.selector != "" && selector.Empty() {
		return exit.Refuse("--selector %q is no label selector; write one such as env=staging", c.selector)
	}
	if c.kube, err = c.conn.open(); err != nil {
		return err
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		pool, err := getPool(ctx, c.kube, name)
		if err != nil {
			return err
		}
		c.pools = append(c.pools, pool)
	}
	if len(names) > 0 {
		return nil
	}
	var list api.KilnPoolList
	if err := c.kube.List(ctx, &list, client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return clusterError("listing pools", err)
	}
	for i := range list.Items {
		c.pools = append(c.pools, &list.Items[i])
	}
	if c.pools == nil {
		return exit.Refuse("no pool matches; see `kubectl get kilnpools --show-labels`")
	}
	return nil
}

// readFile lays each pool of the file over the one in the cluster, if there is one.
func (c *poolSelection) readFile(ctx context.Context) error {
	docs, err := spec.Read(c.file)
	if err != nil {
		return err
	}
	for _, doc := range docs {
		if pool, ok := doc.Object.(*api.KilnPool); ok {
			c.pools = append(c.pools, pool)
		}
	}
	if c.pools == nil {
		return exit.Refuse("%s holds no KilnPool; name the file that you would give to `kubectl apply`", c.file)
	}
	if c.kube, err = c.conn.open(); err != nil {
		return err
	}
	for _, pool := range c.pools {
		var live api.KilnPool
		if err := c.kube.Get(ctx, client.ObjectKeyFromObject(pool), &live); client.IgnoreNotFound(err) != nil {
			return clusterError("reading pool "+pool.Name, err)
		}
		for key, value := range pool.Annotations {
			annotate(&live, key, value)
		}
		pool.Annotations, pool.Status = live.Annotations, live.Status
	}
	return nil
}

func checkPool(pool *api.KilnPool) error {
	_, inConfig := pool.Spec.Config.Checked()
	if problems := append(pool.Validate(), inConfig...); len(problems) > 0 {
		return exit.Refuse("%s", problems[0].Brief())
	}
	return nil
}

// edited returns a changed copy of each pool, or the first error.
func (c *poolSelection) edited(edit func(*api.KilnPool) error) ([]*api.KilnPool, error) {
	edited := make([]*api.KilnPool, len(c.pools))
	for i, pool := range c.pools {
		edited[i] = pool.DeepCopy()
		if pool.Annotations == nil {
			edited[i].Annotations = map[string]string{}
		}
		if err := edit(edited[i]); err != nil {
			return nil, fmt.Errorf("pool %s: %w", pool.Name, err)
		}
	}
	return edited, nil
}
