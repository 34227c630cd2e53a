package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/cli/internal/pkgset"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

type editResult struct {
	Pools []editedPool `json:"pools"`
}

type editedPool struct {
	Name    string `json:"name"`
	Changed bool   `json:"changed"`
	Paused  bool   `json:"paused"`
	// Components is the pool's spec.components afterwards.
	Components rollout.Pins `json:"components"`
	// Config is its spec.config, if that has changed.
	Config *api.PoolConfig `json:"config,omitempty"`
	// Packages is its spec.packages. It is empty if the pool has just lost them, and left out if it had none.
	Packages []api.PackagePin `json:"packages,omitzero"`

	repinned bool
}

// editPools writes only once every pool's edit has passed.
func (c *poolSelection) editPools(cmd *cobra.Command, did string, edit func(*api.KilnPool) error) error {
	edited, err := c.edited(edit)
	if err != nil {
		return err
	}
	return c.write(cmd, did, edited)
}

func (c *poolSelection) write(cmd *cobra.Command, did string, edited []*api.KilnPool) (err error) {
	result := editResult{Pools: []editedPool{}}
	for i, next := range edited {
		old := c.pools[i]
		done := editedPool{Name: next.Name, Paused: rollout.Paused(next), Components: next.Spec.Components}
		done.repinned = !equality.Semantic.DeepEqual(old.Spec, next.Spec)
		done.Changed = done.repinned || !equality.Semantic.DeepEqual(old.Annotations, next.Annotations)
		if done.Changed {
			if err = c.patch(cmd.Context(), old, next); err != nil {
				break
			}
		}
		if rollout.TargetOf(old).ConfigID != rollout.TargetOf(next).ConfigID {
			done.Config = cmp.Or(next.Spec.Config, &api.PoolConfig{})
		}
		if old.Spec.Packages != nil || next.Spec.Packages != nil {
			done.Packages = append([]api.PackagePin{}, next.Spec.Packages...)
		}
		if done.Components == nil {
			done.Components = rollout.Pins{}
		}
		result.Pools = append(result.Pools, done)
		if done.Paused && cmd.Name() != "pause" {
			fmt.Fprintf(cmd.ErrOrStderr(), "warning: pool %[1]s is paused; `nodekiln rollout resume %[1]s` lets it go on\n", next.Name)
		}
	}
	if failed := command.Print(cmd, result, func(w io.Writer) { result.print(w, did) }); err == nil {
		return failed
	}
	return err
}

// patch refuses a change that rests on the pool's pins if someone has changed the spec since it was read.
func (c *poolSelection) patch(ctx context.Context, old, next *api.KilnPool) error {
	// In a patch, an empty map would take the annotations of others along.
	from, to := old.DeepCopy(), next.DeepCopy()
	annotate(from, "", "")
	annotate(to, "", "")
	restsOnPins := !equality.Semantic.DeepEqual(old.Spec, next.Spec) || slices.ContainsFunc([]string{rollout.NowKey, rollout.RecycleKey},
		func(key string) bool { return old.Annotations[key] != next.Annotations[key] })
	// The controller writes the status all through a rollout, which is a conflict too.
	err := retry.RetryOnConflict(wait.Backoff{Steps: 20, Duration: 50 * time.Millisecond, Jitter: 1}, func() error {
		if !restsOnPins {
			return c.kube.Patch(ctx, to, client.MergeFrom(from))
		}
		var live api.KilnPool
		if err := c.kube.Get(ctx, client.ObjectKeyFromObject(old), &live); err != nil {
			return err
		} else if live.UID != old.UID || live.Generation != old.Generation {
			return exit.Refuse("someone else has changed pool %[1]s meanwhile, so it was left as they have it; "+
				"see `nodekiln rollout plan %[1]s`, and run this again", old.Name)
		}
		from.ResourceVersion, to.ResourceVersion = live.ResourceVersion, live.ResourceVersion
		return c.kube.Patch(ctx, to, client.MergeFromWithOptions(from, client.MergeFromWithOptimisticLock{}))
	})
	if err != nil && exit.Code(err) != exit.BadInput {
		return clusterError("changing pool "+next.Name, err)
	}
	return err
}

func annotate(pool *api.KilnPool, key, value string) {
	if pool.Annotations == nil {
		pool.Annotations = map[string]string{}
	}
	pool.Annotations[key] = value
}

