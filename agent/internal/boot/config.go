package boot

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/node/setup"
	"github.com/nodekiln/nodekiln/agent/internal/node/source"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/place"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// configure is the step that reads the NodeConfig. A node that has run takes an edit through package apply.
// If that fails, it returns the error beside a Node that has the last good config.
func configure(ctx context.Context, services service.Runner, path string) (*Node, error) {
	m, j := services.Machine, services.Journal
	if err := awaitScripts(ctx, services, path); err != nil {
		return nil, err
	}
	file, errFile := readConfig(ctx, services, path)
	if err := mountStorage(ctx, services, file); err != nil {
		return nil, err
	}
	if err := apply.FinishEdit(ctx, services); err != nil {
		return nil, err
	}
	running, err := apply.Stored(services, store.Current)
	if err != nil || !running.Setup.HasRun(m, j) {
		if errFile != nil {
			return nil, errFile
		}
		return firstRun(ctx, services, file)
	}
	n := &Node{Plan: running, file: file, hasRun: true}
	if update, err := journal.ReadUpdate(m); err != nil {
		return nil, err
	} else if update.Phase.InSwitch() {
		return n, errFile // the step "runtime" waits for its end
	}
	known, unapplied := j.Instance, errFile
	if file != nil {
		unapplied = n.edit(ctx, file)
	}
	if unapplied == nil {
		return n, journal.ClearEdit(m)
	}
	// The machine or the agent may have changed too, which the last good config still has to follow.
	j.Instance = known
	if err := n.edit(ctx, running.Written.Node); err != nil && err.Error() != unapplied.Error() && ctx.Err() == nil {
		slog.Warn(err.Error())
	}
	return n, exit.With(exit.Code(unapplied), fmt.Errorf("the node keeps its last good config: %w", unapplied))
}

// readConfig returns nil beside an error.
func readConfig(ctx context.Context, services service.Runner, path string) (*api.NodeConfig, error) {
	m, j := services.Machine, services.Journal
	if err := source.Refresh(ctx, m, path, j.Member != nil); err != nil {
		return nil, err
	}
	file, err := source.Load(m, path)
	if err != nil {
		return nil, err
	}
	if j.Applied != journal.Digest(file) {
		// cloud-init writes the config once, and does not wait for the disk. A pipe cannot be synced.
		_ = m.DoQuietly(func() error { return place.Sync(path) })
	}
	return file, nil
}

func learnMachine(ctx context.Context, services service.Runner, config *api.NodeConfig) error {
	image, _ := services.Machine.Store().Image() // the plan reports one that cannot be read
	return setup.Of(image, config.Cluster).LearnMachine(ctx, services.Machine, services.Journal, config)
}

func firstRun(ctx context.Context, services service.Runner, file *api.NodeConfig) (*Node, error) {
	if err := learnMachine(ctx, services, file); err != nil {
		return nil, err
	}
	plan, err := apply.New(services, render.Config{Node: file})
	if err != nil {
		return nil, err
	}
	return &Node{Plan: plan, file: file}, nil
}

// edit brings the node to a NodeConfig, under the pool's config that it has.
func (n *Node) edit(ctx context.Context, config *api.NodeConfig) error {
	if config.Storage != n.Written.Node.Storage {
		return exit.Refuse("`storage` cannot change on a node that has run pods; reset the node, or replace it")
	}
	if !isSameEKS(config.Cluster.EKS, n.Written.Node.Cluster.EKS) {
		return exit.Refuse("`cluster.eks` cannot change on a node that has joined; reset the node, or replace it")
	}
	if err := learnMachine(ctx, n.Services, config); err != nil {
		return err
	}
	next, err := apply.New(n.Services, render.Config{Node: config, Pool: n.Written.Pool})
	if err != nil {
		return err
	}
	if err := (apply.Change{From: n.Plan, To: next}).Edit(ctx); err != nil {
		return err
	}
	n.Plan = next
	return nil
}

// isSameEKS lets only the way to EC2 differ.
func isSameEKS(a, b *api.EKS) bool {
	if a == nil || b == nil {
		return a == b
	}
	moved := *a
	moved.EC2URL = b.EC2URL
	return moved == *b
}
