package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/pkgset"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/internal/rollout/evict"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
	"github.com/nodekiln/nodekiln/internal/settings"
)

type forecast struct {
	Pools []poolForecast `json:"pools"`
}

type poolForecast struct {
	Name           string         `json:"name"`
	MaxUnavailable int            `json:"maxUnavailable"`
	Updates        int            `json:"updates"`
	Drains         int            `json:"drains"`
	Nodes          []nodeForecast `json:"nodes"`
	// Config lists how spec.config differs from what the first node that lacks it has.
	Config []settings.Difference `json:"config,omitempty"`
	// Packages lists those that the nodes have in another version, or lack though the Image names them.
	Packages []packageForecast `json:"packages,omitempty"`
	// Notes say what running pods will notice, and what would hold the whole pool up.
	Notes []string `json:"notes,omitempty"`
}

type nodeForecast struct {
	rollout.Standing

	// Then is what a request has the node do, once it has its pins.
	Then api.Operation `json:"then,omitempty"`
	// Evicts counts the pods that its drain would evict, and Obstacles says what holds any of them now.
	Evicts    int      `json:"evicts,omitempty"`
	Obstacles []string `json:"obstacles,omitempty"`
}

func planCommand() *cobra.Command {
	var (
		flags                      pinFlags
		pools                      poolSelection
		reboot, everyNode, recycle bool
	)
	cmd := pools.command("plan", "Show the nodes, drains and blocking pods of a rollout, and change nothing",
		func(cmd *cobra.Command, c *poolSelection) error {
			s, err := takeSurvey(cmd.Context(), &c.conn, c.kube)
			if err != nil {
				return err
			}
			edited, err := c.edited(func(pool *api.KilnPool) error {
				err := flags.apply(cmd, pool, s)
				if reboot || everyNode {
					requestReboot(pool, everyNode, false)
				}
				if recycle {
					request(pool, rollout.RecycleKey)
				}
				return err
			})
			if err != nil {
				return err
			}
			return showPlans(cmd, c.kube, s, edited, flags.lock.sets...)
		})
	cmd.Example = "  nodekiln rollout plan workers --containerd 2.3.7\n  nodekiln rollout plan -f pool.yaml\n" +
		"  nodekiln rollout plan workers --lock image.lock\n  nodekiln rollout plan workers --reboot"
	flags.add(cmd)
	cmd.Flags().StringVarP(&pools.file, "filename", "f", "", "plan the KilnPools of `FILE`, before they are applied")
	cmd.Flags().BoolVar(&reboot, "reboot", false, "plan as if a reboot had been asked for")
	cmd.Flags().BoolVar(&everyNode, "every-node", false, everyNodeUsage+"; implies --reboot")
	cmd.Flags().BoolVar(&recycle, "recycle", false, "plan as if a recycle had been asked for")
	return cmd
}

func showPlans(cmd *cobra.Command, kube client.Client, s survey, pools []*api.KilnPool, sets ...*api.PackageSet) error {
	surveyor, known := &evict.Surveyor{Reader: kube}, pkgset.On(kube, sets...)
	var result forecast
	var refused error
	for _, pool := range pools {
		plan := s.plan(pool)
		one := poolForecast{Name: pool.Name, MaxUnavailable: plan.Budget, Nodes: []nodeForecast{}}
		reboots, err := one.forecastPackages(cmd.Context(), known, pool, s.nodes[pool.Name])
		if err != nil {
			return err
		}
		for i, node := range plan.Nodes {
			if reboots[node.Name] && node.Due() && !neverDrains(pool) {
				plan.Nodes[i].Needs = versions.Drain
			}
		}
		if err := one.forecastNodes(cmd.Context(), surveyor, pool, plan, s.nodes[pool.Name]); err != nil {
			return clusterError("planning pool "+pool.Name, err)
		}
		result.Pools = append(result.Pools, one)
		if refusal := firstRefusal(plan); refusal != "" {
			refused = exit.Report("pool %s: %s", pool.Name, refusal)
		}
	}
	if err := command.Print(cmd, result, result.print); err != nil {
		return err
	}
	return refused
}

