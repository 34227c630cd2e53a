//go:build lab

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const roleLabel = "node-role.kubernetes.io/web"

// pool is a cluster with the controller on the node cp, and the node web-1 in pool web.
type pool struct {
	*lab.Cluster

	cp, web *lab.Container
	token   api.Cluster
}

func TestPool(t *testing.T) {
	// These two list each new kind of object up to 30 seconds after its CRD, which quiet would take for ours.
	p := pool{Cluster: lab.NewCluster(t, "--controllers=-garbagecollector,-resourcequota")}
	p.cp = p.AddControlPlaneNode(t, "cp")
	p.InstallController(t)
	p.AwaitControllers(t, 1)
	p.token = p.PoolToken(t, "web")
	p.web = lab.NewContainer(t, lab.Example(t).Disk(), "web-1")
	config := lab.ContainerConfig(p.token, "web")
	config.Labels = map[string]string{"team": "payments", "tier": "from-config"}
	config.Taints = []api.Taint{{Key: "tier", Value: "config", Effect: "NoSchedule"}, {Key: "once", Effect: "PreferNoSchedule"}}
	p.web.Configure(t, config)
	p.AwaitReady(t, "web-1")

	t.Run("labels and taints come from the pool and the report", p.labelled)
	t.Run("commands show the fleet", p.shown)
	t.Run("a second up changes nothing", func(t *testing.T) { secondUpChangesNothing(t, p.web) })
	t.Run("a pod's advertisement is dropped", p.guarded)
	t.Run("edits of the pool spare what was applied by hand", p.followsEdits)
	t.Run("a node stays within its rights", p.confined)
	t.Run("a name that is taken is refused", p.refusesNames)
	t.Run("a malformed request is denied", p.deniesRequests)
	t.Run("a re-created Node gets its labels back", p.recreated)
	t.Run("a pool with members admits no one by token", p.members)
	t.Run("with the guard off the advertisement gets through", p.unguarded)
	t.Run("the controller has only its own rights", p.leastPrivilege)
	t.Run("metrics need authorization", p.metrics)
	t.Run("a quiet fleet writes nothing", p.quiet)
}

func taints(node *corev1.Node) string {
	var list []string
	for _, taint := range node.Spec.Taints {
		list = append(list, taint.ToString())
	}
	slices.Sort(list)
	return strings.Join(list, " ")
}

func (p pool) labelled(t *testing.T) {
	node := p.AwaitReady(t, "web-1")
	if _, ok := node.Labels[roleLabel]; !ok || node.Labels[api.PoolLabel] != "web" || node.Labels["team"] != "payments" {
		t.Errorf("the labels are %v", node.Labels)
	}
	if got, want := taints(node), "once:PreferNoSchedule tier=web:PreferNoSchedule"; got != want {
		t.Errorf("the taints are %q, want %q", got, want)
	}
	if flags := p.web.Sh("cat /var/lib/kubelet/kubeadm-flags.env").Out(t); strings.Contains(flags, "labels") {
		t.Errorf("labels reached the kubelet: %s", flags)
	}
}

func squeeze(text string) string { return strings.Join(strings.Fields(text), " ") }

func (p pool) shown(t *testing.T) {
	lab.Await(t, p.Cluster, "web", "to count its node", func(pool *api.KilnPool) bool {
		return pool.Status.ReadyNodes == 1 && meta.IsStatusConditionTrue(pool.Status.Conditions, api.ConditionPatched)
	})
	lab.Contains(t, squeeze(p.Kubectl("get", "kilnpools,kilnnodes").Out(t)), "NODES READY STATUS ROLLOUT PATCHED",
		"web 1 1 Admitting Complete True", "web-1 web 2.3.7 1.1.5 1.34.3 Active")
	lab.Contains(t, squeeze(p.Nodekiln("fleet").Out(t)), "web web-1 Ready lab 2.3.7 1.1.5 1.1.1 1.34.3 Active")
	fleet := lab.JSON[struct {
		Nodes []struct{ Guard api.GuardStatus }
	}](t, p.Nodekiln("fleet", "--pool", "web", "-o", "json"))
	if len(fleet.Nodes) != 1 || fmt.Sprint(fleet.Nodes[0].Guard.Uplinks) != "[eth0]" {
		t.Errorf("the fleet is %+v", fleet)
	}
	lab.Refused(t, p.Nodekiln("fleet", "--pool", "nope"), 2, `no pool "nope"`)
	lab.Refused(t, p.Nodekiln("token", "create", "--pool", "nope"), 2, `no pool "nope"`)
	lab.Contains(t, p.Nodekiln("token", "create", "--pool", "web").Stderr, "token stock1 admits any node name", p.Join.CAHash)
	dumped := lab.WriteFile(t, lab.Dir(t, "dump")+"/objects.yaml",
		p.Kubectl("get", "kilnpool", "web", "-o", "yaml", "--show-managed-fields").Out(t)+"\n---\n"+
			p.Kubectl("get", "kilnnode", "web-1", "-o", "yaml").Out(t))
	lab.Run("nodekiln", "validate", dumped,
		lab.WriteFile(t, dumped+".list", p.Kubectl("get", "kilnpools,kilnnodes", "-o", "yaml").Out(t))).Out(t)
}

