package containerd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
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

var errPodsChanging = errors.New("containers kept starting or ending")

// Restart restarts a containerd whose inputs have not changed.
func Restart(ctx context.Context, services service.Runner) error {
	return freezingPods(services).Restart(ctx, Unit)
}

func freezingPods(services service.Runner) service.Runner {
	m := services.Machine
	services.WrapRestart = func(ctx context.Context, restart func() error) error { return withPodsFrozen(ctx, m, restart) }
	return services
}

// withPodsFrozen keeps the kubelet and the pods still while restart runs. If that cannot be done, the restart goes ahead without.
func withPodsFrozen(ctx context.Context, m *machine.Machine, restart func() error) error {
	daemon, err := Connect(m)
	if err != nil {
		return err
	}
	defer daemon.Close()
	if uids, err := daemon.freezablePods(ctx); err != nil || len(uids) == 0 {
		return restart()
	}
	defer resumePods(ctx, m)
	for try := 1; ; try++ {
		err := daemon.freezePods(ctx)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			return restart()
		case try == maxHolds || !errors.Is(err, errPodsChanging): // a container that is stuck must not stop a patch
			slog.Warn("a pod that starts or ends while containerd restarts may fail: " + err.Error())
			return restart()
		}
		slog.Info("putting off the restart of containerd: " + err.Error())
		resumePods(ctx, m)
		if err := retry.Sleep(ctx, m.Clock, holdInterval); err != nil {
			return err
		}
	}
}

func resumePods(ctx context.Context, m *machine.Machine) {
	for _, unit := range []string{freezeUnit, pauseUnit} {
		_ = m.Systemd.End(context.WithoutCancel(ctx), unit) // it also ends by itself
	}
}

// freezePods returns nil if nothing moves, and will not for most of freezeLimit. After errPodsChanging the pods are frozen too.
func (d *Daemon) freezePods(ctx context.Context) error {
	m := d.machine
	lastFreeze := m.Clock.Now().Add(pauseLimit - freezeLimit) // or the kubelet would wake before the pods
	if err := pauseKubelet(ctx, m); err != nil {
		return err
	}
	starting := d.awaitStarts(ctx) != nil
	uids, err := d.freezablePods(ctx)
	if err != nil {
		return err
	}
	f := findFreezer(m.Path("/sys/fs/cgroup"))
	files := f.files(uids)
	if len(files) == 0 {
		return errors.New("the pods have no cgroups of their own")
	}
	for {
		frozen := m.Clock.Now()
		if err := f.freeze(ctx, m, files); err != nil {
			return err
		}
		err := d.awaitExits(ctx, uids, exitPatience)
		if starting || frozen.After(lastFreeze) {
			return errPodsChanging
		}
		if err == nil && m.Clock.Since(frozen) < freezeLimit/4 {
			return nil
		}
		if err := m.Systemd.End(ctx, freezeUnit); err != nil {
			return err
		}
		_ = d.awaitExits(ctx, uids, 4*exitPatience) // the next freeze looks again
	}
}

func (d *Daemon) awaitStarts(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	return retry.Poll(ctx, d.machine.Clock, retry.Every(50*time.Millisecond), startPatience,
		func() (bool, error) { return d.noneStarting(ctx) })
}

// awaitExits waits once before it looks, which lets containerd copy what the pods have printed.
func (d *Daemon) awaitExits(ctx context.Context, uids map[string]bool, timeout time.Duration) error {
	const interval = 100 * time.Millisecond
	if err := retry.Sleep(ctx, d.machine.Clock, interval); err != nil {
		return err
	}
	return retry.Poll(ctx, d.machine.Clock, retry.Every(interval), timeout-interval,
		func() (bool, error) { return d.exitsRecorded(ctx, uids) })
}

// pauseKubelet keeps it from starting a container, and from taking a frozen pod for dead.
func pauseKubelet(ctx context.Context, m *machine.Machine) error {
	kubelet, err := m.Systemd.Inspect(ctx, "kubelet.service")
	if err != nil || kubelet.PID == 0 {
		return err
	}
	signal := func(name string) []string {
		return []string{"sh", "-c", fmt.Sprint("kill -s ", name, " ", kubelet.PID)}
	}
	return m.Systemd.Hold(ctx, systemd.Hold{
		Unit: pauseUnit, Description: "the kubelet paused while containerd restarts", Do: signal("STOP"), Undo: signal("CONT"),
		Limit: pauseLimit,
	})
}

// freezablePods returns the UIDs of the running pods that come from the API server. A static pod may be that server, or etcd.
func (d *Daemon) freezablePods(ctx context.Context) (map[string]bool, error) {
	all, err := d.Sandboxes(ctx)
	uids := map[string]bool{}
	for _, sandbox := range all {
		if sandbox.GetState() == cri.PodSandboxState_SANDBOX_READY && !IsStatic(sandbox) {
			uids[sandbox.GetMetadata().GetUid()] = true
		}
	}
	return uids, err
}

func (d *Daemon) noneStarting(ctx context.Context) (bool, error) {
	created, err := d.Containers(ctx, "", cri.ContainerState_CONTAINER_CREATED)
	return !slices.ContainsFunc(created, func(c *cri.Container) bool {
		return d.machine.Clock.Since(time.Unix(0, c.GetCreatedAt())) < time.Minute
	}), err
}

// exitsRecorded reports whether each container of these pods that CRI calls running still has its process.
func (d *Daemon) exitsRecorded(ctx context.Context, uids map[string]bool) (bool, error) {
	// A node with hundreds of containers takes seconds to list them.
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	all, errTasks := d.tasks(ctx)
	running, errCRI := d.Containers(ctx, "", cri.ContainerState_CONTAINER_RUNNING)
	if err := errors.Join(errTasks, errCRI); err != nil {
		return false, err
	}
	alive := map[string]bool{}
	for _, t := range all {
		// A process that is exiting has no executable any more. A runtime with a kernel of its own may name no process.
		_, err := os.Readlink(d.machine.Path(fmt.Sprint("/proc/", t.GetPid(), "/exe")))
		alive[t.GetID()] = t.GetStatus() != task.Status_STOPPED && (err == nil || t.GetPid() == 0)
	}
	return !slices.ContainsFunc(running, func(c *cri.Container) bool {
		return uids[c.GetLabels()["io.kubernetes.pod.uid"]] && !alive[c.GetId()]
	}), nil
}

func (d *Daemon) tasks(ctx context.Context) ([]*task.Process, error) {
	list, err := tasks.NewTasksClient(d.ClientConn).List(namespaces.WithNamespace(ctx, "k8s.io"), &tasks.ListTasksRequest{})
	if err != nil {
		return nil, fmt.Errorf("listing containerd's tasks: %w", err)
	}
	return list.GetTasks(), nil
}
