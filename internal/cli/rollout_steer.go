package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/exit"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

type steered struct {
	Pools []steeredPool `json:"pools"`
}

type steeredPool struct {
	Name    string `json:"name"`
	Changed bool   `json:"changed"`
	Paused  bool   `json:"paused"`
	// Components is the pool's spec.components afterwards.
	Components rollout.Pins `json:"components"`

	repinned bool
}

// steer writes only once every pool's edit has passed.
func (c *chosen) steer(cmd *cobra.Command, did string, edit func(*api.KilnPool) error) error {
	edited, err := c.edited(edit)
	if err != nil {
		return err
	}
	result := steered{Pools: []steeredPool{}}
	for i, next := range edited {
		old := c.pools[i]
		done := steeredPool{Name: next.Name, Paused: rollout.Paused(next), Components: next.Spec.Components, repinned: !equality.Semantic.DeepEqual(old.Spec, next.Spec)}
		if done.Changed = done.repinned || !equality.Semantic.DeepEqual(old.Annotations, next.Annotations); done.Changed {
			// In a patch, an empty map would take the annotations of others along.
			from, to := old.DeepCopy(), next.DeepCopy()
			annotate(from, "", "")
			annotate(to, "", "")
			if err = c.kube.Patch(cmd.Context(), to, client.MergeFrom(from)); err != nil {
				err = explain("changing pool "+next.Name, err)
				break
			}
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

func annotate(pool *api.KilnPool, key, value string) {
	if pool.Annotations == nil {
		pool.Annotations = map[string]string{}
	}
	pool.Annotations[key] = value
}

func (s steered) print(w io.Writer, did string) {
	for _, pool := range s.Pools {
		switch {
		case !pool.Changed:
			fmt.Fprintf(w, "%s: nothing to change\n", pool.Name)
		case !pool.repinned:
			fmt.Fprintf(w, "%s: %s\n", pool.Name, did)
		default:
			text, _ := yaml.Marshal(api.KilnPoolSpec{Components: pool.Components}) // maps of strings always encode
			if len(pool.Components) == 0 {
				text = []byte("components: {}")
			}
			fmt.Fprintf(w, "%s: %s. Commit this to its KilnPool:\n\nspec:\n  %s\n\n", pool.Name, did, strings.ReplaceAll(strings.TrimSpace(string(text)), "\n", "\n  "))
		}
	}
}

// annotating makes a command that only changes annotations.
func annotating(name, short, did string, edit func(*api.KilnPool)) *cobra.Command {
	return poolCommand(name, short, func(cmd *cobra.Command, c *chosen) error {
		return c.steer(cmd, did, func(pool *api.KilnPool) error {
			edit(pool)
			return nil
		})
	})
}

func pauseCommand() *cobra.Command {
	return annotating("pause", "Start no more nodes, and give up drains", "paused", func(pool *api.KilnPool) { annotate(pool, rollout.PausedKey, "true") })
}

func resumeCommand() *cobra.Command {
	return annotating("resume", "Go on after a pause or an undo", "resumed", func(pool *api.KilnPool) { delete(pool.Annotations, rollout.PausedKey) })
}

func retryCommand() *cobra.Command {
	return annotating("retry", "Try failed and blocked nodes again", "retrying", func(pool *api.KilnPool) {
		annotate(pool, rollout.RetryKey, time.Now().UTC().Format(time.RFC3339Nano))
	})
}

const nowUsage = "ignore the pool's maintenance windows, for these pins"

func recycleCommand() *cobra.Command {
	var now bool
	cmd := annotating("recycle", "Evict the pods that still run on an old shim, within the pool's budgets", "recycling", func(pool *api.KilnPool) {
		annotate(pool, rollout.RecycleKey, rollout.Revision(rollout.PinsOf(pool)))
		if now {
			hurry(pool)
		}
	})
	cmd.Flags().BoolVar(&now, "now", false, nowUsage)
	return cmd
}

func rebootCommand() *cobra.Command {
	var every, now, cancel bool
	cmd := poolCommand("reboot", "Drain and reboot the nodes whose distro has staged an update", func(cmd *cobra.Command, c *chosen) error {
		if cancel && (every || now) {
			return exit.Refuse("--cancel takes no --every-node or --now; drop those")
		}
		words := []string{time.Now().UTC().Format(time.RFC3339Nano)}
		if every {
			words = append(words, rollout.RebootAll)
		}
		if now {
			words = append(words, rollout.RebootNow)
		}
		return c.steer(cmd, map[bool]string{false: "rebooting", true: "no more nodes are rebooted"}[cancel], func(pool *api.KilnPool) error {
			if annotate(pool, rollout.RebootKey, strings.Join(words, ",")); cancel {
				delete(pool.Annotations, rollout.RebootKey)
			}
			return nil
		})
	})
	cmd.Example = "  nodekiln rollout reboot workers\n  nodekiln rollout reboot workers --every-node --now"
	cmd.Flags().BoolVar(&every, "every-node", false, "also reboot the nodes that have no update staged")
	cmd.Flags().BoolVar(&now, "now", false, "ignore the pool's maintenance windows, for these reboots")
	cmd.Flags().BoolVar(&cancel, "cancel", false, "withdraw the request; a reboot that has begun goes on")
	return cmd
}

func hurry(pool *api.KilnPool) {
	annotate(pool, rollout.NowKey, rollout.Revision(rollout.PinsOf(pool)))
}

func undoCommand() *cobra.Command {
	return poolCommand("undo", "Put the previous pins back, and pause all others", func(cmd *cobra.Command, c *chosen) error {
		s, err := takeSurvey(cmd.Context(), &c.conn, c.kube)
		if err != nil {
			return err
		}
		return c.steer(cmd, "going back, and paused for any other pin until `nodekiln rollout resume`", func(pool *api.KilnPool) error {
			previous, found := rollout.Previous(pool)
			if !found && len(c.pools) == 1 {
				return exit.Refuse("it has no earlier pins; name the ones that you want with `nodekiln rollout start`")
			} else if !found {
				return nil
			}
			pool.Spec.Components = previous
			annotate(pool, rollout.PausedKey, rollout.UndoPrefix+rollout.Revision(previous))
			hurry(pool)
			if err := checkPool(pool); err != nil {
				return err
			}
			if refusal := firstRefusal(s.plan(pool)); refusal != "" {
				fmt.Fprintf(cmd.ErrOrStderr(), "warning: pool %s: %s\n", pool.Name, refusal)
			}
			return nil
		})
	})
}

func startCommand() *cobra.Command {
	var (
		flags pinFlags
		now   bool
	)
	cmd := poolCommand("start", "Pin new versions, and so start their rollout", func(cmd *cobra.Command, c *chosen) error {
		if flags.empty() && !now {
			return exit.Refuse("there is nothing to start; name a version, as in --containerd 2.3.7, or pass --now for the pins that the pool has")
		}
		s, err := takeSurvey(cmd.Context(), &c.conn, c.kube)
		if err != nil {
			return err
		}
		return c.steer(cmd, "started", func(pool *api.KilnPool) error {
			if err := flags.apply(cmd, pool, s); err != nil {
				return err
			}
			if refusal := firstRefusal(s.plan(pool)); refusal != "" {
				return exit.Refuse("%s", refusal)
			}
			if now {
				hurry(pool)
			}
			return nil
		})
	})
	cmd.Example = "  nodekiln rollout start workers --containerd 2.3.7\n  nodekiln rollout start --all --runc 1.4.1 --now"
	flags.add(cmd)
	cmd.Flags().BoolVar(&now, "now", false, nowUsage)
	return cmd
}

func firstRefusal(plan rollout.Plan) string {
	for _, node := range plan.Nodes {
		if node.State == rollout.Refused {
			return "node " + node.Name + ": " + printable(node.Message)
		}
	}
	return ""
}
