//go:build lab

package machine

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	jobEndsInTheGap := endAJobWithContainerd(t, c, vm)
	f.Start(t, lab.NewerRunc, lab.Patched.Altered(t, `printf 1 | gzip >>"$0"`))
	f.Wait().Out(t)
	jobEndsInTheGap()
	if shown := c.Nodekiln("fleet").Out(t); strings.Contains(shown, "pending") || !strings.Contains(shown, before.KernelVersion) {
		t.Errorf("before the update:\n%s", shown)
	}

	// As a kernel's package does on Debian, this writes its file and GRUB's menu, and no /run/reboot-required.
	pod := c.Kubectl("get", "pods", "-l", "app=app", "-o", "name").Out(t)
	vm.Sh(`kernel=/boot/vmlinuz-$(uname -r); cp $kernel $kernel.new; sed -i "s|$kernel |$kernel.new lab.patched |" /boot/grub/grub.cfg
		sync`).Out(t)
	lab.Await(t, c, vm.Name, "to want a reboot", func(n *api.KilnNode) bool { return n.Status.RebootPending })
	lab.Contains(t, c.Nodekiln("fleet").Out(t), "pending")
	vm.Sh("systemd-run --unit backup systemd-inhibit --what shutdown --who backup --why 'it is not done' sleep infinity").Out(t)
	f.Rollout("reboot").Out(t)
	lab.Await(t, c, vm.Name, "to be cordoned", func(n *corev1.Node) bool { return n.Spec.Unschedulable })
	lab.Await(t, c, vm.Name, "to wait for the backup", func(n *api.KilnNode) bool {
		return n.Status.Progress != nil && strings.Contains(n.Status.Progress.Message, "backup forbids a shutdown: it is not done")
	})
	vm.Sh("systemctl stop backup").Out(t)
	c.AwaitReboot(t, vm, before.BootID)
	f.Wait().Out(t)

	lab.Contains(t, vm.Sh("cat /proc/cmdline; /opt/nodekiln/current/runc --version").Out(t), ".new lab.patched", lab.NewerRunc.Version)
	lab.Contains(t, vm.Sh("journalctl -b -1 -u systemd-logind").Out(t), "System is rebooting")
	if node, shown := c.AwaitReady(t, vm.Name), c.Nodekiln("fleet").Out(t); node.Spec.Unschedulable || strings.Contains(shown, "pending") ||
		c.Kubectl("get", pod).Code == 0 {
		t.Errorf("it is cordoned, was not drained, or shows:\n%s", shown)
	}
	if advertised := c.Advertise(t, vm.Name, vm); advertised.RogueGotThrough() {
		t.Errorf("a pod became the router:\n%s", advertised.Routes)
	}
}

// onHost lets a pod's containers write to a folder of their node, which they see as /host.
func onHost(t *testing.T, node lab.Node, pod *corev1.PodSpec) {
	t.Helper()
	node.Sh("install -d -m 777 /var/lib/lab").Out(t)
	pod.Volumes = []corev1.Volume{
		{Name: "host", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/lab"}}},
	}
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			containers[i].Image, containers[i].VolumeMounts = lab.WorkloadImage, []corev1.VolumeMount{{Name: "host", MountPath: "/host"}}
		}
	}
}

// endAJobWithContainerd runs a pod that ends as soon as the node's containerd has stopped. It returns a check of how that went.
func endAJobWithContainerd(t *testing.T, c *lab.Cluster, vm *lab.VM) func() {
	c.RunPod(t, "job", vm.Name, func(pod *corev1.PodSpec) {
		pod.RestartPolicy, pod.Containers[0].Args = corev1.RestartPolicyNever, []string{"count", "/host/stopped"}
		onHost(t, vm, pod)
	})
	vm.Sh(`test -e /sys/fs/cgroup/cgroup.controllers; dir=/run/systemd/system/containerd.service.d; mkdir -p $dir
		printf '[Service]\nExecStopPost=touch /var/lib/lab/stopped\n' >$dir/lab.conf; systemctl daemon-reload`).Out(t)
	return func() {
		pod := lab.Await(t, c, "job", "to end", func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning })
		t.Log(vm.Sh("journalctl -o short-precise -u nodekiln-freeze -u containerd _PID=1").Out(t))
		if last := c.Kubectl("logs", "job", "--tail", "1").Out(t); pod.Status.Phase != corev1.PodSucceeded || last != "end" {
			t.Errorf("its last line is %q, and it has %+v", last, pod.Status)
		}
	}
}

// addLingerers gives a node two pods that no drain moves. Each has a preStop hook, and one takes over half a minute to end.
func (f fleet) addLingerers(t *testing.T, node *lab.Container) {
	container := func(name, takes string) corev1.Container {
		hook := &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/workload", "note", "/host/log", name + " is warned"}}}
		return corev1.Container{
			Name: name, Args: []string{"linger", takes, "/host/log", name + " ends"}, Lifecycle: &corev1.Lifecycle{PreStop: hook},
		}
	}
	sidecar := container("sidecar", "0s")
	sidecar.RestartPolicy, sidecar.Lifecycle = new(corev1.ContainerRestartPolicyAlways), nil
	labels := map[string]string{"app": "lingerer"}
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "lingerer"},
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
				NodeSelector: map[string]string{corev1.LabelHostname: node.Name}, TerminationGracePeriodSeconds: new(int64(60)),
				InitContainers: []corev1.Container{sidecar}, Containers: []corev1.Container{container("daemon", "35s")},
			}},
		}}
	onHost(t, node, &set.Spec.Template.Spec)
	lab.Must(t, f.Create(t.Context(), set))
	f.Kubectl("rollout", "status", "daemonset/lingerer", "--timeout", "2m").Out(t)

	static := corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: metav1.ObjectMeta{Name: "static"}}
	static.Spec.Containers = []corev1.Container{container("static", "1s")}
	onHost(t, node, &static.Spec)
	manifest, err := json.Marshal(static)
	lab.Must(t, err)
	lab.WriteFile(t, node.Path("/etc/kubernetes/manifests/static.json"), string(manifest))
	lab.Await(t, f.Cluster, "static-"+node.Name, "to run", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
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
	f.Halts(t, "not back from a reboot in time: web-1")
	f.Nodes[0].PowerCycle(t)
	lab.Await(t, c, "web-1", "to give up its slot", func(n *api.KilnNode) bool { return n.Spec.Update == nil })
	f.Halts(t, "rollout retry")
	if began := fmt.Sprint(f.Began()); began != "[web-1]" {
		t.Errorf("%s began", began)
	}

	f.SetRules(t, `{"rebootTimeout": "5m"}`)
	f.addLingerers(t, f.Nodes[1])
	f.Rollout("retry").Out(t)
	goesDown(f.Nodes[1])
	const inTurn = "daemon is warned\ndaemon ends\nsidecar ends\nstatic is warned\nstatic ends\n"
	if log := lab.ReadFile(t, f.Nodes[1].Path("/var/lib/lab/log")); log != inTurn {
		t.Errorf("its pods ended as:\n%s", log)
	}
	f.Nodes[1].PowerCycle(t)
	f.Wait().Out(t)
	if began := fmt.Sprint(f.Began()); began != "[web-2]" || c.AwaitReady(t, "web-2").Spec.Unschedulable {
		t.Errorf("%s began, or web-2 is cordoned", began)
	}
}
