package containerd

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const criTimeout = time.Minute

// Daemon is a connection to containerd.
type Daemon struct {
	*grpc.ClientConn

	CRI cri.RuntimeServiceClient

	// machine is only read, so goroutines may share a Daemon.
	machine *machine.Machine
}

// Connect dials at the first call, so it succeeds while containerd is down.
func Connect(m *machine.Machine) (*Daemon, error) { return connect(m, runtimeconfig.Socket) }

func connect(m *machine.Machine, socket string) (*Daemon, error) {
	conn, err := m.Runtime.Dial(m.Path(socket))
	if err != nil {
		return nil, fmt.Errorf("connecting to containerd: %w", err)
	}
	return &Daemon{ClientConn: conn, CRI: cri.NewRuntimeServiceClient(conn), machine: m}, nil
}

// Version asks CRI, so an answer also shows that its plugin has loaded.
func (d *Daemon) Version(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	answer, err := d.CRI.Version(ctx, &cri.VersionRequest{})
	if err != nil {
		return "", fmt.Errorf("CRI does not answer: %w; see `journalctl -u containerd`", err)
	}
	return strings.TrimPrefix(answer.GetRuntimeVersion(), "v"), nil
}

func (d *Daemon) awaitCRI(ctx context.Context) error {
	return d.await(ctx, func() error {
		_, err := d.Version(ctx)
		return err
	})
}

// await returns the last error of try, if it has not succeeded in time.
func (d *Daemon) await(ctx context.Context, try func() error) error {
	return retry.Until(ctx, d.machine.Clock, retry.Every(50*time.Millisecond), criTimeout, try)
}

// Healthy also lists the sandboxes, which a containerd cannot do once its locks are stuck.
func (d *Daemon) Healthy(ctx context.Context) error {
	_, err := d.Version(ctx)
	if err == nil {
		_, err = d.Sandboxes(ctx)
	}
	return err
}

// NoNetwork says why pods can get no network. It is empty if they can, or if CRI does not answer.
func NoNetwork(ctx context.Context, m *machine.Machine) string {
	d, err := Connect(m)
	if err != nil {
		return ""
	}
	defer d.Close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	answer, _ := d.CRI.Status(ctx, &cri.StatusRequest{})
	for _, c := range answer.GetStatus().GetConditions() {
		if c.GetType() == cri.NetworkReady && !c.GetStatus() {
			return "the Node stays NotReady until a CNI has put its config in /etc/cni/net.d; install one in the cluster (" +
				c.GetMessage() + ")"
		}
	}
	return ""
}
