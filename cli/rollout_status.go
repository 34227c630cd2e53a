package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/rollout"
)

// The phases of a pool whose status says nothing of its present spec.
const (
	phaseUnseen  api.RolloutPhase = "Unseen"
	phaseInvalid api.RolloutPhase = "Invalid"
)

type progressReport struct {
	Pools []poolProgress `json:"pools"`
}

type poolProgress struct {
	Name    string           `json:"name"`
	Phase   api.RolloutPhase `json:"phase"`
	Message string           `json:"message"`
	Stalled string           `json:"stalled,omitempty"`
	Patched bool             `json:"patched"`
	Counts  map[string]int32 `json:"counts,omitempty"`
	// Switching counts the nodes that are in a switch or a reboot.
	Switching int32 `json:"switching,omitempty"`
	// Nodes holds those that are not Current.
	Nodes []rollout.Standing `json:"nodes"`

	unpatched string
}

func rolloutStatusCommand() *cobra.Command {
	var w waitOptions
	cmd := poolCommand("status", "Show where a rollout stands, and why it is stuck", func(cmd *cobra.Command, c *poolSelection) error {
		if w.wait {
			if err := w.await(cmd, c); err != nil {
				return err
			}
		}
		s, err := takeSurvey(cmd.Context(), &c.conn, c.kube)
		if err != nil {
			return err
		}
		var result progressReport
		for _, pool := range c.pools {
			p := progressOf(pool)
			if p.Phase != phaseInvalid {
				plain := func(n rollout.Standing) bool { return n.State == rollout.Current && n.Message == "" }
				p.Nodes = append(p.Nodes, slices.DeleteFunc(s.plan(pool).Nodes, plain)...)
			}
			result.Pools = append(result.Pools, p)
		}
		if err := command.Print(cmd, result, result.print); err != nil || !w.wait {
			return err
		}
		return w.outcome(result.Pools)
	})
	w.addFlags(cmd)
	return cmd
}

func progressOf(pool *api.KilnPool) poolProgress {
	p, status := poolProgress{Name: pool.Name, Nodes: []rollout.Standing{}}, pool.Status.Rollout
	if err := checkPool(pool); err != nil {
		p.Phase, p.Message = phaseInvalid, err.Error()
		return p
	} else if !rollout.Answered(pool) {
		p.Phase, p.Message = phaseUnseen,
			"the controller has not answered the latest change; if this lasts, check that it runs, and apply `nodekiln manifests`"
		return p
	}
	find := func(kind string) *metav1.Condition {
		return cmp.Or(meta.FindStatusCondition(pool.Status.Conditions, kind), &metav1.Condition{})
	}
	p.Phase, p.Message, p.Counts, p.Switching = status.Phase, find(api.ConditionProgressing).Message, status.Nodes, status.Switching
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
		switch {
		case p.Patched && len(p.Counts) == 0:
			fmt.Fprintf(w, "%s: empty\n", p.Name)
		case p.Patched:
			fmt.Fprintf(w, "%s: patched\n", p.Name)
		case p.unpatched != "":
			fmt.Fprintf(w, "%s: not patched: %s\n", p.Name, printable(p.unpatched))
		}
		for _, node := range p.Nodes {
			printRow(w, "  "+node.Name, string(node.State), rollout.Describe(node.Changes), node.Message)
		}
	}
}