func (p pool) guarded(t *testing.T) {
	if result := p.Advertise(t, "web-1", p.web); result.RogueGotThrough() {
		t.Errorf("the node believed its pod:\n%s", result.Routes)
	}
}

func (p pool) unguarded(t *testing.T) {
	node := lab.NewContainer(t, lab.Example(t).Disk(), "open-1")
	config := lab.ContainerConfig(p.token, "web")
	config.RouterAdvertisements.Policy = api.GuardUnmanaged
	node.Configure(t, config)
	p.AwaitReady(t, "open-1")
	if result := p.Advertise(t, "open-1", node); !result.RogueGotThrough() {
		t.Errorf("the test cannot see a rogue route:\n%s", result.Routes)
	}
	lab.Contains(t, p.Kubectl("get", "kilnnode", "open-1").Out(t), " Off ")
}

func (p pool) editPool(t *testing.T, patch string) {
	t.Helper()
	p.Kubectl("patch", "kilnpool", "web", "--type", "merge", "-p", `{"spec": `+patch+`}`).Out(t)
}

func (p pool) followsEdits(t *testing.T) {
	p.Kubectl("label", "node", "web-1", "owner=hand", "same=value").Out(t)
	p.Kubectl("taint", "node", "web-1", "owner=hand:PreferNoSchedule", "once-").Out(t)
	p.editPool(t, `{"labels": {"tier": "from-pool", "owner": "pool", "same": "value"},
		"taints": [{"key": "owner", "value": "pool", "effect": "PreferNoSchedule"}, {"key": "extra", "effect": "PreferNoSchedule"}]}`)
	node := lab.Await(t, p.Cluster, "web-1", "to follow the pool", func(n *corev1.Node) bool { return n.Labels["tier"] == "from-pool" })
	if got, want := taints(node), "extra:PreferNoSchedule owner=hand:PreferNoSchedule"; got != want || node.Labels["owner"] != "hand" {
		t.Errorf("the taints are %q, want %q; the labels are %v", got, want, node.Labels)
	}
	p.awaitEvent(t, "kept the label owner=hand")

	p.Kubectl("label", "node", "web-1", roleLabel+"-").Out(t)
	p.editPool(t, `{"labels": {"tier": null, "owner": null, "same": null}, "taints": [{"key": "tier", "value": "web",
		"effect": "PreferNoSchedule"}]}`)
	node = lab.Await(t, p.Cluster, "web-1", "to follow the pool back",
		func(n *corev1.Node) bool { return n.Labels["tier"] == "from-config" })
	_, hasRole := node.Labels[roleLabel]
	if got, want := taints(node), "owner=hand:PreferNoSchedule tier=web:PreferNoSchedule"; got != want || node.Labels["owner"] != "hand" ||
		node.Labels["same"] != "value" || !hasRole {
		t.Errorf("the taints are %q, want %q; the labels are %v", got, want, node.Labels)
	}
}

func (p pool) awaitEvent(t *testing.T, text string) {
	t.Helper()
	lab.Eventually(t, "the event "+text, func() error {
		if events := p.Kubectl("get", "events", "--field-selector", "reason=NotApplied").Stdout; !strings.Contains(events, text) {
			return errors.New(events)
		}
		return nil
	})
}

