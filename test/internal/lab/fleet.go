package lab

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/nodekiln/nodekiln/api"
)

// Fleet is three container nodes in pool web, each with a pod of the DaemonSet echo.
type Fleet struct {
	*Cluster
	*Ledger

	Mirror Mirror
	Nodes  []*Container

	disk  Disk
	token api.Cluster
}

// Workload returns the manifest of a Deployment or DaemonSet whose pods have the label app=NAME.
func Workload(kind, name, more string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {%s selector: {matchLabels: {app: %[2]s}}, template: {
		metadata: {labels: {app: %[2]s}}, spec: {nodeSelector: {%[4]s: web}, containers: [{name: workload, image: %[5]q,
		args: [echo]}]}}}}`,
		kind, name, more, api.PoolLabel, WorkloadImage)
}

// NewFleet needs a controller that runs. Its pool updates one node at a time, after a short soak.
func NewFleet(t T, c *Cluster, containerd Part) *Fleet {
	t.Helper()
	mirror := NewMirror(t)
	return newFleet(t, c, mirror, mirror.Disk(t, containerd))
}

func newFleet(t T, c *Cluster, mirror Mirror, disk Disk) *Fleet {
	t.Helper()
	f := &Fleet{Cluster: c, Mirror: mirror, disk: disk, token: c.PoolToken(t, "web"), Ledger: c.watchSlots(t)}
	f.SetRules(t, `{"soak": "2s", "maxUnavailable": 1}`)
	for _, name := range []string{"web-1", "web-2", "web-3"} {
		f.Nodes = append(f.Nodes, f.Boot(t, name))
	}
	c.ApplyYAML(t, Workload("DaemonSet", "echo", "")).Out(t)
	f.AwaitPods(t, "daemonset/echo")
	f.AwaitCondition(t, api.ConditionPatched, "AllCurrent")
	return f
}

// Boot starts another node from the fleet's disk.
func (f *Fleet) Boot(t T, name string) *Container {
	t.Helper()
	node := NewContainer(t, f.disk, name)
	node.Configure(t, ContainerConfig(f.token, "web"))
	return node
}

// SetRules merges JSON into the pool's spec.rollout.
func (f *Fleet) SetRules(t T, rules string) {
	t.Helper()
	f.Kubectl("patch", "kilnpool", "web", "--type", "merge", "-p", `{"spec": {"rollout": `+rules+`}}`).Out(t)
}

// AwaitPods waits for the nodes, and then for every pod of a workload.
func (f *Fleet) AwaitPods(t T, workload string) {
	t.Helper()
	for _, node := range f.Nodes {
		f.AwaitReady(t, node.Name)
	}
	f.Kubectl("rollout", "status", workload, "--timeout", limit().String()).Out(t)
}

// AwaitCondition returns the message of one of the pool's conditions, once that has the reason.
func (f *Fleet) AwaitCondition(t T, kind, reason string) string {
	t.Helper()
	pool := Await(t, f.Cluster, "web", "to have "+kind+" for "+reason, func(pool *api.KilnPool) bool {
		condition := meta.FindStatusCondition(pool.Status.Conditions, kind)
		return condition != nil && condition.Reason == reason && condition.ObservedGeneration == pool.Generation
	})
	return meta.FindStatusCondition(pool.Status.Conditions, kind).Message
}

// Rollout runs a subcommand on the pool.
func (f *Fleet) Rollout(verb string, flags ...string) Result {
	return f.Nodekiln(append([]string{"rollout", verb, "web"}, flags...)...)
}

// Start pins parts.
func (f *Fleet) Start(t T, parts ...Part) {
	t.Helper()
	var flags []string
	for _, part := range parts {
		flags = append(flags, f.Mirror.Offer(t, part)...)
	}
	f.Rollout("start", flags...).Out(t)
}

// Wait returns once the rollout has come to rest. Its code is 0 if it is complete.
func (f *Fleet) Wait() Result { return f.Rollout("status", "--wait", "--timeout", limit().String()) }

// Undo goes back to the previous pins, and resumes.
func (f *Fleet) Undo(t T) {
	t.Helper()
	f.Rollout("undo").Out(t)
	f.Wait().Out(t)
	f.Rollout("resume").Out(t)
}

// Each runs a script on every node, and returns a line for each.
func (f *Fleet) Each(t T, script string) string {
	t.Helper()
	var lines []string
	for _, node := range f.Nodes {
		lines = append(lines, strings.Join(strings.Fields(node.Sh(script).Out(t)), " "))
	}
	return strings.Join(lines, "\n")
}

// Scripts for Each.
const (
	// Tasks prints each container's id, PID and state.
	Tasks = "ctr -n k8s.io task ls | sort"
	// Daemon prints the version of the containerd that answers.
	Daemon = `ctr version | awk '$1 == "Version:" { v = $2 } END { sub(/^v/, "", v); sub(/[+~].*/, "", v); print v }'`
)

// Untouched returns a check that no node has begun an update, changed its set, or restarted anything.
func (f *Fleet) Untouched(t *testing.T) func() {
	const state = "readlink /opt/nodekiln/current; systemctl show -p MainPID containerd kubelet; " + Tasks
	before := f.Each(t, state)
	f.Began()
	return func() {
		t.Helper()
		if after, began := f.Each(t, state), f.Began(); after != before || began != nil {
			t.Errorf("%v began, and the nodes went from\n%s\nto\n%s", began, before, after)
		}
	}
}

// Halts waits for the rollout to halt, with each of wants in what it prints.
func (f *Fleet) Halts(t *testing.T, wants ...string) {
	t.Helper()
	Contains(t, f.Wait().Stdout, append(wants, "web: Halted")...)
}

// PoolFile writes the pool with a spec.config in YAML, and with the rules and the pins that it has.
func (f *Fleet) PoolFile(t T, config string) string {
	t.Helper()
	pool := JSON[api.KilnPool](t, f.Kubectl("get", "kilnpool", "web", "-o", "json"))
	pool.Spec.Config = nil
	rest, err := json.Marshal(pool.Spec)
	Must(t, err)
	return WriteFile(t, Dir(t, "pool")+"/pool.yaml", fmt.Sprintf(
		"---\n{apiVersion: %s, kind: KilnPool, metadata: {name: web}, spec: {config: {%s}, %s}", api.Version, config, rest[1:]))
}

// SetConfig signs the fields of a spec.config, and makes them the pool's.
func (f *Fleet) SetConfig(t T, config string) {
	t.Helper()
	if config != "" {
		signed := JSON[struct{ Pools []struct{ Signature string } }](t,
			Run("nodekiln", "sign", f.PoolFile(t, config), "--key", f.Mirror.key, "-o", "json"))
		config += fmt.Sprintf(", signature: %q", signed.Pools[0].Signature)
	}
	f.Kubectl("patch", "kilnpool", "web", "--type", "json", "-p", "[{op: add, path: /spec/config, value: {"+config+"}}]").Out(t)
}
