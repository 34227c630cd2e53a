package update

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/agent/internal/apply/trial"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// rig is a booted node with one pod, and the updater of a daemon that has just started.
type rig struct {
	*fakenode.Node

	t       *testing.T
	pod     *fakenode.Pod
	updater *Updater
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{Node: booted.New(t), t: t}
	r.pod = r.AddPod("app")
	r.restartDaemon()
	return r
}

func (r *rig) newUpdater(m *machine.Machine) *Updater {
	u, err := New(m)
	r.Must(err)
	return u
}

func (r *rig) restartDaemon() { r.updater = r.newUpdater(r.Machine()) }

func (r *rig) order(action api.Action, releases ...fakenode.Release) *api.Order {
	return &api.Order{ID: "1", Action: action, Components: r.Pins(releases...), RetryFor: metav1.Duration{Duration: time.Hour}}
}

// carryOut gives the updater one turn at an order.
func (r *rig) carryOut(o *api.Order) error {
	r.updater.SetOrder(o)
	return r.updater.step(r.t.Context())
}

func (r *rig) expect(phase api.OrderPhase, message, containerd string) {
	r.t.Helper()
	state, running := r.updater.State(), r.Running("containerd.service")
	if state.Phase != phase || !strings.Contains(state.Message, message) || !strings.Contains(running, containerd) {
		r.t.Fatalf("want %s, %q and containerd %s; got %+v and %q", phase, message, containerd, state, running)
	}
	if set := r.Current().Components[api.Containerd].Version; set != containerd || r.Running("kubelet.service") == "" {
		r.t.Fatalf("the set has containerd %s, and the kubelet is %q", set, r.Running("kubelet.service"))
	}
}

func patch(faults ...fakenode.Fault) fakenode.Release {
	return fakenode.NewRelease(api.Containerd, "2.3.7", faults...)
}

func TestStagingTouchesNothingThatRuns(t *testing.T) {
	r := newRig(t)
	r.Must(r.carryOut(r.order(api.ActionStage, patch())))
	r.expect(api.OrderStaged, "", "2.3.6")
	if calls := r.TakeCalls(); calls != "isolate nodekiln-rehearsal.service" {
		t.Errorf("it did:\n%s", calls)
	}
}

func TestAPatchRestartsContainerdUnderFrozenPods(t *testing.T) {
	r := newRig(t)
	r.Must(r.carryOut(r.order(api.ActionSwitch, patch())))
	r.expect(api.OrderDone, "", "2.3.7")
	calls := r.TakeCalls()
	fakenode.Contains(t, calls, "hold nodekiln-pause-kubelet", "hold nodekiln-freeze", "restart containerd.service")
	if !r.pod.Runs() || r.Holds("nodekiln-freeze.service") || strings.Contains(calls, "restart kubelet") {
		t.Errorf("the pod is %+v, after:\n%s", r.pod, calls)
	}
}

func TestANewRuncNeedsNoRestart(t *testing.T) {
	r := newRig(t)
	r.Must(r.carryOut(r.order(api.ActionSwitch, fakenode.NewRelease(api.Runc, "1.4.1"))))
	r.expect(api.OrderDone, "", "2.3.6")
	if calls := r.TakeCalls(); calls != "" || !strings.Contains(r.Read(store.Current+"/runc"), "1.4.1") {
		t.Errorf("it did:\n%s", calls)
	}
}

func TestAKillAtAnyStepEndsOnTheSetThatWorks(t *testing.T) {
	for phase, c := range map[api.OrderPhase]struct {
		release fakenode.Release
		ends    string
	}{api.OrderDone: {patch(), "2.3.7"}, api.OrderRolledBack: {patch(fakenode.StartsNoContainer), "2.3.6"}} {
		for calls, killed := 0, true; killed; calls++ {
			t.Run(fmt.Sprint(phase, " after ", calls, " calls"), func(t *testing.T) {
				r := newRig(t)
				o := r.order(api.ActionSwitch, c.release)
				killed = r.RunKilled(calls, func(m *machine.Machine) {
					u := r.newUpdater(m)
					u.SetOrder(o)
					_ = u.step(context.Background())
				})
				r.restartDaemon()
				r.Must(r.carryOut(o))
				r.expect(phase, "", c.ends)
				if !r.pod.Runs() {
					t.Errorf("the pod came to harm:\n%s", r.TakeCalls())
				}
			})
		}
	}
}

// killInSwitch leaves the journal in the middle of a switch.
func (r *rig) killInSwitch(o *api.Order) {
	for calls := 0; !r.updater.State().Phase.InSwitch(); calls++ {
		r.RunKilled(calls, func(m *machine.Machine) {
			u := r.newUpdater(m)
			u.SetOrder(o)
			_ = u.step(context.Background())
		})
		r.restartDaemon()
	}
}

