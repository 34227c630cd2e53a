package update

import (
	"context"
	"errors"
	"fmt"

	"github.com/nodekiln/nodekiln/agent/internal/boot"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

// node runs a set as the boot steps would. Nothing in it needs the API server.
type node struct {
	services service.Runner
	config   *api.NodeConfig
	plan     *boot.Plan
	// retrying spares the kubelet, which would else be stopped at each of endless tries.
	retrying bool
}

func (u *Updater) openNode() (*node, error) {
	j, err := journal.Open(u.machine)
	if err != nil {
		return nil, err
	}
	n := &node{services: service.Runner{Machine: u.machine, Journal: j}, config: u.config()}
	n.plan, err = boot.NewPlan(n.services, n.config)
	return n, err
}

func (u *Updater) withLock(do func(*node) error) error {
	unlock, err := u.machine.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	n, err := u.openNode()
	if err != nil {
		return err
	}
	return do(n)
}

func (n *node) startRuntime(ctx context.Context, set store.Set) error {
	return containerd.Run(ctx, n.services, set, n.plan.Setup.Containerd(), n.config)
}

// verifySet starts a container on the set's containerd, and then sees to the kubelet.
func (n *node) verifySet(ctx context.Context, set store.Set, newKubelet bool) error {
	m := n.services.Machine
	daemon, err := containerd.Connect(m)
	if err != nil {
		return err
	}
	defer daemon.Close()
	answer, err := daemon.Version(ctx)
	if err != nil {
		return err
	} else if pinned := set.Components[api.Containerd].Version; !versions.Same(answer, pinned) {
		return fmt.Errorf("CRI says it is containerd %s, not %s", answer, pinned)
	}
	image, err := n.plan.Setup.SandboxImage(ctx, m, set)
	if err != nil {
		return err
	}
	if err := n.probe(ctx, func() error { return daemon.Probe(ctx, image) }); err != nil {
		return err
	}
	before := len(m.Changes)
	if err := n.plan.StartKubelet(ctx, set); err != nil || !newKubelet && len(m.Changes) == before {
		return err
	}
	return kubelet.AwaitHealthy(ctx, m, n.config.Kubelet)
}

// probe fails a set only on a try that no kubelet can have disturbed.
func (n *node) probe(ctx context.Context, try func() error) (err error) {
	for range 4 {
		if err = try(); !errors.Is(err, containerd.ErrContainer) {
			return err
		}
	}
	if n.retrying {
		return err
	}
	if err := n.services.Machine.Systemd.Stop(ctx, kubelet.Unit); err != nil {
		return err
	}
	return try()
}

// retryBroken clears Broken once the current set starts a container again.
func (u *Updater) retryBroken(ctx context.Context, n *node) error {
	set, _, err := u.store.Current()
	if err != nil {
		return err
	}
	n.retrying = true
	if err := n.run(ctx, set); err != nil {
		return fmt.Errorf("the node is still broken: %w", err)
	}
	state := u.State()
	state.Broken = ""
	return u.setState(state)
}

// run leaves the kubelet running even if the set fails, so that the cluster hears of it.
func (n *node) run(ctx context.Context, set store.Set) error {
	err := n.startRuntime(ctx, set)
	if err == nil {
		err = n.verifySet(ctx, set, true)
	}
	if err != nil {
		return errors.Join(err, n.plan.StartKubelet(ctx, set))
	}
	return nil
}

func (u *Updater) prune() error {
	unlock, err := u.machine.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	j, err := journal.Open(u.machine)
	if err != nil {
		return err
	}
	removed, err := u.store.Prune(func() ([]string, error) {
		used, err := containerd.InUse(u.machine)
		// That one tells our own copies in /opt/cni/bin from another's.
		return append(used, store.ComponentDir(api.CNI, j.CNI)), err
	})
	for _, dir := range removed {
		u.machine.Changed("pruned " + dir)
	}
	return err
}
