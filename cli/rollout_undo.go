package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

type undoPreview struct {
	Pools  []poolUndo `json:"pools"`
	DryRun bool       `json:"dryRun"`
}

type poolUndo struct {
	Name string `json:"name"`
	// Changes are those of the pins. With no pin, a node has its image's version.
	Changes []rollout.Change `json:"changes"`
	Updates int              `json:"updates"`
	Drains  int              `json:"drains"`
	// Completed is when the pool last came to rest, if its rollout is complete.
	Completed time.Time `json:"completed,omitzero"`
	Refusal   string    `json:"refusal,omitempty"`
}

func undoCommand() *cobra.Command {
	var preview undoPreview
	const short = "Put the previous pins, packages and config back, and pause all others"
	cmd := poolCommand("undo", short, func(cmd *cobra.Command, c *poolSelection) error {
		s, err := takeSurvey(cmd.Context(), &c.conn, c.kube)
		if err != nil {
			return err
		}
		edited, err := c.edited(func(pool *api.KilnPool) error { return undo(pool, len(c.pools) == 1) })
		if err != nil {
			return err
		}
		for i, pool := range edited {
			preview.Pools = append(preview.Pools, forecastUndo(c.pools[i], pool, s.plan(pool)))
		}
		if preview.DryRun {
			return command.Print(cmd, preview, preview.print)
		}
		preview.print(cmd.ErrOrStderr())
		// A script that names its pools has said what it means. --all and --selector also find pools that nobody had in mind.
		const warning, remedy = "This goes back with no canary, soak or window.", "name the pools that you mean"
		if c.all || c.selector != "" || command.CanConfirm(cmd, warning, remedy) == nil {
			if err := command.Confirm(cmd, warning, remedy); err != nil {
				return err
			}
		}
		return c.write(cmd, "going back, and paused for any other pin until `nodekiln rollout resume`", edited)
	})
	cmd.Flags().BoolVar(&preview.DryRun, "dry-run", false, dryRunUsage)
	return command.WithConfirmation(cmd)
}

// undo leaves a pool with no earlier pins alone, unless it is the only one.
func undo(pool *api.KilnPool, only bool) error {
	previous, found := rollout.Previous(pool)
	if !found && only {
		return exit.Refuse("it has no earlier pins; name the ones that you want with `nodekiln rollout start`")
	} else if !found {
		return nil
	}
	if present := rollout.TargetOf(pool); present.Revision() != previous.Revision() {
		annotate(pool, rollout.UndoneKey, rollout.Undone(present.Pins, previous.Pins))
	}
	pool.Spec.Components, pool.Spec.Config, pool.Spec.Packages = previous.Pins, previous.Config, previous.Packages
	annotate(pool, rollout.PausedKey, rollout.UndoPrefix+previous.Revision())
	ignoreWindows(pool)
	return checkPool(pool)
}

func forecastUndo(before, after *api.KilnPool, plan rollout.Plan) poolUndo {
	u := poolUndo{Name: before.Name, Changes: []rollout.Change{}, Refusal: firstRefusal(plan)}
	from, to := rollout.PinsOf(before), rollout.PinsOf(after)
	for _, name := range api.ComponentsOf(from, to) {
		if rollout.Revision(rollout.Pins{name: from[name]}) != rollout.Revision(rollout.Pins{name: to[name]}) {
			u.Changes = append(u.Changes,
				rollout.Change{Component: name, From: cmp.Or(from[name].Version, "no pin"), To: cmp.Or(to[name].Version, "no pin")})
		}
	}
	if from, to := rollout.TargetOf(before).ConfigID, rollout.TargetOf(after).ConfigID; from != to {
		u.Changes = append(u.Changes, rollout.Change{Component: rollout.ConfigChange, From: cmp.Or(from, "none"), To: cmp.Or(to, "none")})
	}
	if from, to := describeSets(before), describeSets(after); from != to {
		u.Changes = append(u.Changes, rollout.Change{Component: rollout.PackagesChange, From: from, To: to})
	}
	for _, node := range slices.DeleteFunc(plan.Nodes, func(node rollout.Standing) bool { return !node.Due() }) {
		u.Updates++
		if node.Needs == versions.Drain {
			u.Drains++
		}
	}
	if c := meta.FindStatusCondition(before.Status.Conditions, api.ConditionProgressing); c != nil &&
		c.Reason == string(api.PhaseComplete) {
		u.Completed = c.LastTransitionTime.UTC()
	}
	return u
}

func (p undoPreview) print(w io.Writer) {
	if p.DryRun {
		fmt.Fprintln(w, "nothing was changed; the plan is:")
	}
	for _, u := range p.Pools {
		if len(u.Changes) == 0 {
			fmt.Fprintf(w, "%s: no pin to put back\n", u.Name)
			continue
		}
		fmt.Fprintf(w, "%s: %s; %d nodes to update, %d with a drain", u.Name, rollout.Describe(u.Changes), u.Updates, u.Drains)
		// Only a node knows which versions it goes back to.
		if slices.ContainsFunc(u.Changes, func(c rollout.Change) bool { return c.Component == rollout.PackagesChange }) {
			fmt.Fprint(w, ", and a drain and a reboot for each whose kernel or C library goes back")
		}
		if !u.Completed.IsZero() {
			fmt.Fprintf(w, "; it has been complete for %s", duration.HumanDuration(time.Since(u.Completed)))
		}
		if u.Refusal != "" {
			fmt.Fprintf(w, "; refused for %s", u.Refusal)
		}
		fmt.Fprintln(w)
	}
}
