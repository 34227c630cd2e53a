package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/agent/internal/boot/handoff"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// kubeadmMain is the agent under the name kubeadm. It returns the real one's exit code.
func kubeadmMain(m *machine.Machine, args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	start := func() error {
		cmd := exec.CommandContext(ctx, store.Current+"/kubeadm", args...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		// kubeadm asks the kubelet for its version.
		cmd.Env = append(os.Environ(), "PATH="+store.Current+":"+os.Getenv("PATH"))
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		return cmd.Run()
	}
	var err error
	if requireRoot(m) != nil {
		err = start() // it changes nothing, and says why in its own words
	} else {
		err = handoff.Run(ctx, m, args, start)
	}
	if ended, hasRun := errors.AsType[*exec.ExitError](err); hasRun {
		return max(ended.ExitCode(), exit.Failed)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "kubeadm: nodekiln-agent:", err)
	}
	return exit.Code(err)
}

func beforeKubeadmCommand(m *machine.Machine) *cobra.Command {
	return &cobra.Command{
		Use: "before-kubeadm", Hidden: true, Args: cobra.NoArgs,
		RunE: onNode(m, func(cmd *cobra.Command) error {
			if err := handoff.Prepare(cmd.Context(), m); !errors.Is(err, handoff.ErrOtherMethod) {
				return err
			}
			return nil
		}),
	}
}
