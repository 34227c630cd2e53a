package containerd

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/api/services/containers/v1"
	sandboxes "github.com/containerd/containerd/api/services/sandbox/v1"
	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/pkg/namespaces"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// CheckRestart returns an error if a restart would drop a running pod. A containerd that does not answer has none to lose by it.
func CheckRestart(ctx context.Context, m *machine.Machine) error {
	daemon, err := Connect(m)
	if err != nil {
		return err
	}
	defer daemon.Close()
	if daemon.Healthy(ctx) != nil {
		return ctx.Err()
	}
	pods, err := daemon.podsWithoutProcess(ctx)
	if pods != nil {
		return fmt.Errorf("containerd finds no process in its cgroups, and so would drop pod %s at its restart; delete that pod first",
			strings.Join(pods, ", "))
	}
	return err
}

// podsWithoutProcess names the pods that have a running container in whose cgroup runc finds no process, as happens on cgroup v1.
func (d *Daemon) podsWithoutProcess(ctx context.Context) (pods []string, err error) {
	ctx, cancel := context.WithTimeout(namespaces.WithNamespace(ctx, "k8s.io"), 2*time.Minute)
	defer cancel()
	all, err := d.tasks(ctx)
	if err != nil {
		return nil, err
	}
	service := tasks.NewTasksClient(d.ClientConn)
	for _, t := range all {
		// An error is a container that has just ended.
		found, err := service.ListPids(ctx, &tasks.ListPidsRequest{ContainerID: t.GetID()})
		if err != nil || len(found.GetProcesses()) > 0 || t.GetStatus() != task.Status_RUNNING {
			continue
		}
		// containerd 2 keeps a record of each sandbox, and spares those.
		if _, err := sandboxes.NewStoreClient(d.ClientConn).Get(ctx, &sandboxes.StoreGetRequest{SandboxID: t.GetID()}); err == nil {
			continue
		}
		if err := retry.Sleep(ctx, d.machine.Clock, exitPatience); err != nil {
			return nil, err
		}
		if now, _ := service.Get(ctx, &tasks.GetRequest{ContainerID: t.GetID()}); now.GetProcess().GetStatus() == task.Status_RUNNING {
			record, _ := containers.NewContainersClient(d.ClientConn).Get(ctx, &containers.GetContainerRequest{ID: t.GetID()})
			labels := record.GetContainer().GetLabels()
			pods = append(pods, labels["io.kubernetes.pod.namespace"]+"/"+labels["io.kubernetes.pod.name"])
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(pods))), nil
}
