package containerd

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/util/wait"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Endpoint is containerd's socket.
const Endpoint = "unix:///run/containerd/containerd.sock"

const criTimeout = time.Minute

// Daemon is a connection to containerd.
type Daemon struct {
	*grpc.ClientConn

	CRI cri.RuntimeServiceClient
}

// Connect dials at the first call, so it succeeds while containerd is down.
func Connect() (*Daemon, error) { return connect(Endpoint) }

func connect(endpoint string) (*Daemon, error) {
	conn, err := grpc.NewClient(endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, fmt.Errorf("connecting to containerd: %w", err)
	}
	return &Daemon{conn, cri.NewRuntimeServiceClient(conn)}, nil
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
	return poll(ctx, func(ctx context.Context) error {
		_, err := d.Version(ctx)
		return err
	})
}

// poll returns the last error of try, if it has not succeeded in time.
func poll(ctx context.Context, try func(context.Context) error) error {
	var last error
	_ = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, criTimeout, true, func(context.Context) (bool, error) {
		last = try(ctx)
		return last == nil, nil
	})
	return last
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
func NoNetwork(ctx context.Context) string {
	d, err := Connect()
	if err != nil {
		return ""
	}
	defer d.Close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	answer, _ := d.CRI.Status(ctx, &cri.StatusRequest{})
	for _, c := range answer.GetStatus().GetConditions() {
		if c.GetType() == cri.NetworkReady && !c.GetStatus() {
			return "the Node stays NotReady until a CNI has put its config in /etc/cni/net.d; install one in the cluster (" + c.GetMessage() + ")"
		}
	}
	return ""
}
