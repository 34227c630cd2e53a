package cli

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/retry"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

// goal is what `rollout status` waits for.
type goal string

const (
	goalComplete goal = "complete"
	goalPatched  goal = "patched"
)

type waitOptions struct {
	wait    bool
	goal    goal
	timeout time.Duration
}

func (w *waitOptions) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&w.wait, "wait", false,
		"show progress until the rollout rests; exit with 0 if it is complete, 4 if paused, 5 if halted")
	cmd.Flags().StringVar((*string)(&w.goal), "for", string(goalComplete),
		"wait until the pool is complete, or until it is patched; implies --wait")
	cmd.Flags().DurationVar(&w.timeout, "timeout", 0, "stop waiting after this time (default: never)")
	command.Suggest(cmd, "for", string(goalComplete), string(goalPatched))
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		w.wait = w.wait || cmd.Flags().Changed("for")
		if w.goal != goalComplete && w.goal != goalPatched {
			return fmt.Errorf("--for takes %s or %s", goalComplete, goalPatched)
		} else if w.timeout < 0 || w.timeout > 0 && !w.wait {
			return exit.Refuse("--timeout takes a time such as 30m, and needs --wait")
		}
		return nil
	}
}

// isOver reports whether there is nothing more to wait for in a pool.
func (w *waitOptions) isOver(p poolProgress) bool {
	switch {
	case p.Switching > 0:
		return false
	case w.goal == goalPatched && p.Phase == api.PhaseComplete:
		return p.Patched // old pods end, and absent nodes stop counting, with nobody's help
	}
	return p.Phase.AtRest() || p.Phase == phaseInvalid
}

// await outlasts an API server that is away for a while, as one may be when its own node is patched.
func (w *waitOptions) await(cmd *cobra.Command, c *poolSelection) error {
	said, start := map[string]string{}, time.Now()
	err := retry.Poll(cmd.Context(), retry.RealClock, retry.Every(500*time.Millisecond), cmp.Or(w.timeout, retry.Forever),
		func() (bool, error) {
			resting := true
			for i, old := range c.pools {
				pool, err := getPool(cmd.Context(), c.kube, old.Name)
				var line string
				switch {
				case exit.Code(err) == exit.BadInput:
					return false, err
				case err != nil:
					resting, line = false, err.Error()
				default:
					p := progressOf(pool)
					c.pools[i], resting, line = pool, resting && w.isOver(p), p.line()
					if p.Phase == api.PhaseComplete && !w.isOver(p) {
						line += "; not patched: " + p.unpatched
					}
				}
				if line != said[old.Name] && cmd.Context().Err() == nil {
					said[old.Name] = line
					fmt.Fprintf(cmd.ErrOrStderr(), "%5s %s\n", time.Since(start).Round(time.Second), printable(line))
				}
			}
			return resting, nil
		})
	if errors.Is(err, retry.ErrTimeout) {
		return nil // outcome says where each pool stands
	}
	return err
}

// outcome returns the error with the highest exit code, so that a halted pool is never hidden by another.
func (w *waitOptions) outcome(pools []poolProgress) (gravest error) {
	for _, p := range pools {
		if err := w.poolOutcome(p); exit.Code(err) > exit.Code(gravest) {
			gravest = err
		}
	}
	return gravest
}

func (w *waitOptions) poolOutcome(p poolProgress) error {
	unfinished := fmt.Errorf("the rollout of %s is not complete but %s: %s", p.Name, p.Phase, printable(p.Message))
	unpatched := fmt.Errorf("the rollout of %s is complete, but the pool is not patched: %s", p.Name, printable(p.unpatched))
	unknown := p.Counts[string(rollout.Unverified)] + p.Counts[string(rollout.Unmanaged)] + p.Counts[string(rollout.Absent)]
	switch {
	case p.Switching > 0:
		return fmt.Errorf("pool %s is %s, and %d of its nodes are still in a switch or a reboot; wait longer", p.Name, p.Phase, p.Switching)
	case p.Phase == api.PhaseHalted:
		return exit.With(exit.Halted, unfinished)
	case w.goal == goalPatched && p.Patched && p.Phase.AtRest(): // before that, the last nodes may still prove to be harmed
		return nil
	case p.Phase == api.PhasePaused, p.Phase == api.PhaseAwaitingPromotion:
		return exit.With(exit.Paused, unfinished)
	case p.Phase != api.PhaseComplete:
		return unfinished
	case w.goal == goalPatched, unknown > 0:
		return exit.With(exit.Found, unpatched)
	}
	return nil
}
