package setup

import (
	"context"
	"errors"

	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/join/eks"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// onEKS is a managed node that is set up as nodeadm would.
type onEKS struct{ managed }

var errNotDescribed = errors.New("EC2 has not described this machine yet; run `nodekiln-agent up`")

func (s onEKS) LearnMachine(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig) error {
	if err := s.managed.LearnMachine(ctx, m, j, config); err != nil {
		return err
	}
	return eks.Learn(ctx, m, j, config)
}

func (onEKS) Name(_ *machine.Machine, j *journal.Journal, _ *api.NodeConfig) (string, error) {
	if j.Instance == nil || j.Instance.EKS == nil {
		return "", errNotDescribed
	}
	return j.Instance.EKS.Name, nil
}

func (s onEKS) Render(m *machine.Machine, set store.Set, config render.Config, facts render.Facts) (store.Set, error) {
	if facts.Cloud == nil || facts.Cloud.EKS == nil {
		return set, errNotDescribed
	}
	facts = facts.OnEKS(*config.Node.Cluster.EKS, facts.Cloud.EKS.MaxPods, set.Components[api.Kubelet].Version)
	return s.managed.Render(m, set, config, facts)
}

func (onEKS) StartKubelet(ctx context.Context, services service.Runner, node kubelet.Node) error {
	instance, config := services.Journal.Instance, *node.Config
	if instance == nil || instance.EKS == nil {
		return errNotDescribed
	}
	config.ExternalCloudProvider = true
	if len(config.NodeIPs) == 0 {
		config.NodeIPs = []string{instance.EKS.Address}
	}
	node.Config, node.Signs = &config, true
	return kubelet.Start(ctx, services, node)
}

func (onEKS) JoinMethod(*api.NodeConfig, *journal.Instance) join.Method { return eks.Method{} }

// EKS publishes no kubelet-config.
func (onEKS) AskCluster(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig) error {
	return join.LearnService(ctx, m, j, config)
}

func (onEKS) LacksDNS(*journal.Journal, *api.NodeConfig) bool { return false }
