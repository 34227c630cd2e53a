package fakenode

import (
	"context"
	"net"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
)

// startRuntimes serves containerd's gRPC in this process: once as the node's, and once for a rehearsal.
func (n *Node) startRuntimes() {
	serve := func(unit string) *bufconn.Listener {
		server := grpc.NewServer(
			grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
				n.mutex.Lock()
				defer n.mutex.Unlock()
				if n.units[unit] == nil {
					return nil, status.Error(codes.Unavailable, "connection refused")
				}
				answer, err := handle(ctx, request)
				if message, ok := answer.(proto.Message); ok && err == nil {
					return proto.Clone(message), nil // it is encoded once the node is unlocked
				}
				return nil, err
			}))
		cri.RegisterRuntimeServiceServer(server, runtimeService{Node: n, unit: unit})
		tasks.RegisterTasksServer(server, taskService{node: n})
		n.registerImages(server)
		listener := bufconn.Listen(1 << 16)
		go func() { _ = server.Serve(listener) }() // it ends with Stop
		n.t.Cleanup(server.Stop)
		return listener
	}
	n.containerd, n.rehearsal = serve(containerdUnit), serve(rehearsalUnit)
}

type runtimeDialer struct{ *process }

func (d runtimeDialer) Dial(socket string) (*grpc.ClientConn, error) {
	listener := d.rehearsal
	if socket == d.Path(runtimeconfig.Socket) {
		listener = d.containerd
	}
	count := func(
		ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, o ...grpc.CallOption,
	) error {
		d.enter()()
		return invoke(ctx, method, request, reply, conn, o...)
	}
	return grpc.NewClient("passthrough:containerd", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithUnaryInterceptor(count),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
}

type taskService struct {
	tasks.UnimplementedTasksServer

	node *Node
}

func (s taskService) List(context.Context, *tasks.ListTasksRequest) (*tasks.ListTasksResponse, error) {
	var list tasks.ListTasksResponse
	for _, pod := range s.node.Pods {
		for _, c := range pod.Containers {
			if c.GetState() == cri.ContainerState_CONTAINER_RUNNING {
				list.Tasks = append(list.Tasks, &task.Process{ID: c.GetId(), Pid: pod.pid, Status: task.Status_RUNNING})
			}
		}
	}
	return &list, nil
}

func (s taskService) Get(_ context.Context, r *tasks.GetRequest) (*tasks.GetResponse, error) {
	_, _, err := s.node.find(r.GetContainerID())
	return &tasks.GetResponse{Process: &task.Process{Status: task.Status_RUNNING}}, err
}

func (s taskService) ListPids(_ context.Context, r *tasks.ListPidsRequest) (*tasks.ListPidsResponse, error) {
	pod, _, err := s.node.find(r.GetContainerID())
	if err != nil || pod.HasNoProcess {
		return &tasks.ListPidsResponse{}, err
	}
	return &tasks.ListPidsResponse{Processes: []*task.ProcessInfo{{Pid: pod.pid}}}, nil
}
