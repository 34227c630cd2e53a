package fakenode

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/internal/node/store"
)

// Pod is a sandbox, with its containers.
type Pod struct {
	Sandbox    *cri.PodSandbox
	Containers []*cri.Container
	// Address is empty on the host's network.
	Address string
	// OwnerKind is ReplicaSet if it is empty.
	OwnerKind string
	// Harmed is true once containerd has restarted while the pod was not frozen.
	Harmed bool
	// HasNoProcess stands for a cgroup in which runc finds nothing.
	HasNoProcess bool

	pid uint32
}

// AddPod starts a pod from the API server, on the shim of the containerd that runs.
func (n *Node) AddPod(name string, containers ...string) *Pod {
	uid := fmt.Sprintf("%x", name)
	pod := n.addSandbox(&cri.PodSandboxConfig{
		Metadata:    &cri.PodSandboxMetadata{Name: name, Namespace: "default", Uid: uid},
		Annotations: map[string]string{"kubernetes.io/config.source": "api"},
	})
	pod.Address = "10.244.0.2"
	n.Write("/sys/fs/cgroup/kubepods.slice/kubepods-pod"+uid+".slice/cgroup.freeze", "0\n")
	for _, container := range append(containers, "main") {
		pod.addContainer(container).State = cri.ContainerState_CONTAINER_RUNNING
	}
	return pod
}

func (n *Node) addSandbox(config *cri.PodSandboxConfig) *Pod {
	n.lastPID++
	id, proc := fmt.Sprint("sandbox-", n.lastPID), fmt.Sprint("/proc/", n.lastPID)
	pod := &Pod{pid: n.lastPID, Sandbox: &cri.PodSandbox{
		Id: id, Metadata: config.GetMetadata(), Labels: config.GetLabels(), Annotations: config.GetAnnotations(),
	}}
	n.link(proc+"/exe", path.Dir(n.units[containerdUnit].path)+"/containerd-shim-runc-v2")
	n.Write(proc+"/cmdline", "shim\x00-id\x00"+id)
	n.Pods = append(n.Pods, pod)
	return pod
}

func (p *Pod) addContainer(name string) *cri.Container {
	c := &cri.Container{
		Id: p.Sandbox.GetId() + "/" + name, PodSandboxId: p.Sandbox.GetId(), Metadata: &cri.ContainerMetadata{Name: name},
		Labels: map[string]string{"io.kubernetes.pod.uid": p.Sandbox.GetMetadata().GetUid()}, Annotations: map[string]string{},
	}
	p.Containers = append(p.Containers, c)
	return c
}

func (n *Node) stopPod(pod *Pod) {
	pod.Sandbox.State = cri.PodSandboxState_SANDBOX_NOTREADY
	for _, c := range pod.Containers {
		c.State = cri.ContainerState_CONTAINER_EXITED
	}
	n.Must(os.RemoveAll(n.Path(fmt.Sprint("/proc/", pod.pid))))
}

func (n *Node) removePod(pod *Pod) {
	n.stopPod(pod)
	n.Pods = slices.DeleteFunc(n.Pods, func(other *Pod) bool { return other == pod })
}

// Drain removes each pod that is not a DaemonSet's.
func (n *Node) Drain() {
	for _, pod := range slices.Clone(n.Pods) {
		if pod.OwnerKind != "DaemonSet" {
			n.removePod(pod)
		}
	}
}

// Runs reports whether the pod still runs, and has come to no harm.
func (p *Pod) Runs() bool {
	return p.Sandbox.GetState() == cri.PodSandboxState_SANDBOX_READY && !p.Harmed
}

func (n *Node) disturbPods() {
	for _, pod := range n.Pods {
		pod.Harmed = pod.Harmed || !n.Holds("nodekiln-freeze.service")
	}
}

// find takes the id of a sandbox or of a container.
func (n *Node) find(id string) (*Pod, *cri.Container, error) {
	for _, pod := range n.Pods {
		if pod.Sandbox.GetId() == id {
			return pod, nil, nil
		}
		for _, c := range pod.Containers {
			if c.GetId() == id {
				return pod, c, nil
			}
		}
	}
	return nil, nil, status.Error(codes.NotFound, id)
}

// runtimeHas looks at the containerd that runs, and at the runc that it would call.
func (n *Node) runtimeHas(fault Fault) bool {
	return hasFault(n.Running(containerdUnit)+n.Read(store.Current+"/runc"), fault)
}

// syncStaticPod is the kubelet's part in a canary's test.
func (n *Node) syncStaticPod() {
	var wanted corev1.Pod
	_ = json.Unmarshal([]byte(n.Read("/etc/kubernetes/manifests/nodekiln-canary.json")), &wanted) // there is mostly none
	for _, pod := range slices.Clone(n.Pods) {
		if name := pod.Sandbox.GetMetadata().GetName(); name == wanted.Name {
			return
		} else if strings.HasPrefix(name, "nodekiln-canary-") {
			n.removePod(pod)
		}
	}
	if wanted.Name != "" && n.units[kubeletUnit] != nil && !n.runtimeHas(HasNoNetwork) && !n.runtimeHas(StartsNoContainer) {
		pod := n.addSandbox(&cri.PodSandboxConfig{Metadata: &cri.PodSandboxMetadata{Name: wanted.Name}, Labels: wanted.Labels})
		pod.addContainer("canary").State = cri.ContainerState_CONTAINER_RUNNING
	}
}
