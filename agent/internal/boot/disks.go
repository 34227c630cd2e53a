package boot

import (
	"context"

	"github.com/nodekiln/nodekiln/agent/internal/boot/scripts"
	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/node/applied"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/node/storage"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// prepareDisks lets the user's scripts end, and mounts the storage. It comes first, since even an edit may start containerd.
func prepareDisks(ctx context.Context, services service.Runner, configPath string) error {
	m, j := services.Machine, services.Journal
	_, config, err := applied.Load(m, store.Current)
	hasRun := err == nil && (j.Applied != "" || kubelet.Configured(m))
	// A node that was adopted, or that joined with agent 0.1.0, may have a script that waits for its kubelet at each boot.
	if first, _ := journal.ReadFirstJoin(m); first != nil || join.Fresh(m, j) {
		if err := scripts.Await(ctx, m, hasRun); err != nil {
			return err
		}
	}
	node := config.Node
	if !hasRun {
		node, _, err = spec.LoadNodeConfig(configPath)
	}
	if err == nil {
		return storage.Mount(ctx, m, node.Storage)
	}
	return nil // the rest of the step reports a config that cannot be read
}
