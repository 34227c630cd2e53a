package lab

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
)

// AddControlPlaneNode joins a container node with kubeadm's token, and marks it as kubeadm would.
func (c *Cluster) AddControlPlaneNode(t T, name string) *Container {
	t.Helper()
	node := NewContainer(t, Example(t).Disk(), name)
	node.Configure(t, ContainerConfig(c.Join, ""))
	c.AwaitReady(t, name)
	c.Kubectl("taint", "node", name, "node-role.kubernetes.io/control-plane:NoSchedule").Out(t)
	c.Kubectl("label", "node", name, "node-role.kubernetes.io/control-plane=").Out(t)
	return node
}

// InstallController applies the printed manifests and the example pool.
func (c *Cluster) InstallController(t T) {
	t.Helper()
	c.installController(t, "nodekiln")
}

func (c *Cluster) installController(t T, nodekiln string) {
	t.Helper()
	// The lab has no kube-proxy, and so no kubernetes Service.
	c.ApplyYAML(t, Run(nodekiln, "manifests", "--api-server", c.Join.Server).Out(t)).Out(t)
	Eventually(t, "the pool", func() error { return c.Kubectl("apply", "-f", Repository(t, "examples/lab/pool.yaml")).Err() })
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("--- controller\n%s", c.Kubectl("logs", "-n", "nodekiln-system", "daemonset/nodekiln-controller", "--tail", "20").Stdout)
		}
	})
}

// AwaitControllers waits for that many ready pods of the DaemonSet.
func (c *Cluster) AwaitControllers(t T, count int32) {
	t.Helper()
	Eventually(t, "the controller", func() error {
		var set appsv1.DaemonSet
		err := c.Get(context.Background(), client.ObjectKey{Namespace: "nodekiln-system", Name: "nodekiln-controller"}, &set)
		if err == nil && set.Status.NumberReady != count {
			err = fmt.Errorf("%d pods are ready", set.Status.NumberReady)
		}
		return err
	})
}

// PoolToken returns what `nodekiln token create` prints.
func (c *Cluster) PoolToken(t T, pool string) api.Cluster {
	t.Helper()
	return JSON[api.Cluster](t, c.Nodekiln("token", "create", "--pool", pool, "-o", "json"))
}
