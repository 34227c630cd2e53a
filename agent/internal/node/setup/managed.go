package setup

import (
	"context"
	"path"

	"github.com/nodekiln/nodekiln/agent/internal/cloud"
	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/join/identity"
	"github.com/nodekiln/nodekiln/agent/internal/join/token"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// managed is a node whose files are all the agent's.
type managed struct{ image store.Image }

func (managed) CheckConfig(config *api.NodeConfig) error { return checkAdopted(config, false) }

func (managed) CheckReset(*machine.Machine) error { return nil }

func (managed) LearnMachine(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig) error {
	return cloud.Learn(ctx, m, j, config)
}

func (managed) Name(m *machine.Machine, j *journal.Journal, config *api.NodeConfig) (string, error) {
	return host.Name(m, config, j)
}

func (managed) PrepareHost(ctx context.Context, m *machine.Machine, node host.Node) error {
	return host.Prepare(ctx, m, node)
}

func (managed) OwnsHost() bool { return true }

func (s managed) Render(m *machine.Machine, set store.Set, config render.Config, facts render.Facts) (store.Set, error) {
	set, err := render.Managed(set, s.image, config, facts)
	if err != nil {
		return set, err
	}
	return set, host.CheckCgroups(m, set.Components[api.Kubelet].Version, render.KubeletOf(set))
}

func (managed) HasRun(m *machine.Machine, j *journal.Journal) bool {
	return j.Applied != "" || kubelet.Configured(m)
}

func (s managed) Containerd() containerd.Layout {
	return containerd.Layout{
		PluginDir: runtimeconfig.PluginDir, Archives: s.image.Archives, WritesCrictl: true, ImportsDropIns: true,
		PlacedPlugins: s.image.PlacedPlugins,
		ConfigFile:    func(setDir string) string { return path.Join(setDir, render.ConfigFile) },
	}
}

func (s managed) SandboxImage(context.Context, *machine.Machine, store.Set) (string, error) {
	return s.image.Sandbox(), nil
}

// Each set brings a config of its own.
func (managed) CheckContainerd(context.Context, *machine.Machine, store.Set, store.Set) error {
	return nil
}

// A build takes its agent from a local file.
func (managed) HasOrigin(name api.ComponentName) bool { return name != api.Agent }

func (managed) Resolver(m *machine.Machine, config *api.NodeConfig) (string, error) {
	if config.Kubelet["resolvConf"] != nil {
		return "", nil
	}
	return host.Resolver(m)
}

func (managed) KubeletSettings(_ *machine.Machine, set store.Set) api.KubeletSettings {
	return render.KubeletOf(set)
}

// The machine may have waited for kubeadm until a script wrote its NodeConfig.
func (managed) PrepareKubelet(ctx context.Context, services service.Runner, _ kubelet.Node) error {
	return kubelet.DropKubeadm(ctx, services.Machine)
}

func (managed) StartKubelet(ctx context.Context, services service.Runner, node kubelet.Node) error {
	return kubelet.Start(ctx, services, node)
}

func (managed) FirstJoin(m *machine.Machine, j *journal.Journal) *journal.FirstJoin {
	if !join.Fresh(m, j) {
		return nil
	}
	return &journal.FirstJoin{NICs: host.NICs(m)}
}

func (managed) JoinMethod(config *api.NodeConfig, instance *journal.Instance) join.Method {
	if instance != nil && config.Pool != "" {
		return identity.Method(instance)
	}
	return token.Method{}
}

func (managed) AskCluster(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig) error {
	return join.Learn(ctx, m, j, config)
}

func (managed) LacksDNS(j *journal.Journal, config *api.NodeConfig) bool {
	return join.LacksDNS(j, config)
}
