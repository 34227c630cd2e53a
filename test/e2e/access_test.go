//go:build lab

package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// gate is the real API server and controller, with no machine behind its Nodes.
type gate struct{ *lab.Simulation }

func TestWhoGetsIn(t *testing.T) {
	g := gate{lab.NewSimulation(t)}
	t.Run("a token takes back only a name that it gave out", g.takeOver)
	t.Run("tokens are listed and revoked", g.tokens)
	t.Run("the startup taint of 0.1.0 is lifted too", g.formerTaint)
	t.Run("a KilnNode goes seven days after its Node", g.expiry)
	t.Run("preflight names the pods that need the metadata service", g.preflight)
	t.Run("uninstall takes no silence for a yes", func(t *testing.T) {
		lab.Refused(t, g.Nodekiln("uninstall"), 2, "no terminal to ask on; pass --yes")
		g.Kubectl("get", "kilnpool", "web").Out(t)
	})
}

func (g gate) takeOver(t *testing.T) {
	p := pool{Cluster: g.Cluster}
	token := g.PoolToken(t, "web")
	for name, c := range map[string]struct {
		edit func(*api.KilnNode, *corev1.Node)
		want string
	}{
		"dead": {func(*api.KilnNode, *corev1.Node) {}, "Approved"},

		"adopted": {
			func(r *api.KilnNode, _ *corev1.Node) { r.Spec.Adopted = true }, "Denied: the name adopted belongs to a node that was adopted",
		},

		"cp": {
			func(_ *api.KilnNode, n *corev1.Node) { n.Labels[api.ControlPlaneLabel] = "" }, "Denied: Node cp is part of the control plane",
		},
	} {
		g.Add(t, "web", name, c.edit, admittedLongAgo)
		g.SetReady(t, corev1.ConditionUnknown, name)
		lab.Contains(t, p.decision(t, p.request(t, token, "system:nodes", "system:node:"+name)), c.want)
		g.Kubectl("delete", "node/"+name, "kilnnode/"+name).Out(t)
	}

	g.Add(t, "web", "rebooting", admittedLongAgo)
	g.With("rebooting", func(m *lab.Machine) { m.Stuck = true })
	g.Nodekiln("rollout", "reboot", "web", "--every-node").Out(t)
	lab.Await(t, g.Cluster, "rebooting", "to reboot", func(r *api.KilnNode) bool {
		return r.Spec.Update != nil && r.Status.Progress != nil
	})
	g.SetReady(t, corev1.ConditionUnknown, "rebooting")
	lab.Contains(t, p.decision(t, p.request(t, token, "system:nodes", "system:node:rebooting")), "Denied", "in the middle of an update")
	g.Kubectl("delete", "node/rebooting", "kilnnode/rebooting").Out(t)
}

func admittedLongAgo(r *api.KilnNode, _ *corev1.Node) {
	r.Spec.Identity.Admitted = metav1.NewTime(time.Now().Add(-30 * 24 * time.Hour))
}

func (g gate) tokens(t *testing.T) {
	lab.Refused(t, g.Nodekiln("token", "create", "--pool", "web", "--ttl", "0"), 2, "lists no members", "--allow-no-expiry")
	token := g.Nodekiln("token", "create", "--pool", "web", "--ttl", "0", "--allow-no-expiry").Out(t)
	id, secret, _ := strings.Cut(token, ".")
	works := func() error {
		return lab.Run("kubectl", "--server", g.Join.Server, "--insecure-skip-tls-verify", "--cache-dir", t.TempDir(), "--token", token,
			"auth", "whoami").Err()
	}
	lab.Eventually(t, "the token to work", works)

	listed := g.Nodekiln("token", "list").Out(t) + g.Nodekiln("token", "list", "--pool", "web", "-o", "json").Out(t)
	lab.Contains(t, squeeze(listed), id+" web 20", "never anyone", `"admits": "anyone"`)
	if strings.Contains(listed, secret) || strings.Contains(listed, "stock1") {
		t.Errorf("the list shows a secret, or kubeadm's token:\n%s", listed)
	}
	lab.Refused(t, g.Nodekiln("token", "list", "--pool", "wbe"), 2, `no pool "wbe"`)
	lab.Refused(t, g.Nodekiln("token", "revoke", id, "stock1"), 2, `no pool has a token "stock1"`)
	lab.Contains(t, g.Nodekiln("token", "revoke", token).Out(t), "revoked "+id+", of pool web")
	lab.Eventually(t, "the token to be refused", func() error {
		if works() == nil {
			return errors.New("it works")
		}
		return nil
	})
}

func (g gate) formerTaint(t *testing.T) {
	g.Add(t, "web", "former", func(_ *api.KilnNode, n *corev1.Node) {
		n.Spec.Taints = []corev1.Taint{{Key: "nodekiln.dev/starting", Effect: corev1.TaintEffectNoSchedule}}
	})
	lab.Await(t, g.Cluster, "former", "to lose it", func(n *corev1.Node) bool {
		return n.Labels[api.PoolLabel] == "web" && !cluster.Starting(n)
	})
}

func (g gate) expiry(t *testing.T) {
	// One pool is gone too, so no rollout looks at its nodes.
	for name, pool := range map[string]string{"six-days": "web", "seven-days": "gone"} {
		g.Add(t, pool, name, admittedLongAgo)
		g.Kubectl("delete", "node", name).Out(t)
		lab.Await(t, g.Cluster, name, "to be absent", func(r *api.KilnNode) bool { return r.Spec.AbsentSince != nil })
	}
	for name, age := range map[string]time.Duration{"six-days": 6 * 24 * time.Hour, "seven-days": 7*24*time.Hour - 3*time.Second} {
		g.Kubectl("patch", "kilnnode", name, "--type", "merge", "-p",
			`{"spec": {"absentSince": "`+time.Now().Add(-age).UTC().Format(time.RFC3339)+`"}}`).Out(t)
	}
	g.Kubectl("wait", "kilnnode/seven-days", "--for", "delete", "--timeout", "1m").Out(t)
	g.Kubectl("get", "kilnnode", "six-days").Out(t)
}

func (g gate) preflight(t *testing.T) {
	g.AddPod(t, "former", "ebs-csi-controller", func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Image = "registry.example/aws-ebs-csi-driver:v1"
	})
	lab.Contains(t, squeeze(g.Nodekiln("preflight").Stdout), "metadata warning", "default/ebs-csi-controller;", "metadataAccess: Pods")
}
