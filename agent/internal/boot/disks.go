package boot

import (
	"cmp"
	"context"

	"github.com/nodekiln/nodekiln/agent/internal/boot/scripts"
	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/node/applied"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/node/source"
	"github.com/nodekiln/nodekiln/agent/internal/node/storage"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// lastConfig returns the NodeConfig that the node has run on, or nil.
func lastConfig(services service.Runner) *api.NodeConfig {
	m := services.Machine
	if _, config, err := applied.Load(m, store.Current); err == nil && (services.Journal.Applied != "" || kubelet.Configured(m)) {
		return config.Node
	}
	return nil
}

// awaitScripts lets the user's scripts end, unless it is they that run kubeadm.
func awaitScripts(ctx context.Context, services service.Runner, configPath string) error {
	m, config := services.Machine, lastConfig(services)
	hasRun := config != nil
	if !hasRun {
		config, _ = source.Load(m, configPath) // a script may yet write or mend it
	}
	if config != nil && config.Cluster.Method() == api.JoinByKubeadm {
		return nil
	}
	// A node that was adopted, or that joined with agent 0.1.0, may have a script that waits for its kubelet at each boot.
	if first, _ := journal.ReadFirstJoin(m); first == nil && !join.Fresh(m, services.Journal) {
		return nil
	}
	return scripts.Await(ctx, m, hasRun)
}

// mountStorage comes before an edit, since even that may start containerd. file is nil if it cannot be read.
func mountStorage(ctx context.Context, services service.Runner, file *api.NodeConfig) error {
	if config := cmp.Or(lastConfig(services), file); config != nil {
		return storage.Mount(ctx, services.Machine, config.Storage)
	}
	return nil
}
