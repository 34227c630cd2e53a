package cli

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

const (
	nowUsage       = "ignore the pool's maintenance windows, for these pins"
	everyNodeUsage = "also reboot the nodes that have no update staged"
)

// timestamp makes the value of an annotation a new one.
func timestamp() string { return time.Now().UTC().Format(time.RFC3339Nano) }

// request asks anew for something that concerns the pins that the pool has.
func request(pool *api.KilnPool, key string) {
	annotate(pool, key, rollout.TargetOf(pool).Revision()+","+timestamp())
}

func ignoreWindows(pool *api.KilnPool) { request(pool, rollout.NowKey) }

func recycleCommand() *cobra.Command {
	var now bool
	cmd := annotationCommand("recycle", "Replace the pods that still run on an old shim, within the pool's budgets", "recycling",
		func(pool *api.KilnPool) {
			request(pool, rollout.RecycleKey)
			if now {
				ignoreWindows(pool)
			}
		})
	cmd.Flags().BoolVar(&now, "now", false, nowUsage)
	return cmd
}

func neverDrains(pool *api.KilnPool) bool { return rollout.Rules(pool).Drain == api.DrainNever }

// requestReboot takes a reboot with no drain for confirmed.
func requestReboot(pool *api.KilnPool, everyNode, now bool) {
	words := []string{timestamp()}
	if everyNode {
		words = append(words, rollout.RebootAll)
	}
	if now {
		words = append(words, rollout.RebootNow)
	}
	if neverDrains(pool) {
		words = append(words, rollout.RebootUndrained)
	}
	annotate(pool, rollout.RebootKey, strings.Join(words, ","))
}

func rebootCommand() *cobra.Command {
	var everyNode, now, cancel bool
	cmd := poolCommand("reboot", "Drain and reboot the nodes whose distro has staged an update",
		func(cmd *cobra.Command, c *poolSelection) error {
			if cancel && (everyNode || now) {
				return exit.Refuse("--cancel takes no --every-node or --now; drop those")
			} else if cancel {
				return c.editPools(cmd, "no more nodes are rebooted", func(pool *api.KilnPool) error {
					delete(pool.Annotations, rollout.RebootKey)
					return nil
				})
			}
			if err := confirmUndrained(cmd, c.pools); err != nil {
				return err
			}
			return c.editPools(cmd, "rebooting", func(pool *api.KilnPool) error {
				requestReboot(pool, everyNode, now)
				return nil
			})
		})
	cmd.Example = "  nodekiln rollout reboot workers\n  nodekiln rollout reboot workers --every-node --now"
	cmd.Flags().BoolVar(&everyNode, "every-node", false, everyNodeUsage)
	cmd.Flags().BoolVar(&now, "now", false, "ignore the pool's maintenance windows, for these reboots")
	cmd.Flags().BoolVar(&cancel, "cancel", false, "withdraw the request; a reboot that has begun goes on")
	return command.WithConfirmation(cmd)
}

func confirmUndrained(cmd *cobra.Command, pools []*api.KilnPool) error {
	var names []string
	for _, pool := range pools {
		if neverDrains(pool) {
			names = append(names, pool.Name)
		}
	}
	if names == nil {
		return nil
	}
	warning := "With `drain: Never`, a reboot of " + strings.Join(names, ", ") +
		" ends the pods where they run, whatever their disruption budgets say."
	return command.Confirm(cmd, warning, "set rollout.drain to Auto")
}
