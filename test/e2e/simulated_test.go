//go:build lab

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// TestRolloutWithSimulatedAgents gives each case a pool of its own, on one real API server with the real controller.
func TestRolloutWithSimulatedAgents(t *testing.T) {
	s := lab.NewSimulation(t)
	for name, run := range map[string]func(*testing.T, simulated){
		"down":      nodesThatAreDownFillTheBudget,
		"dying":     rebootHasACanaryAndASoak,
		"plane":     controlPlaneGoesOneAtATime,
		"requests":  finishedRequestsSpareAdoptedNodes,
		"vanishing": vanishedNodesHalt,
		"newer":     oldPinDowngradesNothing,
		"undo":      undoShowsItsPlan,
		"race":      oneOfTwoStartsIsRefused,
		"manual":    manualPromotionWaits,
		"undrained": rebootWithNoDrainIsConfirmed,

		"claims": claimsCountEveryNode,
		"empty":  emptyPoolSaysSo,
		"deaf":   deadAgentStalls,
		"wait":   waitOutlastsASwitch,

		"harm":     unreadyPodHoldsItsSlot,
		"crashing": crashingCanaryFails,
		"operator": operatorsWorkloadMustReturn,
		"data":     localDataBlocksADrain,
		"storage":  heldPodDoesNotStopTheOthers,
		"slow":     slowPodIsWaitedFor,
		"recycle":  recycleReplacesNodeServicesLast,
		"cordon":   administratorKeepsTheCordon,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, simulated{s, name})
		})
	}
}

// simulated is one pool. Its nodes are called POOL-1 and so on.
type simulated struct {
	*lab.Simulation

	pool string
}

// aWhile is long enough for the controller to act several times, and so shows that it does not.
const aWhile = 6 * time.Second

func (s simulated) node(i int) string { return fmt.Sprint(s.pool, "-", i) }

func (s simulated) manifest(spec string) string {
	return fmt.Sprintf("{apiVersion: nodekiln.dev/v1, kind: KilnPool, metadata: {name: %s, labels: {case: %[1]s}}, spec: {%s}}", s.pool,
		spec)
}

// create takes the fields of spec.rollout. The soak is a second, unless they name another.
func (s simulated) create(t *testing.T, nodes int, rules string, edits ...func(*api.KilnNode, *corev1.Node)) {
	t.Helper()
	if !strings.Contains(rules, "soak") {
		rules = "soak: 1s, " + rules
	}
	s.ApplyYAML(t, s.manifest("rollout: {"+rules+"}")).Out(t)
	for i := 1; i <= nodes; i++ {
		s.Add(t, s.pool, s.node(i), edits...)
	}
	lab.Await(t, s.Cluster, s.pool, "to count its nodes", func(pool *api.KilnPool) bool {
		return int(pool.Status.Nodes) == nodes && pool.Status.Rollout != nil
	})
}

func (s simulated) setRules(t *testing.T, rules string) {
	t.Helper()
	s.Kubectl("patch", "kilnpool", s.pool, "--type", "merge", "-p", `{"spec": {"rollout": `+rules+`}}`).Out(t)
}

func (s simulated) rollout(verb string, flags ...string) lab.Result {
	return s.Nodekiln(append([]string{"rollout", verb, s.pool}, flags...)...)
}

func pinOf(name api.ComponentName, version string) []string {
	return []string{"--" + string(name), version, "--sha256", string(name) + "/amd64=" + lab.Release(version).SHA256}
}

func (s simulated) start(t *testing.T, containerd string, flags ...string) {
	t.Helper()
	s.rollout("start", append(pinOf(api.Containerd, containerd), flags...)...).Out(t)
}

// rests waits, and checks the exit code and the output.
func (s simulated) rests(t *testing.T, code int, wants ...string) {
	t.Helper()
	r := s.rollout("status", "--wait", "--timeout", "2m")
	lab.Contains(t, r.Stdout, wants...)
	if r.Code != code {
		t.Fatalf("want exit code %d, got %+v", code, r)
	}
}

func (s simulated) says(t *testing.T, kind, reason, text string) {
	t.Helper()
	lab.Await(t, s.Cluster, s.pool, fmt.Sprintf("to have %s for %s, with %q", kind, reason, text), func(pool *api.KilnPool) bool {
		c := meta.FindStatusCondition(pool.Status.Conditions, kind)
		return c != nil && c.Reason == reason && strings.Contains(c.Message, text)
	})
}

func (s simulated) awaitSwitching(t *testing.T, node int) {
	t.Helper()
	lab.Await(t, s.Cluster, s.node(node), "to switch", func(n *api.KilnNode) bool {
		return n.Spec.Update != nil && n.Spec.Update.Step == "Switching"
	})
}

// run checks which containerd the nodes have.
func (s simulated) run(t *testing.T, want string) {
	t.Helper()
	got := s.Kubectl("get", "kilnnodes", "-o", `jsonpath={.items[?(@.spec.pool=="`+s.pool+`")].status.running.containerd.version}`).Out(t)
	if got != want {
		t.Fatalf("the nodes run %s, want %s", got, want)
	}
}

func (s simulated) reboots(nodes int) (n int) {
	for i := 1; i <= nodes; i++ {
		s.With(s.node(i), func(m *lab.Machine) { n += m.Reboots })
	}
	return n
}

func (s simulated) stick(node int, stuck bool) {
	s.With(s.node(node), func(m *lab.Machine) { m.Stuck = stuck })
}

// ending reports whether a pod has been evicted.
func (s simulated) ending(pod string) bool {
	r := s.Kubectl("get", "pod", pod, "-o", "jsonpath={.metadata.deletionTimestamp}")
	return r.Stdout != "" || strings.Contains(r.Stderr, "NotFound")
}

func (s simulated) awaitEviction(t *testing.T, pod string) {
	t.Helper()
	lab.Eventually(t, "the eviction of "+pod, func() error {
		if !s.ending(pod) {
			return errors.New(s.rollout("status").Stdout)
		}
		return nil
	})
}
