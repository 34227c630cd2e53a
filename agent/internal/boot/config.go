package boot

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/cloud"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/place"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// configure is the step that reads the NodeConfig. A node that has run takes an edit through package apply.
// If that fails, it returns the error beside a Node that has the last good config.
func configure(ctx context.Context, services service.Runner, path string) (*Node, error) {
	m, j := services.Machine, services.Journal
	if err := prepareDisks(ctx, services, path); err != nil {
		return nil, err
	}
	if err := apply.FinishEdit(ctx, services); err != nil {
		return nil, err
	}
	file, _, errFile := spec.LoadNodeConfig(path)
	if errFile != nil {
		file = nil
	} else if j.Applied != journal.Digest(file) {
		// cloud-init writes the config once, and does not wait for the disk. A pipe cannot be synced.
		_ = m.DoQuietly(func() error { return place.Sync(path) })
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

func firstRun(ctx context.Context, services service.Runner, file *api.NodeConfig) (*Node, error) {
	if err := cloud.Learn(ctx, services.Machine, services.Journal, file); err != nil {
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
	if err := cloud.Learn(ctx, n.Services.Machine, n.Services.Journal, config); err != nil {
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
