package machine

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/network"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/internal/command/tool"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// Parts are all that the agent reaches beside files. Package fakenode has a stand-in for each.
type Parts struct {
	Systemd  systemd.Manager
	Runtime  Runtime
	Cluster  kube.Cluster
	Network  network.Network
	Programs Programs
	Clock    retry.Clock
}

// Runtime reaches containerd.
type Runtime interface {
	// Dial connects at the first call, so it succeeds while containerd is down.
	Dial(socket string) (*grpc.ClientConn, error)
}

// Programs runs the machine's programs. A name without a slash is looked up on the PATH.
type Programs interface {
	Has(name string) bool
	// Output returns what a program printed. Its error ends with what it complained of.
	Output(ctx context.Context, program string, args ...string) (string, error)
	// CombinedOutput returns both streams, and an error as package exec gives it.
	CombinedOutput(ctx context.Context, program string, args ...string) (string, error)
}

// Host returns the machine that the agent runs on.
func Host() *Machine {
	return &Machine{Root: "/", Parts: Parts{
		Systemd: systemd.Bus{}, Runtime: unixSockets{}, Cluster: kube.Direct{},
		Network: network.NewHost(), Programs: HostPrograms{}, Clock: retry.RealClock,
	}}
}

type unixSockets struct{}

func (unixSockets) Dial(socket string) (*grpc.ClientConn, error) {
	return grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
}

// HostPrograms starts real processes.
type HostPrograms struct{}

// Has looks on the PATH.
func (HostPrograms) Has(name string) bool { return tool.Require(tool.Need{Name: name}) == nil }

// Output runs a program.
func (HostPrograms) Output(ctx context.Context, program string, args ...string) (string, error) {
	return tool.Output(tool.Command(ctx, program, args...))
}

// CombinedOutput runs a program.
func (HostPrograms) CombinedOutput(ctx context.Context, program string, args ...string) (string, error) {
	out, err := tool.Command(ctx, program, args...).CombinedOutput()
	return string(out), err
}

// AsNode returns a client with the kubelet's credential, which follows its renewal.
func (m *Machine) AsNode(server string) (kube.Client, error) {
	return m.Cluster.Connect(kube.NodeAccess(m.Root, server))
}

// ReloadSystemd is not worth listing as a change.
func (m *Machine) ReloadSystemd(ctx context.Context) error {
	return m.DoQuietly(func() error { return m.Systemd.Reload(ctx) })
}

// RunProgram makes a change by a program.
func (m *Machine) RunProgram(ctx context.Context, change, program string, args ...string) error {
	return m.Do(change, func() error {
		_, err := m.Programs.Output(ctx, program, args...)
		return err
	})
}
