package setup

import (
	"context"

	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/join/kubeadm"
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

// byKubeadm is a managed node whose name, credential, kubelet flags and kubelet config are kubeadm's.
type byKubeadm struct{ managed }

func (byKubeadm) CheckReset(m *machine.Machine) error {
	if kubeadm.HasJoined(m) {
		return exit.Refuse("kubeadm joined this node; run `kubeadm reset` first")
	}
	return nil
}

func (byKubeadm) Name(*machine.Machine, *journal.Journal, *api.NodeConfig) (string, error) {
	return "", nil
}

func (s byKubeadm) Render(m *machine.Machine, set store.Set, config render.Config, _ render.Facts) (store.Set, error) {
	if _, has := set.Components[api.Kubeadm]; !has {
		return set, exit.Refuse("the NodeConfig says `from: kubeadm`, and this image has none; add kubeadm to the Image's components")
	}
	set, err := render.ForKubeadm(set, s.image, config)
	if err != nil || !kubeadm.HasJoined(m) {
		return set, err
	}
	if len(config.Merged().Kubelet) > 0 {
		if err := kubelet.CheckReadsSettings(m); err != nil {
			return set, err
		}
	}
	return set, host.CheckCgroups(m, set.Components[api.Kubelet].Version, kubelet.OverKubeadm(m, set))
}

func (byKubeadm) Resolver(*machine.Machine, *api.NodeConfig) (string, error) { return "", nil }

func (byKubeadm) KubeletSettings(m *machine.Machine, set store.Set) api.KubeletSettings {
	return kubelet.OverKubeadm(m, set)
}

func (byKubeadm) PrepareKubelet(ctx context.Context, services service.Runner, node kubelet.Node) error {
	return kubelet.PrepareForKubeadm(ctx, services, node)
}

func (byKubeadm) StartKubelet(ctx context.Context, services service.Runner, node kubelet.Node) error {
	return kubelet.StartForKubeadm(ctx, services, node)
}

func (byKubeadm) JoinMethod(*api.NodeConfig, *journal.Instance) join.Method { return kubeadm.Method{} }

func (byKubeadm) AskCluster(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig) error {
	return join.LearnService(ctx, m, j, config)
}

func (byKubeadm) LacksDNS(*journal.Journal, *api.NodeConfig) bool { return false }
