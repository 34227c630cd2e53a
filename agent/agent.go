// Package agent is the program that runs on each node.
package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/agent/internal/apply/trial"
	"github.com/nodekiln/nodekiln/agent/internal/boot"
	"github.com/nodekiln/nodekiln/agent/internal/boot/early"
	"github.com/nodekiln/nodekiln/agent/internal/boot/install"
	"github.com/nodekiln/nodekiln/agent/internal/boot/selfcheck"
	"github.com/nodekiln/nodekiln/agent/internal/daemon"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/source"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// Main runs nodekiln-agent with the process's arguments, and returns its exit code.
func Main() int {
	log.SetFlags(0) // the journal adds the time
	if filepath.Base(os.Args[0]) == "kubeadm" {
		return kubeadmMain(machine.Host(), os.Args[1:])
	}
	return command.Main(Commands())
}

// Commands returns the command tree, for the manual's reference.
func Commands() *cobra.Command { return commandsFor(machine.Host()) }

func commandsFor(m *machine.Machine) *cobra.Command {
	root := &cobra.Command{Use: "nodekiln-agent", Short: "Turn this machine into a Kubernetes node"}
	config := root.PersistentFlags().String("config", m.Path(spec.NodeConfigPath), "the NodeConfig `FILE`")
	root.AddCommand(
		upCommand(m, config), guardCommand(m, config), statusCommand(m, config), doctorCommand(m, config),
		resetCommand(m), installCommand(m, config), adoptCommand(m), releaseCommand(m),
		credentialCommand(m, config), beforeKubeadmCommand(m),
		&cobra.Command{
			Use: "early", Hidden: true, Args: cobra.NoArgs,
			RunE: onNode(m, func(cmd *cobra.Command) error { return early.Run(cmd.Context(), m) }),
		},
		&cobra.Command{
			Use: "discover", Hidden: true, Args: cobra.NoArgs,
			RunE: onNode(m, func(cmd *cobra.Command) error { return source.Discover(cmd.Context(), m, *config) }),
		},
		&cobra.Command{
			Use: "run", Short: "Repair drift, report, and carry out the pool's rollouts", Args: cobra.NoArgs,
			Example: "  sudo systemctl restart nodekiln-agent   # its unit runs this",
			RunE:    onNode(m, func(cmd *cobra.Command) error { return daemon.Run(cmd.Context(), m, *config) }),
		},
		&cobra.Command{
			Use: "capabilities", Hidden: true, Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(api.Capabilities)
			},
		},
		&cobra.Command{
			Use: trial.Command, Hidden: true, Args: cobra.NoArgs,
			RunE: onNode(m, func(cmd *cobra.Command) error { return trial.Watch(cmd.Context(), m) }),
		},
		&cobra.Command{
			Use: "selfcheck", Hidden: true, Args: cobra.NoArgs,
			RunE: onNode(m, func(cmd *cobra.Command) error { return selfcheck.Run(cmd.Context(), m) }),
		},
	)
	return root
}

// onNode keeps a command that was typed on the wrong machine from touching it.
func onNode(m *machine.Machine, run func(*cobra.Command) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		if _, err := os.Stat(m.Path(store.ImageFile)); err != nil {
			return exit.Refuse("this machine has no %s; run the agent on a disk from `nodekiln build`", store.ImageFile)
		}
		if err := requireRoot(m); err != nil {
			return err
		}
		return run(cmd)
	}
}

// requireRoot compares the user with the owner of the machine's root folder.
func requireRoot(m *machine.Machine) error {
	var root syscall.Stat_t
	if user := os.Geteuid(); user != 0 && (syscall.Stat(m.Root, &root) != nil || int(root.Uid) != user) {
		return exit.Refuse("this needs root; run it with sudo")
	}
	return nil
}

func upCommand(m *machine.Machine, config *string) *cobra.Command {
	var (
		timeout time.Duration
		dryRun  bool
	)
	cmd := &cobra.Command{
		Use: "up", Short: "Run the boot steps: host, guard, runtime, join, report", Args: cobra.NoArgs,
		Example: "  sudo nodekiln-agent up --dry-run\n  sudo nodekiln-agent up --timeout 5m",
		RunE: onNode(m, func(cmd *cobra.Command) error {
			ctx := cmd.Context()
			if timeout != 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, timeout)
				defer cancel()
			}
			m.DryRun = dryRun
			err := boot.Up(ctx, m, *config)
			if err != nil && dryRun && len(m.Changes) > 0 {
				return errors.Join(printChanges(cmd, m), err)
			} else if err != nil {
				return err
			}
			if why := containerd.NoNetwork(ctx, m); why != "" {
				slog.Info(why)
			}
			return printChanges(cmd, m)
		}),
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "stop retrying after this time (default: never)")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list what would change, and change nothing")
	return command.WithOutput(cmd)
}

func installCommand(m *machine.Machine, config *string) *cobra.Command {
	return &cobra.Command{
		Use: "install", Short: "Install the node layer that the user data of a stock image names", Args: cobra.NoArgs,
		Example: "  sudo systemctl restart nodekiln-install   # its unit runs this",
		RunE:    func(cmd *cobra.Command, _ []string) error { return install.Run(cmd.Context(), m, *config) },
	}
}

func printChanges(cmd *cobra.Command, m *machine.Machine) error {
	result := struct {
		Changes []string `json:"changes"`
		DryRun  bool     `json:"dryRun,omitempty"`
	}{append([]string{}, m.Changes...), m.DryRun}
	return command.Print(cmd, result, func(w io.Writer) {
		if m.DryRun && len(m.Changes) > 0 {
			fmt.Fprintln(w, "nothing was changed; a real run would report:")
		}
		for _, change := range m.Changes {
			fmt.Fprintln(w, change)
		}
		if len(m.Changes) == 0 {
			fmt.Fprintln(w, "nothing to change")
		}
	})
}