func TestASwitchThatHasBegunEndsWithNoAPIServer(t *testing.T) {
	r := newRig(t)
	r.killInSwitch(r.order(api.ActionSwitch, patch()))
	r.Cluster.IsDown = true
	r.Must(r.updater.step(t.Context()))
	r.expect(api.OrderDone, "", "2.3.7")
}

func TestASetThatTakesTheMachineDownTwiceIsGivenUp(t *testing.T) {
	r := newRig(t)
	r.killInSwitch(r.order(api.ActionSwitch, patch()))
	r.Reboot()
	r.RunKilled(0, func(m *machine.Machine) { _ = r.newUpdater(m).step(context.Background()) })
	r.Reboot()
	r.restartDaemon()
	r.Must(r.updater.step(t.Context()))
	r.expect(api.OrderRolledBack, "went down twice", "2.3.6")
}

func TestEachFaultOfAReleaseIsFoundAndUndone(t *testing.T) {
	for _, c := range []struct {
		release fakenode.Release
		phase   api.OrderPhase
		message string
	}{
		{patch(fakenode.Exits), api.OrderFailed, "fails a rehearsal"},
		{patch(fakenode.StartsNoContainer), api.OrderRolledBack, "starting a container"},
		{patch(fakenode.RunsNoExec), api.OrderRolledBack, "exec in a container"},
		{patch(fakenode.HasNoNetwork), api.OrderRolledBack, "a pod on the pod network did not start"},
		{fakenode.NewRelease(api.Kubelet, "1.34.4", fakenode.Exits), api.OrderRolledBack, "starting kubelet.service"},
	} {
		r := newRig(t)
		o := r.order(api.ActionSwitch, c.release)
		o.Canary = true
		r.Must(r.carryOut(o))
		r.expect(c.phase, c.message, "2.3.6")
		r.TakeCalls()
		if err := r.carryOut(o); err != nil || r.TakeCalls() != "" || !r.pod.Runs() {
			t.Errorf("after %q, the order was tried again, or the pod came to harm: %v", c.message, err)
		}
	}
}

func TestAFullCanaryIsNoFailure(t *testing.T) {
	r := newRig(t)
	r.Cluster.PodCount = 109
	o := r.order(api.ActionSwitch, patch())
	o.Canary = true
	r.Must(r.carryOut(o))
	r.expect(api.OrderDone, "", "2.3.7")
}

func TestANodeWhoseRollbackFailedSaysSoUntilItWorksAgain(t *testing.T) {
	r := newRig(t)
	runc := r.Current().Dir(api.Runc) + "/runc"
	good := r.Read(runc)
	r.WriteProgram(runc, good+string(fakenode.StartsNoContainer))
	o := r.order(api.ActionSwitch, patch())
	fakenode.Contains(t, fmt.Sprint(r.carryOut(o)), "still broken")
	r.expect(api.OrderRollbackFailed, "starting a container", "2.3.6")

	r.WriteProgram(runc, good)
	if err := r.carryOut(o); err != nil || r.updater.State().Broken != "" {
		t.Errorf("it is %+v: %v", r.updater.State(), err)
	}
}

func TestAMinorReleaseEmptiesADrainedNodeAndNeverGoesBackUnderPods(t *testing.T) {
	r := newRig(t)
	o := r.order(api.ActionSwitch, fakenode.NewRelease(api.Containerd, "2.2.9"))
	r.Must(r.carryOut(o))
	r.expect(api.OrderFailed, "goes back a minor release", "2.3.6")

	o = o.DeepCopy()
	o.ID, o.Drained = "2", true
	r.Must(r.carryOut(o))
	r.expect(api.OrderDone, "", "2.2.9")
	fakenode.Contains(t, r.TakeCalls(), "stop kubelet.service", "remove pod app", "restart containerd.service", "restart kubelet.service")
}

func TestGoingBackFromAMinorReleaseSparesPodsOnTheOldShim(t *testing.T) {
	r := newRig(t)
	r.Must(r.carryOut(r.order(api.ActionSwitch, fakenode.NewRelease(api.Containerd, "2.4.0", fakenode.StartsNoContainer))))
	r.expect(api.OrderRolledBack, "starting a container", "2.3.6")
	if !r.pod.Runs() {
		t.Errorf("it did:\n%s", r.TakeCalls())
	}
}