func (p pool) recreated(t *testing.T) {
	// With the controller away, the startup taint can be seen.
	p.Kubectl("label", "node", "cp", "node-role.kubernetes.io/control-plane-").Out(t)
	p.Kubectl("wait", "-n", "nodekiln-system", "pods", "-l", "app.kubernetes.io/name=nodekiln-controller", "--for", "delete", "--timeout",
		"3m").Out(t)
	p.Kubectl("delete", "node", "web-1").Out(t)
	lab.Contains(t, p.web.Sh("nodekiln-agent up --timeout 3m").Out(t), "restarted kubelet.service")
	node := lab.Await(t, p.Cluster, "web-1", "to register", func(*corev1.Node) bool { return true })
	if !lab.HasTaint(node, api.StartingTaint) || node.Labels[api.PoolLabel] != "" {
		t.Errorf("it registered with %v and %s", node.Labels, taints(node))
	}
	lab.Contains(t, p.Nodekiln("fleet").Out(t), "Starting")
	p.Kubectl("label", "node", "cp", "node-role.kubernetes.io/control-plane=").Out(t)
	p.labelled(t)
}

func (p pool) members(t *testing.T) {
	p.ApplyYAML(t, `{apiVersion: nodekiln.dev/v1, kind: KilnPool, metadata: {name: cloud},
		spec: {members: {aws: [{account: "111122223333", role: nodes}]}, components: {agent: {version: 9.0.0, sha256: {amd64: `+
		strings.Repeat("a", 64)+`}}}}}`).Out(t)
	lab.Await(t, p.Cluster, "cloud", "to be in effect", func(pool *api.KilnPool) bool {
		return meta.IsStatusConditionTrue(pool.Status.Conditions, api.ConditionReady)
	})

	// The token alone admits only once members is gone.
	token := p.PoolToken(t, "cloud")
	lab.Contains(t, p.decision(t, p.request(t, token, "system:nodes", "system:node:cloud-1")), "Denied", "no proof")
	p.Kubectl("patch", "kilnpool", "cloud", "--type", "merge", "-p", `{"spec": {"members": null}}`).Out(t)
	lab.Await(t, p.Cluster, "cloud", "to be seen", func(pool *api.KilnPool) bool {
		return pool.Status.Conditions[0].ObservedGeneration == pool.Generation
	})
	lab.Contains(t, p.decision(t, p.request(t, token, "system:nodes", "system:node:cloud-1")), "Approved")
}

func (p pool) leastPrivilege(t *testing.T) {
	for _, question := range []string{
		"get secrets -A", "delete pods", "create pods", "update kilnpools", "approve signers.certificates.k8s.io/other",
	} {
		r := p.Kubectl(append([]string{"auth", "can-i", "--as", "system:serviceaccount:nodekiln-system:nodekiln-controller"},
			strings.Fields(question)...)...)
		if strings.TrimSpace(r.Stdout) != "no" {
			t.Errorf("can the controller %s? %+v", question, r)
		}
	}
	if logs := p.Kubectl("logs", "-n", "nodekiln-system", "daemonset/nodekiln-controller").Out(t); strings.Contains(logs, "forbidden") {
		t.Errorf("the controller lacks a right:\n%s", logs)
	}
	lab.Contains(t, p.Kubectl("get", "lease", "-n", "nodekiln-system", "nodekiln-controller").Out(t), "cp_")
}

func (p pool) quiet(t *testing.T) {
	writes := func() string {
		var counts []string
		for line := range strings.Lines(p.Kubectl("get", "--raw", "/metrics").Out(t)) {
			if strings.HasPrefix(line, "apiserver_request_total") && strings.Contains(line, `resource="kilnnodes"`) &&
				!strings.Contains(line, `verb="WATCH"`) {
				counts = append(counts, line)
			}
		}
		return strings.Join(counts, "")
	}
	before, files := writes(), lab.Fingerprint(t, p.web)
	lab.Contains(t, before, `verb="PATCH"`)
	time.Sleep(15 * time.Second) // over one round of the daemon
	if after := writes(); after != before || lab.Fingerprint(t, p.web) != files {
		t.Errorf("files changed, or the requests went from:\n%sto:\n%s", before, after)
	}
}