func (f *poolForecast) forecastNodes(
	ctx context.Context, surveyor *evict.Surveyor, pool *api.KilnPool, plan rollout.Plan, nodes []rollout.Node,
) error {
	onOldShims := map[string][]string{}
	var down []string
	for _, n := range nodes {
		if old := n.Record.Status.OldShims; old != nil {
			onOldShims[n.Record.Name] = old.Pods
		}
		if n.Node != nil && rollout.IsDown(n.Node) {
			down = append(down, n.Node.Name)
		}
	}
	for _, standing := range plan.Nodes {
		node := nodeForecast{Standing: standing}
		switch {
		case standing.Retires():
			node.Then = api.OperationRetire
		case standing.Reboots():
			node.Then = api.OperationReboot
		case standing.Recycles():
			node.Then = api.OperationRecycle
		}
		if standing.Due() || node.Then != "" {
			f.Updates++
		}
		drains := standing.Due() && standing.Needs == versions.Drain || standing.Reboots() && !neverDrains(pool) || standing.Retires()
		if drains || node.Then == api.OperationRecycle {
			f.Drains++
			if err := node.forecastEvictions(ctx, surveyor, rollout.Rules(pool).EmptyDir, drains, onOldShims[node.Name]); err != nil {
				return err
			}
		}
		f.Nodes = append(f.Nodes, node)
	}
	f.Notes = append(f.Notes, restartNotes(plan.Nodes)...)
	f.forecastConfig(pool, nodes)
	if f.Drains > 0 && down != nil {
		f.Notes = append(f.Notes,
			fmt.Sprintf("%d nodes are down, such as %s; each takes the place of one that could be drained", len(down), down[0]))
	}
	return nil
}

// forecastEvictions looks at a whole drain or, if there is none, at a recycle.
func (n *nodeForecast) forecastEvictions(
	ctx context.Context, s *evict.Surveyor, emptyDir api.EmptyDirPolicy, drains bool, onOldShims []string,
) error {
	pods, err := s.OnNode(ctx, n.Name)
	if err != nil {
		return err
	}
	choice := evict.ForDrain(time.Now())
	if !drains {
		first, _ := evict.ForRecycle(pods, onOldShims, time.Now())
		choice = evict.Either(first, evict.ByUID(onOldShims))
	}
	leaving, err := s.Judge(ctx, pods, choice, emptyDir)
	n.Evicts = len(leaving)
	for _, pod := range leaving {
		if pod.Obstacle != "" {
			n.Obstacles = append(n.Obstacles, pod.Obstacle)
		}
	}
	return err
}

func restartNotes(nodes []rollout.Standing) []string {
	restarts := func(name api.ComponentName) bool {
		return slices.ContainsFunc(nodes, func(n rollout.Standing) bool {
			return n.Due() && slices.ContainsFunc(n.Changes, func(c rollout.Change) bool { return c.Component == name })
		})
	}
	const streams = "open exec, attach and port-forward streams are cut"
	switch {
	case restarts(api.Containerd):
		return []string{"containerd restarts on each node: " + streams + ", and pods stand still meanwhile, for 10 seconds at most"}
	case restarts(api.Kubelet):
		return []string{"the kubelet restarts on each node: " + streams}
	}
	return nil
}

func (f forecast) print(w io.Writer) {
	fmt.Fprintln(w, "POOL\tNODE\tSTATE\tCHANGES\tTAKES\tNOTE")
	for _, pool := range f.Pools {
		for _, node := range pool.Nodes {
			note := node.Message
			if node.Obstacles != nil {
				note = fmt.Sprintf("pods in the way: %d", len(node.Obstacles))
			}
			printRow(w, pool.Name, node.Name, string(node.State), rollout.Describe(node.Changes), node.describeSteps(), note)
		}
	}
	fmt.Fprintln(w)
	for _, pool := range f.Pools {
		for _, node := range pool.Nodes {
			for _, obstacle := range node.Obstacles {
				fmt.Fprintf(w, "%s: %s\n", node.Name, printable(obstacle))
			}
		}
		for _, difference := range pool.Config {
			fmt.Fprintf(w, "%s: config %s\n", pool.Name, printable(difference.String()))
		}
		for _, p := range pool.Packages {
			fmt.Fprintf(w, "%s: package %s on %d nodes\n", pool.Name, printable(p.Name+" "+p.From+" to "+p.To), p.Nodes)
		}
		for _, note := range pool.Notes {
			fmt.Fprintf(w, "%s: %s\n", pool.Name, printable(note))
		}
		fmt.Fprintf(w, "%s: %d of %d nodes to update, %d with a drain, %d at a time\n", pool.Name, pool.Updates, len(pool.Nodes),
			pool.Drains, pool.MaxUnavailable)
	}
}

func (n nodeForecast) describeSteps() string {
	steps := []string{string(n.Needs), strings.ToLower(string(n.Then))}
	if n.Evicts > 0 {
		steps = append(steps, fmt.Sprint("evicts ", n.Evicts))
	}
	return strings.Join(slices.DeleteFunc(steps, func(step string) bool { return step == "" }), ", ")
}
