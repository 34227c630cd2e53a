// Package handoff runs the real kubeadm: only on a machine that is ready for it, and never beside a repair or a switch.
package handoff

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/boot"
	"github.com/nodekiln/nodekiln/agent/internal/join/kubeadm"
	"github.com/nodekiln/nodekiln/agent/internal/node/source"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/retry"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// patience bounds the wait for the boot steps, which would retry for ever. Cluster API's token lasts 15 minutes.
const patience = 10 * time.Minute

// The subcommands of kubeadm, by whether they change the node.
var (
	changing = []string{"init", "join", "reset", "upgrade"}
	harmless = []string{"alpha", "certs", "completion", "config", "help", "kubeconfig", "token", "version"}
)

// subcommand is empty unless the arguments change the node.
func subcommand(args []string) string {
	i := slices.IndexFunc(args, func(word string) bool { return slices.Contains(changing, word) || slices.Contains(harmless, word) })
	if i < 0 || slices.Contains(harmless, args[i]) || slices.Contains(args, "--help") || slices.Contains(args, "-h") {
		return ""
	}
	return args[i]
}

// ErrOtherMethod says that the agent joins this node itself.
var ErrOtherMethod = exit.Refuse("nodekiln-agent joins this node, and would undo what kubeadm does; " +
	"run `nodekiln-agent reset`, and write `cluster: {from: kubeadm}` in " + spec.NodeConfigPath)

func checkMethod(ctx context.Context, m *machine.Machine) error {
	path := m.Path(spec.NodeConfigPath)
	if err := source.Discover(ctx, m, path); err != nil {
		return err
	}
	config, _, err := spec.LoadNodeConfig(path)
	if err == nil && config.Cluster.Method() != api.JoinByKubeadm {
		return ErrOtherMethod
	}
	return err
}

// Prepare returns once the guard and containerd are up. A node that has joined needs nothing, and must get to kubeadm however it fares.
func Prepare(ctx context.Context, m *machine.Machine) error {
	if err := checkMethod(ctx, m); err != nil || kubeadm.HasJoined(m) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return boot.UpToKubeadm(ctx, m, m.Path(spec.NodeConfigPath))
}

// Run calls start, which runs kubeadm with those arguments to its end.
func Run(ctx context.Context, m *machine.Machine, args []string, start func() error) error {
	var err error
	switch subcommand(args) {
	case "":
		return start()
	case "init", "join":
		err = Prepare(ctx, m)
	default:
		// An edit that has spoilt the NodeConfig must not stand in the way of a reset.
		if errMethod := checkMethod(ctx, m); errors.Is(errMethod, ErrOtherMethod) {
			err = errMethod
		}
	}
	if err != nil {
		return err
	}
	unlock, err := awaitLock(ctx, m)
	if err != nil {
		return err
	}
	err = start()
	unlock()
	// They take up a node that has joined, and forget one that was reset.
	if errSteps := m.Systemd.Queue(context.WithoutCancel(ctx), systemd.Restart, systemd.UpUnit); errSteps != nil {
		slog.Warn("starting the boot steps: " + errSteps.Error() + "; run `nodekiln-agent up`")
	}
	return err
}

func awaitLock(ctx context.Context, m *machine.Machine) (unlock func(), err error) {
	err = retry.Poll(ctx, m.Clock, retry.Every(time.Second), retry.Forever, func() (bool, error) {
		var errLock error
		if unlock, errLock = m.AwaitLock(ctx); errors.Is(errLock, machine.ErrBusy) {
			slog.Info("waiting for nodekiln-agent, which is changing this node")
			return false, nil
		}
		return true, errLock
	})
	return unlock, err
}
