package containerd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/api/services/containers/v1"
	sandboxes "github.com/containerd/containerd/api/services/sandbox/v1"
	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"k8s.io/apimachinery/pkg/util/wait"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// A containerd that starts takes a container with no process for leaked. It reports exit code 255, and drops the last lines
// of its log. So no container may end, and none may be half started, between the old daemon and the new.

const (
	pauseUnit = "nodekiln-pause-kubelet.service"
	// pauseLimit keeps the kubelet's heartbeat well within the 40 seconds after which its Node would turn Unknown.
	pauseLimit = 20 * time.Second
	// startPatience bounds the wait for containers that are being started.
	startPatience = 5 * time.Second
	// exitPatience is the time for containerd to record an exit. On cgroup v1 it can do that only after a thaw.
	exitPatience = 500 * time.Millisecond
	// The pods get maxHolds chances to stand still, which leaves the restart most of its time. In between, the kubelet goes on.
	maxHolds     = 4
	holdInterval = 5 * time.Second
)

var errRestless = errors.New("containers kept starting or ending")

// Restart restarts a containerd whose inputs have not changed.
func Restart(ctx context.Context, services systemd.Services) error {
	services.Around = holdPods
	return services.Restart(ctx, Unit)
}

// holdPods keeps the kubelet and the pods still while restart runs. If that cannot be done, the restart goes ahead without.
func holdPods(ctx context.Context, restart func() error) error {
	daemon, err := Connect()
	if err != nil {
		return err
	}
	defer daemon.Close()
	if uids, err := daemon.freezablePods(ctx); err != nil || len(uids) == 0 {
		return restart()
	}
	defer letGo(ctx)
	for try := 1; ; try++ {
		err := daemon.standStill(ctx)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			return restart()
		case try == maxHolds || !errors.Is(err, errRestless): // a container that is stuck must not stop a patch
			slog.Warn("a pod that starts or ends while containerd restarts may fail: " + err.Error())
			return restart()
		}
		slog.Info("putting off the restart of containerd: " + err.Error())
		letGo(ctx)
		if err := retry.Sleep(ctx, holdInterval); err != nil {
			return err
		}
	}
}

func letGo(ctx context.Context) {
	for _, unit := range []string{freezeUnit, pauseUnit} {
		_ = systemd.End(context.WithoutCancel(ctx), unit) // it also ends by itself
	}
}

// standStill returns nil if nothing moves, and will not for most of freezeLimit. After errRestless the pods are frozen too.
func (d *Daemon) standStill(ctx context.Context) error {
	lastFreeze := time.Now().Add(pauseLimit - freezeLimit) // or the kubelet would wake before the pods
	if err := pauseKubelet(ctx); err != nil {
		return err
	}
	starting := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, startPatience, true, d.noneStarting) != nil
	uids, err := d.freezablePods(ctx)
	if err != nil {
		return err
	}
	f := findFreezer("/sys/fs/cgroup")
	files := f.files(uids)
	if len(files) == 0 {
		return errors.New("the pods have no cgroups of their own")
	}
	recorded := func(ctx context.Context) (bool, error) { return d.exitsRecorded(ctx, uids) }
	for {
		frozen := time.Now()
		if err := f.freeze(ctx, files); err != nil {
			return err
		}
		// The first wait also lets containerd copy what the pods have printed.
		err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, exitPatience, false, recorded)
		if starting || frozen.After(lastFreeze) {
			return errRestless
		}
		if err == nil && time.Since(frozen) < freezeLimit/4 {
			return nil
		}
		if err := systemd.End(ctx, freezeUnit); err != nil {
			return err
		}
		_ = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, 4*exitPatience, false, recorded) // the next freeze looks again
	}
}

// pauseKubelet keeps it from starting a container, and from taking a frozen pod for dead.
func pauseKubelet(ctx context.Context) error {
	kubelet, err := systemd.Inspect(ctx, "kubelet.service")
	if err != nil || kubelet.PID == 0 {
		return err
	}
	signal := func(name string) []string {
		return []string{"sh", "-c", fmt.Sprint("kill -s ", name, " ", kubelet.PID)}
	}
	return systemd.Hold{
		Unit: pauseUnit, Description: "the kubelet paused while containerd restarts", Do: signal("STOP"), Undo: signal("CONT"), Limit: pauseLimit,
	}.Begin(ctx)
}

// freezablePods returns the UIDs of the running pods that come from the API server. A static pod may be that server, or etcd.
func (d *Daemon) freezablePods(ctx context.Context) (map[string]bool, error) {
	all, err := d.Sandboxes(ctx)
	uids := map[string]bool{}
	for _, sandbox := range all {
		if sandbox.GetState() == cri.PodSandboxState_SANDBOX_READY && !Static(sandbox) {
			uids[sandbox.GetMetadata().GetUid()] = true
		}
	}
	return uids, err
}

func (d *Daemon) noneStarting(ctx context.Context) (bool, error) {
	created, err := d.Containers(ctx, "", cri.ContainerState_CONTAINER_CREATED)
	return !slices.ContainsFunc(created, func(c *cri.Container) bool { return time.Since(time.Unix(0, c.GetCreatedAt())) < time.Minute }), err
}

// exitsRecorded reports whether each container of these pods that CRI calls running still has its process.
func (d *Daemon) exitsRecorded(ctx context.Context, uids map[string]bool) (bool, error) {
	// With no deadline of the poll's, since a node with hundreds of containers takes longer than that to list them.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	all, errTasks := d.tasks(ctx)
	running, errCRI := d.Containers(ctx, "", cri.ContainerState_CONTAINER_RUNNING)
	if err := errors.Join(errTasks, errCRI); err != nil {
		return false, err
	}
	alive := map[string]bool{}
	for _, t := range all {
		// A process that is exiting has no executable any more. A runtime with a kernel of its own may name no process.
		_, err := os.Readlink(fmt.Sprint("/proc/", t.GetPid(), "/exe"))
		alive[t.GetID()] = t.GetStatus() != task.Status_STOPPED && (err == nil || t.GetPid() == 0)
	}
	return !slices.ContainsFunc(running, func(c *cri.Container) bool { return uids[c.GetLabels()["io.kubernetes.pod.uid"]] && !alive[c.GetId()] }), nil
}

func (d *Daemon) tasks(ctx context.Context) ([]*task.Process, error) {
	list, err := tasks.NewTasksClient(d.ClientConn).List(namespaces.WithNamespace(ctx, "k8s.io"), &tasks.ListTasksRequest{})
	if err != nil {
		return nil, fmt.Errorf("listing containerd's tasks: %w", err)
	}
	return list.GetTasks(), nil
}

// CheckRestart returns an error if a restart would drop a running pod. A containerd that does not answer has none to lose by it.
func CheckRestart(ctx context.Context) error {
	daemon, err := Connect()
	if err != nil {
		return err
	}
	defer daemon.Close()
	if daemon.Healthy(ctx) != nil {
		return ctx.Err()
	}
	pods, err := daemon.unseen(ctx)
	if pods != nil {
		return fmt.Errorf("containerd finds no process in its cgroups, and so would drop pod %s at its restart; delete that pod first", strings.Join(pods, ", "))
	}
	return err
}

// unseen names the pods that have a running container in whose cgroup runc finds no process, as happens on cgroup v1.
func (d *Daemon) unseen(ctx context.Context) (pods []string, err error) {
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
		if err := retry.Sleep(ctx, exitPatience); err != nil {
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
