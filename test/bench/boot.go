package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// boot is one machine's life. Its milestones count from power-on.
type boot struct {
	side                                      string
	kernel, systemd, containerd, kubelet, pod time.Duration
	bytesRead                                 int64
	reboot                                    time.Duration
}

func boots(b *bench) {
	c := lab.NewCluster(b)
	serveDNS(b)
	c.UseStockPaths(b)
	c.InstallController(b)
	startController(b, c)
	// In a cluster with no Node at all, the scheduler tries a pod only every ten seconds.
	lab.Must(b, c.Create(context.Background(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "other"}}))
	sides := []side{ourSide(b, c)}
	if withPeer, withFloor := b.wants("first_pod_ratio", "reboot_ratio"), b.wants("first_pod_floor_ratio"); withPeer || withFloor {
		disk := provision(b)
		if withPeer {
			sides = append(sides, peerSide(c, disk))
		}
		if withFloor {
			sides = append(sides, floorSide(c, disk))
		}
	}
	runs := map[string][]boot{}
	for round := range b.rounds {
		for _, s := range sides {
			reboots := s.name == "ours" && b.wants("reboot_s") || s.name != "floor" && b.wants("reboot_ratio")
			if !lab.Script(func(t lab.T) { runs[s.name] = append(runs[s.name], s.boot(t, c, round, reboots)) }) {
				b.Fatalf("a boot of %s failed", s.name)
			}
		}
	}
	b.recordBoots(runs)
}

func (b *bench) recordBoots(runs map[string][]boot) {
	middle := func(side string) boot {
		sorted := slices.SortedFunc(slices.Values(runs[side]), func(x, y boot) int { return cmp.Compare(x.pod, y.pod) })
		return sorted[len(sorted)/2]
	}
	reboot := func(side string) time.Duration {
		var times []time.Duration
		for _, run := range runs[side] {
			times = append(times, run.reboot)
		}
		return median(times)
	}
	ours := middle("ours")
	b.record("first_pod_s", ours.pod.Seconds(), fmt.Sprintf("%.0f MB were read from the disk", float64(ours.bytesRead)/mb))
	b.record("reboot_s", reboot("ours").Seconds(), "from the command until the pod runs again")
	if runs["peer"] != nil {
		peer := middle("peer")
		b.ratio("first_pod_ratio", ours.pod, peer.pod, fmt.Sprintf("the peer, which read %.0f MB", float64(peer.bytesRead)/mb))
		b.ratio("reboot_ratio", reboot("ours"), reboot("peer"), "the peer")
	}
	if runs["floor"] != nil {
		floor := middle("floor")
		b.ratio("first_pod_floor_ratio", ours.pod, floor.pod, fmt.Sprintf("the floor, which read %.0f MB", float64(floor.bytesRead)/mb))
	}
	if runs["peer"] != nil && runs["floor"] != nil {
		lab.WriteFile(b, lab.Repository(b, "out/boots.svg"), chart([]boot{middle("peer"), ours, middle("floor")}))
	}
}

// boot has a pod wait for a new machine. The machine and its objects are gone when t ends.
func (s side) boot(t lab.T, c *lab.Cluster, round int, reboots bool) boot {
	name := fmt.Sprint(s.name, "-", round+1)
	powerOn := s.prepare(t, name)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec: corev1.PodSpec{
			NodeSelector: map[string]string{corev1.LabelHostname: name},
			Containers:   []corev1.Container{{Name: "workload", Image: lab.WorkloadImage}},
		},
	}
	lab.Eventually(t, "the creation of the pod", func() error { return c.Create(context.Background(), pod) })
	t.Cleanup(func() { c.Kubectl("delete", "pod/"+name, "node/"+name, "--force", "--ignore-not-found").Out(t) })
	syscall.Sync()
	vm := powerOn()
	container := awaitContainer(t, c, pod, "")
	result := boot{side: s.name, pod: time.Since(vm.PoweredOn()), bytesRead: vm.BytesRead(t)}
	profile(t, vm, name)
	result.readMilestones(t, vm)
	t.Logf("%s: %+v", name, result)
	if reboots {
		vm.Sh("sync; systemd-run --on-active=1 --timer-property AccuracySec=10ms systemctl reboot").Out(t)
		time.Sleep(time.Second)
		result.reboot = timed(func() { awaitContainer(t, c, pod, container) })
		profile(t, vm, name+"-reboot")
		t.Logf("%s: the reboot took %s", name, result.reboot)
	}
	return result
}

// awaitContainer returns the id of the pod's container, once another than the old one runs.
func awaitContainer(t lab.T, c *lab.Cluster, pod *corev1.Pod, old string) string {
	lab.Eventually(t, "pod "+pod.Name, func() error {
		if err := c.Get(context.Background(), client.ObjectKeyFromObject(pod), pod); err != nil {
			return err
		}
		if all := pod.Status.ContainerStatuses; len(all) == 0 || all[0].State.Running == nil || all[0].ContainerID == old {
			return fmt.Errorf("it is %+v", pod.Status)
		}
		return nil
	})
	return pod.Status.ContainerStatuses[0].ContainerID
}

// profile waits for the end of the boot, prints its critical chain, and keeps its journal.
func profile(t lab.T, vm *lab.VM, name string) {
	vm.AwaitLogin(t)
	chain := vm.Sh(`systemctl is-system-running --wait || systemctl --failed; cloud-init status --wait >/dev/null || true
		systemd-analyze critical-chain kubelet.service | tail -n +4; systemd-analyze blame | grep service | head -n 12
		! command -v nodekiln-agent >/dev/null || nodekiln-agent status`).Out(t)
	t.Logf("--- %s\n%s", name, chain)
	lab.WriteFile(t, lab.Repository(t, "out/boots/"+name+".log"), vm.Sh("journalctl -b -o short-monotonic --no-hostname").Out(t))
}

// readMilestones moves the guest's times to the host's clock, by the guest's uptime.
func (b *boot) readMilestones(t lab.T, vm *lab.VM) {
	words := strings.Fields(vm.Sh(`systemctl show --value -p UserspaceTimestampMonotonic
		systemctl show --value -p ExecMainStartTimestampMonotonic containerd kubelet; exec cat /proc/uptime`).Out(t))
	now := time.Since(vm.PoweredOn())
	number := func(i int, unit time.Duration) time.Duration {
		value, err := strconv.ParseFloat(words[i], 64)
		lab.Must(t, err)
		return time.Duration(value * float64(unit))
	}
	b.kernel = now - number(3, time.Second)
	b.systemd = b.kernel + number(0, time.Microsecond)
	b.containerd, b.kubelet = b.kernel+number(1, time.Microsecond), b.kernel+number(2, time.Microsecond)
}
