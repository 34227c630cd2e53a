// Package setup chooses among the kinds of node: one that the agent joins by token or to EKS, one that kubeadm joins, and an adopted one.
package setup

import (
	"context"

	"github.com/nodekiln/nodekiln/agent/internal/join"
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

// Setup is all that differs between them.
type Setup interface {
	// CheckConfig refuses a NodeConfig that is for the other kind of node.
	CheckConfig(config *api.NodeConfig) error
	// CheckReset refuses a node that `nodekiln-agent reset` must not touch.
	CheckReset(m *machine.Machine) error
	// LearnMachine puts what the cloud says of the machine in the journal.
	LearnMachine(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig) error
	// Name returns the name to join under. It is empty if another program chooses it.
	Name(m *machine.Machine, j *journal.Journal, config *api.NodeConfig) (string, error)

	// PrepareHost sets up the operating system, as far as that is the agent's.
	PrepareHost(ctx context.Context, m *machine.Machine, node host.Node) error
	// OwnsHost is true if the machine's units and sysctls are the agent's.
	OwnsHost() bool

	// Render returns a set with the config that this node gives it, or says why it cannot run here.
	Render(m *machine.Machine, set store.Set, config render.Config, facts render.Facts) (store.Set, error)
	// HasRun reports whether the agent has ever started the node's services, so that its current set is worth keeping.
	HasRun(m *machine.Machine, j *journal.Journal) bool
	// Containerd says where containerd finds things.
	Containerd() containerd.Layout
	// SandboxImage returns the name of the image that a set's containerd starts sandboxes from.
	SandboxImage(ctx context.Context, m *machine.Machine, set store.Set) (string, error)
	// CheckContainerd refuses a change of containerd that this node's config would not survive.
	CheckContainerd(ctx context.Context, m *machine.Machine, from, to store.Set) error
	// HasOrigin is false if the machine's first release of a component can be fetched from nowhere.
	HasOrigin(name api.ComponentName) bool

	// Resolver returns the resolv.conf that the agent chooses for pods. It is empty if the choice is not the agent's.
	Resolver(m *machine.Machine, config *api.NodeConfig) (string, error)
	// KubeletSettings returns all that the agent knows of the settings which a set's kubelet runs with.
	KubeletSettings(m *machine.Machine, set store.Set) api.KubeletSettings
	// PrepareKubelet does what must come before the join, and StartKubelet the rest.
	PrepareKubelet(ctx context.Context, services service.Runner, node kubelet.Node) error
	StartKubelet(ctx context.Context, services service.Runner, node kubelet.Node) error

	// FirstJoin returns what to settle for a machine that the agent has yet to join, and nil for any other.
	FirstJoin(m *machine.Machine, j *journal.Journal) *journal.FirstJoin
	// JoinMethod takes the machine's instance, which is nil off cloud.
	JoinMethod(config *api.NodeConfig, instance *journal.Instance) join.Method
	// AskCluster asks for the settings that the node takes from its cluster, and has not got yet.
	AskCluster(ctx context.Context, m *machine.Machine, j *journal.Journal, config *api.NodeConfig) error
	// LacksDNS is true if the agent should name a resolver for pods, and knows none.
	LacksDNS(j *journal.Journal, config *api.NodeConfig) bool
}

// Of makes the choice, which no other code repeats.
func Of(image store.Image, cluster api.Cluster) Setup {
	switch {
	case image.Adopted != nil:
		return adopted{image}
	case cluster.Method() == api.JoinByEKS:
		return onEKS{managed{image}}
	case cluster.Method() == api.JoinByKubeadm:
		return byKubeadm{managed{image}}
	}
	return managed{image}
}

func checkAdopted(config *api.NodeConfig, want bool) error {
	if config.Adopted != want {
		return exit.Refuse("`adopted` must be %t on this machine; only `nodekiln-agent adopt` sets it", want)
	}
	return nil
}
