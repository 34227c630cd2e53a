package cli

import (
	"fmt"
	"strings"

	"github.com/nodekiln/nodekiln/internal/rollout"
)

// fleetSummary counts all nodes, also those that --below does not show.
type fleetSummary struct {
	// Nodes leaves out those that are Gone.
	Nodes int `json:"nodes"`
	Ready int `json:"ready"`
	// Rollout counts them by their state in `rollout status`.
	Rollout map[rollout.State]int `json:"rollout"`
	Gone    int                   `json:"gone"`
	// Below is set with --below.
	Below *int `json:"below,omitempty"`
}

func summarize(nodes []fleetNode) fleetSummary {
	s := fleetSummary{Rollout: map[rollout.State]int{}}
	for _, n := range nodes {
		if n.Gone {
			s.Gone++
			continue
		}
		s.Nodes++
		if n.State == "Ready" {
			s.Ready++
		}
		if n.Rollout != nil {
			s.Rollout[n.Rollout.State]++
		} else if n.State == string(rollout.Absent) {
			s.Rollout[rollout.Absent]++
		}
	}
	return s
}

func (s fleetSummary) String() string {
	line := fmt.Sprintf("%d nodes, %d Ready", s.Nodes, s.Ready)
	if s.Below != nil {
		line = fmt.Sprintf("%d of %d nodes are below, or not known", *s.Below, s.Nodes)
	}
	var states []string
	for _, state := range rollout.States {
		if n := s.Rollout[state]; n > 0 {
			states = append(states, fmt.Sprint(n, " ", state))
		}
	}
	if states != nil && s.Below == nil {
		line += "; " + strings.Join(states, ", ")
	}
	if s.Gone > 0 {
		line += fmt.Sprintf("; %d more have been Absent for over an hour, and are not counted", s.Gone)
	}
	return line
}
