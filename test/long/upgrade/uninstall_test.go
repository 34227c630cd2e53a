//go:build lab

package upgrade

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestUninstallInTheMiddleOfARollout(t *testing.T) {
	c := lab.NewCluster(t, "--cluster-signing-duration=90s")
	c.AddControlPlaneNode(t, "cp")
	c.InstallController(t)
	f := fleet{lab.NewFleet(t, c, lab.Unpatched)}
	// web-1 stays in its drain, web-2 switches slowly, an operator has cordoned web-3, and web-4 is off with its startup taint on.
	c.RunPod(t, "held", "web-1")
	c.Kubectl("label", "pod", "held", "app=held").Out(t)
	c.Kubectl("annotate", "pod", "held", "cluster-autoscaler.kubernetes.io/safe-to-evict=true").Out(t)
	c.Kubectl("create", "pdb", "held", "--selector", "app=held", "--min-available", "1").Out(t)
	c.Kubectl("cordon", "web-3").Out(t)
	f.Nodes[1].Sh(`mkdir /run/systemd/system/containerd.service.d
		printf '[Service]\nExecStartPre=/bin/sleep 20\n' >/run/systemd/system/containerd.service.d/slow.conf
		systemctl daemon-reload`).Out(t)
	f.Close()
	f.SetRules(t, `{"drain": "Always", "canary": 0, "maxUnavailable": 2}`)
	f.Rollout("pause").Out(t)
	starting := f.Boot(t, "web-4")
	c.AwaitReady(t, "web-4")
	starting.Sh("systemctl stop nodekiln-agent").Out(t)
	c.Kubectl("label", "node", "web-3", rollout.SkipLabel+"=true").Out(t)
	f.Start(t, lab.Patched)
	f.Rollout("resume").Out(t)
	lab.Await(t, c, "web-1", "to be cordoned", func(n *corev1.Node) bool { return n.Spec.Unschedulable })
	lab.Await(t, c, "web-2", "to switch", func(n *api.KilnNode) bool {
		return n.Status.Progress != nil && n.Status.Progress.Phase == api.OrderSwitching
	})
	lab.Refused(t, c.Nodekiln("release", "web-2"), 2, "a rollout is at work on it")
	lab.Contains(t, c.Nodekiln("uninstall", "--dry-run").Out(t), "nothing was changed", "removed DaemonSet", "web-1 is uncordoned",
		"web-2 stays cordoned")
	c.Kubectl("get", "daemonset", "-n", "nodekiln-system", "nodekiln-controller").Out(t)
	starting.Sh("systemctl stop kubelet").Out(t)
	c.Kubectl("taint", "node", "web-4", api.StartingTaint+":NoSchedule").Out(t)

	r := c.Nodekiln("uninstall", "--timeout", "40s", "--yes")
	lab.Contains(t, r.Out(t)+r.Stderr, "waiting for the end of the update of web-2", "web-2 is uncordoned",
		"web-4 loses the taint "+api.StartingTaint)
	starting.PowerCycle(t) // it hears of it only now
	lab.Eventually(t, "every object to go", func() error {
		left := c.Kubectl("get", "-A", "-o", "name",
			"crd,ns,clusterrole,clusterrolebinding,role,rolebinding,"+
				"validatingadmissionpolicy,validatingadmissionpolicybinding,pod,lease").Out(t)
		if tokens := c.Kubectl("get", "secrets", "-n", "kube-system", "-o", "name").Out(t); strings.Contains(left, "nodekiln") ||
			tokens != "secret/bootstrap-token-stock1" {
			return errors.New(left + tokens)
		}
		return nil
	})
	lab.Contains(t, f.Each(t, lab.Daemon), "2.3.6\n2.3.7\n2.3.6")
	for _, machine := range append(f.Nodes, starting) {
		node := c.AwaitReady(t, machine.Name)
		if node.Spec.Unschedulable != (node.Name == "web-3") || node.Annotations[cluster.ScaleDownKey] != "" ||
			node.Labels[api.PoolLabel] != "web" || !lab.HasTaint(node, "tier") {
			t.Errorf("%s has %+v, %v and %v", node.Name, node.Spec, node.Annotations, node.Labels)
		}
		lab.AwaitOutput(t, machine, "nodekiln-agent status", "none; the node keeps its set")
		lab.AwaitUp(t, machine)
	}

	// A node outlives the certificate that it had, and registers again with no taint that nobody would lift.
	node := f.Nodes[0]
	node.Sh("cp /var/lib/kubelet/pki/kubelet-client-current.pem /root/last.pem").Out(t)
	lab.Eventually(t, "that certificate to expire", func() error { return node.Sh("! openssl x509 -checkend 0 -in /root/last.pem").Err() })
	c.Kubectl("delete", "node", "web-1").Out(t)
	node.Sh("nodekiln-agent up --timeout 2m").Out(t)
	c.AwaitReady(t, "web-1")
	lab.Contains(t, c.Nodekiln("uninstall", "--yes").Out(t), "nothing to change")

	// Installed again, it takes its nodes back.
	c.InstallController(t)
	c.Nodekiln("adopt", "web-1", "web-2", "--pool", "web").Out(t)
	for _, name := range []string{"web-1", "web-2"} {
		lab.Await(t, c, name, "to report", func(n *api.KilnNode) bool { return n.Status.Set != "" })
	}
}
