package setup

import (
	"cmp"
	"context"
	"fmt"

	"github.com/nodekiln/nodekiln/agent/internal/cloud"
	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/join/existing"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// adopted is a node that another tool has set up. The agent replaces its programs, and none of its settings.
type adopted struct{ image store.Image }

func (adopted) CheckConfig(config *api.NodeConfig) error { return checkAdopted(config, true) }

func (adopted) CheckReset(*machine.Machine) error {
	return exit.Refuse("another tool joined this node; run `nodekiln-agent release`, and then that tool's own reset")
}

func (adopted) LearnMachine(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig) error {
	return cloud.Learn(ctx, m, j, config)
}

func (adopted) Name(m *machine.Machine, j *journal.Journal, config *api.NodeConfig) (string, error) {
	return host.Name(m, config, j)
}

func (s adopted) PrepareHost(ctx context.Context, m *machine.Machine, _ host.Node) error {
	return host.PrepareAdopted(ctx, m, s.image)
}

func (adopted) OwnsHost() bool { return false }

func (s adopted) Render(_ *machine.Machine, set store.Set, config render.Config, _ render.Facts) (store.Set, error) {
	return render.Adopted(set, s.image.Adopted, config)
}

func (adopted) HasRun(*machine.Machine, *journal.Journal) bool { return true }

func (s adopted) Containerd() containerd.Layout {
	return containerd.Layout{
		PluginDir: s.image.Adopted.PluginDir, HasEarlierPods: true,
		ConfigFile: func(string) string { return s.image.Adopted.ConfigFile },
	}
}

// The image may be the default of whichever containerd runs.
func (s adopted) SandboxImage(ctx context.Context, m *machine.Machine, set store.Set) (string, error) {
	settings, err := s.settings(ctx, m, set)
	return cmp.Or(settings.Sandbox, s.image.Sandbox()), err
}

// Another build may read the same config otherwise. Debian's has defaults of its own.
func (s adopted) CheckContainerd(ctx context.Context, m *machine.Machine, from, to store.Set) error {
	before, err := s.settings(ctx, m, from)
	if err != nil {
		return err
	}
	after, err := s.settings(ctx, m, to)
	if err != nil {
		return fmt.Errorf("%w; mend the config for containerd %s", err, to.Components[api.Containerd].Version)
	}
	if after.PluginDir != before.PluginDir {
		return exit.Refuse("that containerd would take CNI plugins from %s, not %s; name the folder in this node's config", after.PluginDir,
			before.PluginDir)
	}
	return nil
}

func (s adopted) settings(ctx context.Context, m *machine.Machine, set store.Set) (containerd.Settings, error) {
	return containerd.ReadSettings(ctx, m, m.Path(set.Dir(api.Containerd)+"/containerd"), s.image.Adopted.ConfigFile)
}

func (adopted) HasOrigin(api.ComponentName) bool { return false }

func (adopted) Resolver(*machine.Machine, *api.NodeConfig) (string, error) { return "", nil }

func (adopted) KubeletSettings(*machine.Machine, store.Set) api.KubeletSettings { return nil }

func (adopted) PrepareKubelet(context.Context, service.Runner, kubelet.Node) error { return nil }

func (adopted) StartKubelet(ctx context.Context, services service.Runner, node kubelet.Node) error {
	return services.Ensure(ctx, kubelet.Unit, node.Set.Components[api.Kubelet].SHA256)
}

func (adopted) FirstJoin(*machine.Machine, *journal.Journal) *journal.FirstJoin { return nil }

func (adopted) JoinMethod(*api.NodeConfig, *journal.Instance) join.Method { return existing.Method{} }

func (adopted) AskCluster(context.Context, *machine.Machine, *journal.Journal, *api.NodeConfig) error {
	return nil
}

func (adopted) LacksDNS(*journal.Journal, *api.NodeConfig) bool { return false }
