// Demo bakes the example, boots it into the lab's cluster, shows the node at work, and patches it.
package main

import (
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/test/internal/lab"
	"github.com/nodekiln/nodekiln/test/internal/ra"
)

func main() {
	os.Exit(lab.Main(func() int {
		if !lab.Script(demo) {
			return 1
		}
		return 0
	}))
}

func demo(t lab.T) {
	heading := func(text string) { fmt.Printf("\n== %s\n", text) }
	show := func(r lab.Result) { fmt.Println(r.Out(t)) }

	heading("Baking examples/lab/image.yaml with containerd 2.3.6, without root")
	mirror := lab.NewMirror(t)
	disk := mirror.Disk(t, lab.Unpatched)

	heading("Starting a control plane, and the controller as a DaemonSet")
	cluster := lab.NewCluster(t)
	cluster.AddControlPlaneNode(t, "control-plane")
	cluster.InstallController(t)
	cluster.AwaitControllers(t, 1)
	show(cluster.Kubectl("get", "daemonsets", "-n", "nodekiln-system"))

	heading("Booting the disk in QEMU, into pool web (a few minutes without KVM)")
	config := lab.Config(cluster.PoolToken(t, "web"), "web")
	config.Labels = map[string]string{"team": "payments"}
	vm := lab.NewVM(t, disk, "web-1", config)
	cluster.AwaitReady(t, vm.Name)
	show(cluster.Kubectl("get", "nodes"))

	heading("Its labels: the role and the pool from the KilnPool, the team from its user data")
	show(cluster.Kubectl("label", "node", vm.Name, "--list"))

	heading("Its report")
	show(cluster.Kubectl("get", "kilnpools,kilnnodes"))
	fmt.Println()
	show(cluster.Nodekiln("fleet"))

	heading("A pod on it claims to be the IPv6 router")
	result := cluster.Advertise(t, vm.Name, vm)
	show(cluster.Kubectl("get", "pods", "-o", "wide"))
	fmt.Printf("\nThe node's IPv6 routes:\n%s\n\n", result.Routes)
	if result.RogueGotThrough() {
		t.Fatalf("The node believed the pod.")
	}
	fmt.Printf("Blocked: the guard dropped %d of the pod's advertisements of %s. The uplink's %s got through.\n", result.Dropped, ra.Rogue,
		ra.Uplink)

	heading("Patching containerd to 2.3.7 under a running pod, with a signed file and a short soak")
	cluster.Kubectl("patch", "kilnpool", "web", "--type", "merge", "-p", `{"spec": {"rollout": {"soak": "10s"}}}`).Out(t)
	cluster.Kubectl("delete", "pod", "rogue-"+vm.Name).Out(t)
	cluster.RunPod(t, "app", vm.Name, func(pod *corev1.PodSpec) { pod.Containers[0].Args = []string{"echo"} })
	pid := func() string { return vm.Sh("pgrep -xf '/workload echo'").Out(t) }
	before, pin := pid(), mirror.Offer(t, lab.Patched)
	show(cluster.Nodekiln(append([]string{"rollout", "plan", "web"}, pin...)...))
	fmt.Println()
	cluster.Nodekiln(append([]string{"rollout", "start", "web"}, pin...)...).Out(t)
	waited := cluster.Nodekiln("rollout", "status", "web", "--wait", "--timeout", "10m")
	fmt.Println(waited.Stderr)
	show(waited)
	fmt.Println()
	show(cluster.Nodekiln("fleet"))
	if after := pid(); after != before {
		t.Fatalf("The pod's process was %s, and is %s.", before, after)
	}
	fmt.Printf("\nPatched: the pod still runs as process %s.\n", before)
}
