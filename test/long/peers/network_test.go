//go:build lab

package peers

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestFlannelAndNVIDIAsWrapperWorkAcrossAPatch(t *testing.T) {
	c := lab.NewCluster(t, "--allocate-node-cidrs", "--cluster-cidr", "10.244.0.0/16")
	c.InstallController(t) // with no node to run on
	c.RunController(t)
	f := fleet{lab.NewFleet(t, c, lab.Unpatched)}
	f.installFlannel(t)
	f.installWrapper(t)
	server := f.RunPod(t, "server", "web-2", func(pod *corev1.PodSpec) { pod.Containers[0].Args = []string{"echo"} })
	works := func(t *testing.T, pod string) {
		t.Helper()
		f.RunPod(t, pod, "web-1", onWrapper)
		for _, from := range []string{"before", pod} {
			lab.Eventually(t, "traffic between the nodes", func() error {
				return f.Kubectl("exec", from, "--", "/workload", "dial", server.Status.PodIP+":7000").Err()
			})
		}
		f.refusesAGPU(t, pod+"-gpu")
	}

	works(t, "before")
	f.Start(t, lab.Patched)
	f.Wait().Out(t)
	works(t, "after")
	node := f.Nodes[0]
	lab.Contains(t, node.Sh(lab.Daemon+"; ip route get "+server.Status.PodIP).Out(t), lab.Patched.Version, "dev flannel.1")
	if result := f.Advertise(t, node.Name, node); result.RogueGotThrough() {
		t.Errorf("the node believed its pod:\n%s", result.Routes)
	}
}

// installFlannel runs its daemon as a service, since the lab has no image for it. Its CNI plugin is Debian 11's.
func (f fleet) installFlannel(t *testing.T) {
	f.Kubectl("delete", "daemonset", "echo", "--cascade=foreground").Out(t)
	for _, node := range f.Nodes {
		lab.Run("install", lab.Tool("flannel/flannel"), f.Kubeconfig(), node.Path("/root")).Out(t)
		lab.Run("tar", "-C", node.Path("/opt/cni/bin"), "-xzf", lab.Tool("bullseye/cni.tgz"), "./flannel").Out(t)
		lab.WriteFile(t, node.Path("/etc/kube-flannel/net-conf.json"), `{"Network": "10.244.0.0/16", "Backend": {"Type": "vxlan"}}`)
		lab.WriteFile(t, node.Path("/etc/cni/net.d/10-flannel.conflist"),
			`{"name": "cbr0", "cniVersion": "0.3.1", "plugins": [{"type": "flannel", "delegate": {"isDefaultGateway": true}}]}`)
		node.Sh("rm /etc/cni/net.d/10-lab.conflist; ip link delete cni0; systemd-run --unit flannel --setenv NODE_NAME=" + node.Name +
			" /root/flannel --kube-subnet-mgr --ip-masq --kubeconfig-file /root/super-admin.conf").Out(t)
		lab.AwaitOutput(t, node, "journalctl -n 9 -u flannel; cat /run/flannel/subnet.env", "FLANNEL_SUBNET=10.244.")
	}
}

func (f fleet) installWrapper(t *testing.T) {
	for _, node := range f.Nodes {
		lab.Run("install", lab.Tool("nvidia/nvidia-container-runtime"), node.Path("/usr/bin")).Out(t)
	}
	f.SetConfig(t, "containerd: {runtimes: {nvidia: {binary: /usr/bin/nvidia-container-runtime}}}")
	f.Wait().Out(t)
	f.ApplyYAML(t, "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}").Out(t)
}

func onWrapper(pod *corev1.PodSpec) { pod.RuntimeClassName = new("nvidia") }

// refusesAGPU shows that it is the wrapper that starts these pods: only that looks for the driver.
func (f fleet) refusesAGPU(t *testing.T, name string) {
	t.Helper()
	f.ApplyYAML(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {nodeName: web-1, runtimeClassName: nvidia,
		restartPolicy: Never, containers: [{name: c, image: %q, env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}]}]}}`,
		name, lab.WorkloadImage)).Out(t)
	pod := lab.Await(t, f.Cluster, name, "to start or fail", func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodPending })
	lab.Contains(t, pod.Status.ContainerStatuses[0].State.String(), "NVML")
}
