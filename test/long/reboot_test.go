//go:build lab

package long

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestRebootBringsAMachineBackPatchedGuardedAndUncordoned(t *testing.T) {
	c := lab.NewCluster(t)
	c.AddControlPlaneNode(t, "cp")
	c.InstallController(t)
	f := fleet{&lab.Fleet{Cluster: c, Mirror: lab.NewMirror(t)}}
	f.SetRules(t, `{"soak": "2s"}`)
	vm := lab.NewVM(t, lab.Example(t).Disk(), "vm", lab.Config(c.PoolToken(t, "web"), "web"))
	before := c.AwaitReady(t, vm.Name).Status.NodeInfo
	c.ApplyYAML(t, lab.Workload("Deployment", "app", "")).Out(t)
	c.Kubectl("rollout", "status", "deployment/app", "--timeout", "5m").Out(t)
	f.Start(t, lab.NewerRunc)
	f.Wait().Out(t)
	if shown := c.Nodekiln("fleet").Out(t); strings.Contains(shown, "pending") || !strings.Contains(shown, before.KernelVersion) {
		t.Errorf("before the update:\n%s", shown)
	}

	// As a kernel's package does on Debian, this writes its file and GRUB's menu, and no /run/reboot-required.
	pod := c.Kubectl("get", "pods", "-o", "name").Out(t)
	vm.Sh(`kernel=/boot/vmlinuz-$(uname -r); cp $kernel $kernel.new; sed -i "s|$kernel |$kernel.new lab.patched |" /boot/grub/grub.cfg; sync`).Out(t)
	lab.Await(t, c, vm.Name, "to want a reboot", func(n *api.KilnNode) bool { return n.Status.RebootPending })
	lab.Contains(t, c.Nodekiln("fleet").Out(t), "pending")
	f.Rollout("reboot").Out(t)
	lab.Await(t, c, vm.Name, "to be cordoned", func(n *corev1.Node) bool { return n.Spec.Unschedulable })
	c.AwaitReboot(t, vm, before.BootID)
	f.Wait().Out(t)

	lab.Contains(t, vm.Sh("cat /proc/cmdline; /opt/nodekiln/current/runc --version").Out(t), ".new lab.patched", lab.NewerRunc.Version)
	if node, shown := c.AwaitReady(t, vm.Name), c.Nodekiln("fleet").Out(t); node.Spec.Unschedulable || strings.Contains(shown, "pending") || c.Kubectl("get", pod).Code == 0 {
		t.Errorf("it is cordoned, was not drained, or shows:\n%s", shown)
	}
	if advertised := c.Advertise(t, vm.Name, vm); advertised.RogueGotThrough() {
		t.Errorf("a pod became the router:\n%s", advertised.Routes)
	}
}

func TestRebootHaltsForANodeThatStaysDown(t *testing.T) {
	c := lab.NewCluster(t)
	c.AddControlPlaneNode(t, "cp")
	c.InstallController(t)
	f := fleet{lab.NewFleet(t, c, lab.Patched)}
	f.SetRules(t, `{"rebootTimeout": "30s", "maxUnavailable": 3, "maxFailures": 3}`)
	for _, node := range f.Nodes[:2] {
		node.Sh("touch /run/reboot-required").Out(t)
		lab.Await(t, c, node.Name, "to want a reboot", func(n *api.KilnNode) bool { return n.Status.RebootPending })
	}
	// A container's reboot ends it, and only the test starts it again.
	goesDown := func(node *lab.Container) {
		lab.Eventually(t, node.Name+" to go down", func() error {
			if _, err := os.Stat(node.Live("/run")); err == nil {
				return errors.New("it runs")
			}
			return nil
		})
	}
	f.Began()
	f.Rollout("reboot").Out(t)
	goesDown(f.Nodes[0])
	f.halts(t, "not back from a reboot in time: web-1")
	f.Nodes[0].PowerCycle(t)
	lab.Await(t, c, "web-1", "to give up its slot", func(n *api.KilnNode) bool { return n.Spec.Update == nil })
	f.halts(t, "rollout retry")
	if began := fmt.Sprint(f.Began()); began != "[web-1]" {
		t.Errorf("%s began", began)
	}

	f.SetRules(t, `{"rebootTimeout": "5m"}`)
	f.Rollout("retry").Out(t)
	goesDown(f.Nodes[1])
	f.Nodes[1].PowerCycle(t)
	f.Wait().Out(t)
	if began := fmt.Sprint(f.Began()); began != "[web-2]" || c.AwaitReady(t, "web-2").Spec.Unschedulable {
		t.Errorf("%s began, or web-2 is cordoned", began)
	}
}
