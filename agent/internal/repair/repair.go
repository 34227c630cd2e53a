// Package repair puts right what has drifted on a node that has joined, and restarts what hangs.
package repair

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/node/applied"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/node/spare"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// goneFor gives whoever deleted a Node the time to end its machine.
const goneFor = time.Minute

// Repairer serves one goroutine, but for SeeNode.
type Repairer struct {
	machine *machine.Machine
	// handedOver is the id of the latest set that the boot steps were started for.
	handedOver string
	// sandboxes is how many the node had when it was last found not to be drained.
	sandboxes int

	containerd, kubelet healthHistory
	rejoin, register    backoff
	askDNS, askDrain    backoff
	goneSince           atomic.Pointer[time.Time]
	// left is nil until the Node has said whether a controller looks after it.
	left atomic.Pointer[bool]
}

// New keeps a list of changes of its own.
func New(m *machine.Machine) *Repairer {
	r := &Repairer{machine: m.Copy()}
	r.machine.Repairing = true
	return r
}

// SeeNode takes the news of the node's own Node.
func (r *Repairer) SeeNode(exists bool, annotations map[string]string) {
	if managed, said := annotations[cluster.ManagedKey]; said {
		r.left.Store(new(managed == "false"))
	}
	if exists {
		r.goneSince.Store(nil)
	} else {
		r.goneSince.CompareAndSwap(nil, new(r.machine.Clock.Now()))
	}
}

// Round returns what it has done. On a node that is as it should be, it writes nothing.
func (r *Repairer) Round(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	err := r.round(ctx)
	r.machine.ForgetEdits()
	if errors.Is(err, machine.ErrBusy) || errors.Is(err, apply.ErrUpdating) {
		err = nil
	}
	return r.machine.Flush(), err
}

func (r *Repairer) round(ctx context.Context) error {
	// What can take long comes before the lock, which a rollout may be waiting for.
	set, config, err := applied.Load(r.machine, store.Current)
	if err != nil {
		return err
	}
	errSpare := spare.Keep(r.machine, set)
	criWorks, hung := r.check(ctx, config.Merged())

	unlock, err := r.machine.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	j, err := journal.Open(r.machine)
	if err != nil {
		return err
	}
	services := service.Runner{Machine: r.machine, Journal: j, SkipIfChanging: true}
	if j.Member == nil || join.Name(r.machine) == "" {
		return r.joinAgain(ctx, services)
	}
	plan, err := apply.Stored(services, store.Current)
	if err != nil || !plan.Setup.HasRun(r.machine, j) {
		return err
	}
	errFacts := r.learn(ctx, plan)
	if started, err := r.handOver(ctx, plan); started {
		return err
	} else if err != nil {
		errFacts = errors.Join(errFacts, err)
	}
	warnings, err := plan.Restore(ctx)
	if errors.Is(err, apply.ErrUpdating) {
		return err
	}
	errs := []error{errSpare, errFacts, err}
	for _, warning := range warnings {
		errs = append(errs, errors.New(warning))
	}
	if hung != "" {
		errs = append(errs, r.restart(ctx, services, hung, "it had stopped answering"))
	} else if criWorks {
		errs = append(errs, containerd.Preload(ctx, r.machine, plan.Setup.Containerd(), plan.Config))
	}
	return errors.Join(append(errs, r.registerAgain(ctx, services, plan.Config))...)
}

// check names a unit that hangs. The kubelet is not judged while containerd fails it.
func (r *Repairer) check(ctx context.Context, config *api.NodeConfig) (criWorks bool, hung string) {
	hangs := func(p *healthHistory, unit string, healthy bool) bool {
		process, err := r.machine.Systemd.Inspect(ctx, unit)
		return err == nil && ctx.Err() == nil && p.shouldRestart(r.machine.Clock.Now(), process.PID, healthy)
	}
	if daemon, err := containerd.Connect(r.machine); err == nil {
		defer daemon.Close()
		criWorks = daemon.Healthy(ctx) == nil
	}
	switch {
	case hangs(&r.containerd, containerd.Unit, criWorks):
		return false, containerd.Unit
	case criWorks && hangs(&r.kubelet, kubelet.Unit, kubelet.Healthy(ctx, r.machine, config.Kubelet) == nil):
		return true, kubelet.Unit
	}
	return criWorks, ""
}

func (r *Repairer) restart(ctx context.Context, services service.Runner, unit, why string) error {
	services.Machine = r.machine.Quiet()
	return r.machine.Do("restarted "+unit+": "+why, func() error { return services.Restart(ctx, unit) })
}

// joinAgain has the boot steps run on a node whose certificate has expired, or whose journal is lost. A terminal error stands.
func (r *Repairer) joinAgain(ctx context.Context, services service.Runner) error {
	for name, step := range services.Journal.Steps {
		if step.State == journal.Failed && name != journal.ConfigStep {
			return nil
		}
	}
	if !r.rejoin.allow(r.machine.Clock.Now()) {
		return nil
	}
	return services.Start(ctx, systemd.UpUnit)
}

// registerAgain restarts the kubelet of a deleted Node, which registers only when it starts.
func (r *Repairer) registerAgain(ctx context.Context, services service.Runner, config *api.NodeConfig) error {
	if since := r.goneSince.Load(); since == nil || r.machine.Clock.Since(*since) < goneFor || !r.register.allow(r.machine.Clock.Now()) {
		return nil
	}
	client, err := r.machine.AsNode(config.Cluster.Server)
	if err != nil {
		return err
	}
	member := services.Journal.Member
	if _, err := kube.Get[corev1.Node](ctx, client, kube.Nodes+"/"+member.Name); !apierrors.IsNotFound(err) {
		return err
	}
	if member.Managed() {
		if _, err := kube.Get[api.KilnNode](ctx, client, kube.KilnNodes+"/"+member.Name); apierrors.IsNotFound(err) {
			return fmt.Errorf("the Node and KilnNode %s were deleted, so this machine stays out; "+
				"end it, or run `nodekiln-agent reset` and join again", member.Name)
		} else if err != nil {
			return err
		}
	}
	return r.restart(ctx, services, kubelet.Unit, "its Node had been deleted")
}