func TestAFileThatIsMissingIsRetriedForAsLongAsTheOrderSays(t *testing.T) {
	r := newRig(t)
	o := r.order(api.ActionSwitch, patch())
	r.Must(os.Remove(r.Path("/srv/" + patch().SHA256)))
	fakenode.Contains(t, fmt.Sprint(r.carryOut(o)), "no such file")
	r.expect(api.OrderRetrying, "no such file", "2.3.6")
	r.Clock.Advance(time.Hour + time.Second)
	r.Must(r.carryOut(o))
	r.expect(api.OrderFailed, "gave up after 1h", "2.3.6")
}

func TestAnOrderThatCannotBeTrustedIsRefused(t *testing.T) {
	for want, spoil := range map[string]func(*rig, *api.Component){
		"not the pinned":    func(r *rig, _ *api.Component) { r.Write("/srv/"+patch().SHA256, "other") },
		"pins it as 2.3.8":  func(_ *rig, pin *api.Component) { pin.Version = "2.3.8" },
		"no sha256 for":     func(_ *rig, pin *api.Component) { pin.SHA256 = api.Digests{api.ARM64: patch().SHA256} },
		"containerd.sha256": func(_ *rig, pin *api.Component) { pin.SHA256[api.AMD64] = "../../etc" },
		"has no signature": func(r *rig, _ *api.Component) {
			image := fakenode.Image()
			image.TrustedKeys = []string{"a key"}
			r.WriteImage(image)
		},
	} {
		r := newRig(t)
		o := r.order(api.ActionSwitch, patch())
		pin := o.Components[api.Containerd]
		spoil(r, &pin)
		o.Components[api.Containerd] = pin
		r.Must(r.carryOut(o))
		r.expect(api.OrderFailed, want, "2.3.6")
	}
}

func TestWithNoOrderTheStagedSetIsPruned(t *testing.T) {
	r := newRig(t)
	r.Must(r.carryOut(r.order(api.ActionStage, patch())), r.carryOut(nil))
	if r.Store().Has(api.Containerd, patch().SHA256) || r.updater.State().Order != "" {
		t.Errorf("the release is still there, and the state is %+v", r.updater.State())
	}
}

func TestARebootEndsThePodsAndIsDoneOnceTheNodeWorksAgain(t *testing.T) {
	r := newRig(t)
	o := &api.Order{ID: "reboot-1", Action: api.ActionReboot}
	r.ForbidsShutdown = true
	fakenode.Contains(t, fmt.Sprint(r.carryOut(o)), "forbids a shutdown")
	r.expect(api.OrderRebooting, "forbids a shutdown", "2.3.6")

	r.ForbidsShutdown = false
	fakenode.Contains(t, fmt.Sprint(r.carryOut(o)), "has not gone down")
	fakenode.Contains(t, r.TakeCalls(), "stop kubelet.service", "stop container app/main", "reboot")

	r.Reboot()
	r.restartDaemon()
	r.Must(r.carryOut(o), r.carryOut(o))
	r.expect(api.OrderDone, "", "2.3.6")
	if calls := r.TakeCalls(); strings.Contains(calls, "reboot") {
		t.Errorf("it rebooted again:\n%s", calls)
	}
}

func TestANewAgentBecomesCurrentOnlyAfterItsTrial(t *testing.T) {
	next := fakenode.NewRelease(api.Agent, "9.0.0")
	for reports, want := range map[bool]api.OrderPhase{true: api.OrderDone, false: api.OrderRolledBack} {
		r := newRig(t)
		if err := r.carryOut(r.order(api.ActionSwitch, next)); !errors.Is(err, trial.ErrUnderWay) {
			t.Fatalf("got %v", err)
		}
		r.expect(api.OrderTrying, "", "2.3.6")
		if reports {
			r.Cluster.Record.Status.Running[api.Agent] = api.Release{SHA256: next.SHA256}
		}
		r.Must(trial.Watch(t.Context(), r.Machine()))
		r.Crash("nodekiln-trial.service")

		r.restartDaemon()
		ctx, stop := context.WithCancel(t.Context())
		var daemon sync.WaitGroup
		daemon.Go(func() { _ = r.updater.step(ctx) })
		r.Await("the end of the order", func() bool {
			return r.updater.State().Phase == want || slices.Contains(r.Calls, "queue restart nodekiln-agent.service")
		})
		stop()
		daemon.Wait()
		// The agent that is current ends the switch.
		r.RunAgentOf(r.Current())
		r.restartDaemon()
		r.Must(r.updater.step(t.Context()))
		r.expect(want, "", "2.3.6")
		if isCurrent := r.Current().Components[api.Agent].SHA256 == next.SHA256; isCurrent != reports {
			t.Errorf("with an agent that reports: %t, it is current: %t", reports, isCurrent)
		}
	}
}
