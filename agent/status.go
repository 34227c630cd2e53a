package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/agent/internal/boot"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/report"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command"
)

type status struct {
	Node       string                            `json:"node,omitempty"`
	Pool       string                            `json:"pool,omitempty"`
	ProviderID string                            `json:"providerID,omitempty"`
	Set        string                            `json:"set"`
	Running    map[api.ComponentName]api.Release `json:"running"`
	Guard      guard.Status                      `json:"guard"`
	Steps      []stepStatus                      `json:"steps"`

	// NoPool says why no pool has taken a node that EKS or kubeadm admitted.
	NoPool string `json:"noPool,omitempty"`
	// PoolConfig is the id of the pool's config that the node has.
	PoolConfig string `json:"poolConfig,omitempty"`

	Update   *api.Progress `json:"update,omitempty"`
	Broken   string        `json:"broken,omitempty"`
	OldShims *api.OldShims `json:"oldShims,omitempty"`
	MTU      int32         `json:"mtu,omitempty"`
	// NoNetwork says why the Node is not Ready while it has no CNI.
	NoNetwork string       `json:"noNetwork,omitempty"`
	Repairs   *api.Repairs `json:"repairs,omitempty"`

	Kernel        string `json:"kernel,omitempty"`
	RebootPending bool   `json:"rebootPending,omitempty"`
	// Left is true once no controller looks after the node.
	Left bool `json:"left,omitempty"`
}

type stepStatus struct {
	Name string `json:"name"`
	journal.Step
}

func statusCommand(m *machine.Machine, config *string) *cobra.Command {
	return command.WithOutput(&cobra.Command{
		Use: "status", Short: "Show the boot steps, what runs, and the guard", Args: cobra.NoArgs,
		Example: "  sudo nodekiln-agent status -o json",
		RunE: onNode(m, func(cmd *cobra.Command) error {
			s, err := readStatus(cmd.Context(), m, *config)
			if err != nil {
				return err
			}
			return command.Print(cmd, s, s.print)
		}),
	})
}

func readStatus(ctx context.Context, m *machine.Machine, configPath string) (status, error) {
	var settings api.RouterAdvertisements
	// A fault of the config shows among the steps.
	if config, err := guardSettings(m, configPath, false); err == nil {
		settings = config.RouterAdvertisements
	}
	j, errJournal := journal.Open(m)
	update, errUpdate := journal.ReadUpdate(m)
	if err := errors.Join(errJournal, errUpdate); err != nil {
		return status{}, err
	}
	observed, err := report.Observe(ctx, m, &api.NodeConfig{RouterAdvertisements: settings}, j, update)
	if err != nil {
		return status{}, err
	}
	s := status{
		Set: observed.Set, PoolConfig: observed.Config.ID, Running: observed.Running,
		Guard:  guard.Status{GuardStatus: observed.Guard, Dropped: uint64(observed.Guard.Dropped)},
		Update: observed.Progress, Broken: observed.Broken, OldShims: observed.OldShims, MTU: observed.MTU,
		NoNetwork: containerd.NoNetwork(ctx, m), Repairs: observed.Repairs,
		Kernel: observed.Kernel, RebootPending: observed.RebootPending,
	}
	if j.Member != nil {
		s.Node, s.Pool, s.NoPool, s.Left = j.Member.Name, j.Member.InPool(), j.Member.NoPool, j.Member.Left
	}
	if j.Instance != nil {
		s.ProviderID = j.Instance.ProviderID
	}
	for _, step := range append([]boot.Step{{Name: journal.ConfigStep}}, boot.All...) {
		s.Steps = append(s.Steps, stepStatus{step.Name, cmp.Or(j.Steps[step.Name], journal.Step{State: journal.Pending})})
	}
	return s, nil
}

func (s status) print(w io.Writer) {
	fmt.Fprintf(w, "node\t%s\npool\t%s\nset\t%s\n", cmp.Or(s.Node, "not joined"), cmp.Or(s.Pool, "none"), s.Set)
	if s.NoPool != "" {
		fmt.Fprintf(w, "no pool\t%s\n", s.NoPool)
	}
	if s.PoolConfig != "" {
		fmt.Fprintf(w, "pool's config\t%s\n", s.PoolConfig)
	}
	if s.ProviderID != "" {
		fmt.Fprintf(w, "providerID\t%s\n", s.ProviderID)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Running)) {
		fmt.Fprintf(w, "%s\t%s\n", name, s.Running[name].Version)
	}
	kernel := s.Kernel
	if s.RebootPending {
		kernel += "; an update waits for a reboot"
	}
	fmt.Fprintf(w, "kernel\t%s\n", kernel)
	if s.Left {
		fmt.Fprintln(w, "controller\tnone; the node keeps its set")
	}
	if u := s.Update; u != nil {
		fmt.Fprintf(w, "update\t%s %s %s\n", u.Order, u.Phase, u.Message)
	}
	if s.Broken != "" {
		fmt.Fprintf(w, "broken\t%s\n", s.Broken)
	}
	if s.OldShims != nil {
		fmt.Fprintf(w, "old shims\t%d pods, from containerd %s\n", s.OldShims.Count, s.OldShims.Oldest)
	}
	fmt.Fprintf(w, "network\t%s\n", cmp.Or(s.NoNetwork, fmt.Sprint("MTU ", s.MTU)))
	if s.Repairs != nil {
		fmt.Fprintf(w, "repairs\t%d\n", s.Repairs.Count)
		for _, repair := range s.Repairs.Latest {
			fmt.Fprintf(w, "\t%s %s\n", repair.Time.UTC().Format(time.RFC3339), repair.What)
		}
	}
	fmt.Fprintf(w, "guard\t%s, policy %s, uplinks [%s], %d dropped\n\n", s.Guard.State, s.Guard.Policy, strings.Join(s.Guard.Uplinks, " "),
		s.Guard.Dropped)
	for _, step := range s.Steps {
		when, why := "", step.Error
		if !step.Since.IsZero() {
			when = fmt.Sprintf("since %s, took %.3fs", step.Since.Format(time.RFC3339), step.Seconds)
		}
		if step.LastError != "" {
			why = "before that: " + step.LastError
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", step.Name, step.State, when, why)
	}
}
