package shutdown_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/agent/internal/apply/shutdown"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
)

func TestPodsEndInTheOrderThatTheyNeedEachOther(t *testing.T) {
	n := booted.New(t)
	n.AddPod("etcd").Sandbox.Annotations = nil
	n.AddPod("cni").Address = ""
	main := n.AddPod("app", "proxy").Containers[1]
	main.Annotations["io.kubernetes.pod.terminationGracePeriod"] = "45"
	main.Annotations["io.kubernetes.container.preStopHandler"] = `{"exec": {"command": ["flush"]}}`
	n.Cluster.Pods["app"] = &corev1.Pod{Spec: corev1.PodSpec{InitContainers: []corev1.Container{{Name: "proxy"}}}}

	m := n.Machine()
	daemon, err := containerd.Connect(m)
	n.Must(err)
	defer daemon.Close()
	n.Must(shutdown.EndPods(t.Context(), m, daemon, n.Config.Cluster.Server))
	fakenode.Contains(t, n.TakeCalls(), "exec flush", "app/main within 45", "app/proxy within 30", "cni/main", "etcd/main")
}