func (s editResult) print(w io.Writer, did string) {
	for _, pool := range s.Pools {
		switch {
		case !pool.Changed:
			fmt.Fprintf(w, "%s: nothing to change\n", pool.Name)
		case !pool.repinned:
			fmt.Fprintf(w, "%s: %s\n", pool.Name, did)
		default:
			text, _ := yaml.Marshal(struct {
				Components rollout.Pins     `json:"components"`
				Config     *api.PoolConfig  `json:"config,omitempty"`
				Packages   []api.PackagePin `json:"packages,omitzero"`
			}{pool.Components, pool.Config, pool.Packages}) // they were decoded from JSON
			fmt.Fprintf(w, "%s: %s. Commit this to its KilnPool:\n\nspec:\n  %s\n\n", pool.Name, did,
				strings.ReplaceAll(strings.TrimSpace(string(text)), "\n", "\n  "))
		}
	}
}

// annotationCommand makes a command that only changes annotations.
func annotationCommand(name, short, did string, edit func(*api.KilnPool)) *cobra.Command {
	return poolCommand(name, short, func(cmd *cobra.Command, c *poolSelection) error {
		return c.editPools(cmd, did, func(pool *api.KilnPool) error {
			edit(pool)
			return nil
		})
	})
}

func pauseCommand() *cobra.Command {
	return annotationCommand("pause", "Start no more nodes, and give up drains", "paused",
		func(pool *api.KilnPool) { annotate(pool, rollout.PausedKey, "true") })
}

func resumeCommand() *cobra.Command {
	return annotationCommand("resume", "Go on after a pause or an undo", "resumed", func(pool *api.KilnPool) {
		delete(pool.Annotations, rollout.PausedKey)
	})
}

func retryCommand() *cobra.Command {
	return annotationCommand("retry", "Try failed and blocked nodes again", "retrying", func(pool *api.KilnPool) {
		annotate(pool, rollout.RetryKey, timestamp())
	})
}

func promoteCommand() *cobra.Command {
	return poolCommand("promote", "Let the other nodes follow the canaries, once those have soaked",
		func(cmd *cobra.Command, c *poolSelection) error {
			return c.editPools(cmd, "promoted", func(pool *api.KilnPool) error {
				var refusal error
				switch status := pool.Status.Rollout; {
				case rollout.Rules(pool).Promote != api.PromoteManual:
					refusal = exit.Refuse("it goes on from its canaries by itself; set rollout.promote to Manual to have it wait")
				case status == nil || status.Observed != rollout.Observed(pool):
					return exit.Refuse("the controller has not answered its latest change; "+
						"see `nodekiln rollout status %s`, and run this again", pool.Name)
				case status.Trial == nil:
					refusal = exit.Refuse("nothing is on trial; see `nodekiln rollout status %s`", pool.Name)
				default:
					annotate(pool, rollout.PromoteKey, status.Trial.ID)
				}
				if len(c.pools) > 1 {
					return nil
				}
				return refusal
			})
		})
}

func startCommand() *cobra.Command {
	var (
		flags pinFlags
		now   bool
	)
	cmd := poolCommand("start", "Pin new versions, and so start their rollout", func(cmd *cobra.Command, c *poolSelection) error {
		if flags.empty() && !now {
			return exit.Refuse("there is nothing to start; " +
				"name a version, as in --containerd 2.3.7, or a --lock, or pass --now for the pins that the pool has")
		}
		s, err := takeSurvey(cmd.Context(), &c.conn, c.kube)
		if err != nil {
			return err
		}
		edited, err := c.edited(func(pool *api.KilnPool) error {
			if err := flags.apply(cmd, pool, s); err != nil {
				return err
			}
			plan := s.plan(pool)
			if refusal := firstRefusal(plan); refusal != "" {
				return exit.Refuse("%s", refusal)
			}
			warnOfKept(cmd, pool.Name, plan)
			if now {
				ignoreWindows(pool)
			}
			return nil
		})
		if err == nil {
			err = pkgset.On(c.kube, flags.lock.sets...).Store(cmd.Context())
		}
		if err != nil {
			return err
		}
		return c.write(cmd, "started", edited)
	})
	cmd.Example = "  nodekiln rollout start workers --containerd 2.3.7\n  nodekiln rollout start --all --runc 1.4.1 --now\n" +
		"  nodekiln rollout start workers --lock image.lock"
	flags.add(cmd)
	cmd.Flags().BoolVar(&now, "now", false, nowUsage)
	return cmd
}

func warnOfKept(cmd *cobra.Command, pool string, plan rollout.Plan) {
	kept := slices.DeleteFunc(slices.Clone(plan.Nodes), func(node rollout.Standing) bool { return node.Keeps == nil })
	if len(kept) > 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "warning: pool %s: %d nodes are not downgraded, such as %s: %s\n",
			pool, len(kept), kept[0].Name, printable(rollout.DescribeKept(kept[0].Keeps)))
	}
}

func firstRefusal(plan rollout.Plan) string {
	for _, node := range plan.Nodes {
		if node.State == rollout.Refused {
			return "node " + node.Name + ": " + printable(node.Message)
		}
	}
	return ""
}
