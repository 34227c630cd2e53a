package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/exit"
	"github.com/nodekiln/nodekiln/internal/retry"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

// The phases of a pool whose status says nothing of its present spec.
const (
	phaseUnseen  = "Unseen"
	phaseInvalid = "Invalid"
)

type progressReport struct {
	Pools []poolProgress `json:"pools"`
}

type poolProgress struct {
	Name    string           `json:"name"`
	Phase   string           `json:"phase"`
	Message string           `json:"message"`
	Stalled string           `json:"stalled,omitempty"`
	Patched bool             `json:"patched"`
	Counts  map[string]int32 `json:"counts,omitempty"`
	// Nodes holds those that are not Current.
	Nodes []rollout.Standing `json:"nodes"`

	unpatched string
}

func rolloutStatusCommand() *cobra.Command {
	var (
		wait    bool
		timeout time.Duration
	)
	cmd := poolCommand("status", "Show where a rollout stands, and why it is stuck", func(cmd *cobra.Command, c *chosen) error {
		if timeout < 0 || timeout > 0 && !wait {
			return exit.Refuse("--timeout takes a time such as 30m, and needs --wait")
		}
		if wait {
			if err := c.await(cmd, timeout); err != nil {
				return err
			}
		}
		s, err := takeSurvey(cmd.Context(), &c.conn, c.kube)
		if err != nil {
			return err
		}
		var result progressReport
		var unfinished error
		for _, pool := range c.pools {
			p := progressOf(pool)
			if p.Phase != phaseInvalid {
				p.Nodes = append(p.Nodes, slices.DeleteFunc(s.plan(pool).Nodes, func(n rollout.Standing) bool { return n.State == rollout.Current && n.Message == "" })...)
			}
			if result.Pools = append(result.Pools, p); wait && p.Phase != rollout.PhaseComplete {
				unfinished = fmt.Errorf("the rollout of %s is not complete but %s: %s", p.Name, p.Phase, printable(p.Message))
			}
		}
		return cmp.Or(command.Print(cmd, result, result.print), unfinished)
	})
	cmd.Flags().BoolVar(&wait, "wait", false, "show progress until the rollout is complete, halted or paused; only complete exits with 0")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "stop waiting after this time (default: never)")
	return cmd
}

// await outlasts an API server that is away for a while, as one may be when its own node is patched.
func (c *chosen) await(cmd *cobra.Command, timeout time.Duration) error {
	said := map[string]string{}
	for start := time.Now(); ; {
		resting := true
		for i, old := range c.pools {
			pool, err := getPool(cmd.Context(), c.kube, old.Name)
			var line string
			switch {
			case exit.Code(err) == exit.BadInput:
				return err
			case err != nil:
				resting, line = false, err.Error()
			default:
				p := progressOf(pool)
				c.pools[i], resting, line = pool, resting && (rollout.AtRest(p.Phase) || p.Phase == phaseInvalid), p.line()
			}
			if line != said[old.Name] && cmd.Context().Err() == nil {
				said[old.Name] = line
				fmt.Fprintf(cmd.ErrOrStderr(), "%5s %s\n", time.Since(start).Round(time.Second), printable(line))
			}
		}
		if resting || timeout > 0 && time.Since(start) >= timeout {
			return nil
		}
		if err := retry.Sleep(cmd.Context(), 500*time.Millisecond); err != nil {
			return err
		}
	}
}

func progressOf(pool *api.KilnPool) poolProgress {
	p, status := poolProgress{Name: pool.Name, Nodes: []rollout.Standing{}}, pool.Status.Rollout
	if err := checkPool(pool); err != nil {
		p.Phase, p.Message = phaseInvalid, err.Error()
		return p
	} else if !rollout.Answered(pool) {
		p.Phase, p.Message = phaseUnseen, "the controller has not answered the latest change; if this lasts, check that it runs, and apply `nodekiln manifests`"
		return p
	}
	find := func(kind string) *metav1.Condition {
		return cmp.Or(meta.FindStatusCondition(pool.Status.Conditions, kind), &metav1.Condition{})
	}
	p.Phase, p.Message, p.Counts = status.Phase, find(api.ConditionProgressing).Message, status.Nodes
	if stalled := find(api.ConditionStalled); stalled.Status == metav1.ConditionTrue {
		p.Stalled = stalled.Reason + ": " + stalled.Message
	}
	p.Patched, p.unpatched = find(api.ConditionPatched).Status == metav1.ConditionTrue, find(api.ConditionPatched).Message
	return p
}

func (p poolProgress) line() string {
	var counts []string
	for _, state := range rollout.States {
		if n := p.Counts[string(state)]; n > 0 {
			counts = append(counts, fmt.Sprint(n, " ", state))
		}
	}
	line := fmt.Sprintf("%s: %s: %s", p.Name, p.Phase, p.Message)
	if counts != nil {
		line += " (" + strings.Join(counts, ", ") + ")"
	}
	if p.Stalled != "" {
		line += "; stalled by " + p.Stalled
	}
	return line
}

func (r progressReport) print(w io.Writer) {
	for _, p := range r.Pools {
		fmt.Fprintln(w, printable(p.line()))
		if p.Patched {
			fmt.Fprintf(w, "%s: patched\n", p.Name)
		} else if p.unpatched != "" {
			fmt.Fprintf(w, "%s: not patched: %s\n", p.Name, printable(p.unpatched))
		}
		for _, node := range p.Nodes {
			printRow(w, "  "+node.Name, string(node.State), rollout.Describe(node.Changes), node.Message)
		}
	}
}
