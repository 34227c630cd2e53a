package update

import (
	"context"
	"errors"
	"fmt"

	"github.com/nodekiln/nodekiln/agent/internal/boot"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

// node runs a set as the boot steps would. Nothing in it needs the API server.
type node struct {
	services systemd.Services
	config   *api.NodeConfig
	plan     *boot.Plan
	// mending spares the kubelet, which would else be stopped at each of endless tries.
	mending bool
}

func (u *Updater) open() (*node, error) {
	j, err := journal.Open(u.machine)
	if err != nil {
		return nil, err
	}
	n := &node{services: systemd.Services{Machine: u.machine, Journal: j}, config: u.config()}
	n.plan, err = boot.NewPlan(n.services, n.config)
	return n, err
}

func (u *Updater) locked(do func(*node) error) error {
	unlock, err := u.machine.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	n, err := u.open()
	if err != nil {
		return err
	}
	return do(n)
}

func (n *node) startRuntime(ctx context.Context, set store.Set) error {
	return containerd.Run(ctx, n.services, set, n.plan.Image, n.config)
}

// prove starts a container on the set's containerd, and then sees to the kubelet.
func (n *node) prove(ctx context.Context, set store.Set, newKubelet bool) error {
	daemon, err := containerd.Connect()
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
	image, err := containerd.Sandbox(ctx, set, n.plan.Image)
	if err != nil {
		return err
	}
	if err := n.probe(ctx, func() error { return daemon.Probe(ctx, image) }); err != nil {
		return err
	}
	before := len(n.services.Machine.Changes)
	if err := n.plan.StartKubelet(ctx, set); err != nil || !newKubelet && len(n.services.Machine.Changes) == before {
		return err
	}
	return kubelet.AwaitHealthy(ctx, n.config.Kubelet)
}

// probe fails a set only on a try that no kubelet can have disturbed.
func (n *node) probe(ctx context.Context, try func() error) (err error) {
	for range 4 {
		if err = try(); !errors.Is(err, containerd.ErrContainer) {
			return err
		}
	}
	if n.mending {
		return err
	}
	if err := systemd.Stop(ctx, kubelet.Unit); err != nil {
		return err
	}
	return try()
}

// mend clears Broken once the current set starts a container again.
func (u *Updater) mend(ctx context.Context, n *node) error {
	set, _, err := u.store.Current()
	if err != nil {
		return err
	}
	n.mending = true
	if err := n.run(ctx, set); err != nil {
		return fmt.Errorf("the node is still broken: %w", err)
	}
	state := u.State()
	state.Broken = ""
	return u.note(state)
}

// run leaves the kubelet running even if the set fails, so that the cluster hears of it.
func (n *node) run(ctx context.Context, set store.Set) error {
	err := n.startRuntime(ctx, set)
	if err == nil {
		err = n.prove(ctx, set, true)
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
		used, err := containerd.InUse()
		// That one tells our own copies in /opt/cni/bin from another's.
		return append(used, store.ComponentDir(api.CNI, j.CNI)), err
	})
	for _, dir := range removed {
		u.machine.Changed("pruned " + dir)
	}
	return err
}
