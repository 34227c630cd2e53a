package main

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// serveDNS knows no name. While it is dead, it takes each query and never answers.
func serveDNS(t lab.T) (dead *atomic.Bool) {
	conn, err := new(net.ListenConfig).ListenPacket(context.Background(), "udp", lab.Gateway+":53")
	lab.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	dead = new(atomic.Bool)
	go func() {
		for message := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(message)
			if err != nil {
				return
			}
			message[2], message[3] = 0x81, 0x83
			if !dead.Load() { // a reply, and NXDOMAIN
				_, _ = conn.WriteTo(message[:n], from) // the client asks again
			}
		}
	}()
	return dead
}

// untilReady returns the time from the call of start to a Node that is Ready and takes pods of its pool.
func untilReady(t lab.T, c *lab.Cluster, name string, start func()) time.Duration {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	var nodes corev1.NodeList
	kube, err := client.NewWithWatch(c.Admin, client.Options{})
	lab.Must(t, err)
	lab.Must(t, kube.List(ctx, &nodes))
	watch, err := kube.Watch(ctx, &nodes, since(nodes.ResourceVersion), client.MatchingFields{"metadata.name": name})
	lab.Must(t, err)
	defer watch.Stop()
	began, ready := time.Now(), make(chan time.Duration, 1)
	go func() {
		defer close(ready)
		for event := range watch.ResultChan() {
			if node, ok := event.Object.(*corev1.Node); ok && cluster.Ready(node) && !cluster.Starting(node) {
				ready <- time.Since(began)
				return
			}
		}
	}()
	start()
	took, ok := <-ready
	if !ok {
		t.Fatalf("%s did not become Ready", name)
	}
	return took
}

// forKubeadm is the drop-in that kubeadm's packages bring, for the lab's paths.
const forKubeadm = `[Service]
ExecStart=
ExecStart=/opt/nodekiln/current/kubelet --config /var/lib/kubelet/config.yaml --kubeconfig /etc/kubernetes/kubelet.conf \
	--bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf --client-ca-file /etc/kubernetes/pki/ca.crt $KUBELET_KUBEADM_ARGS
`

// standBy boots a node whose containerd runs and has its images, and of which the cluster knows nothing.
func standBy(t lab.T, c *lab.Cluster, name string) *lab.Container {
	node := lab.NewContainer(t, lab.Example(t).Disk(), name)
	nowhere := c.Join
	nowhere.Server = "https://" + lab.Gateway + ":1"
	node.Sh("systemctl stop nodekiln-up.path; rm /etc/resolv.conf; echo nameserver " + lab.Gateway + " >/etc/resolv.conf").Out(t)
	node.Configure(t, lab.ContainerConfig(nowhere, ""))
	node.Sh("systemctl start nodekiln-up").Out(t)
	lab.AwaitOutput(t, node, "nodekiln-agent status", "reaching the API server")
	node.Sh("systemctl stop nodekiln-up").Out(t)
	return node
}

func joins(b *bench) {
	c, dead := lab.NewCluster(b), serveDNS(b)
	var count int
	// Each side gets a node of its own, which is gone before the next one boots.
	side := func(deadResolver bool, prepare func(lab.T, *lab.Container) string) func() time.Duration {
		return func() (took time.Duration) {
			count++
			ok := lab.Script(func(t lab.T) {
				node := standBy(t, c, fmt.Sprint("node-", count))
				join := prepare(t, node)
				node.Sh("sed -i '/# nodekiln$/d' /etc/hosts; sync; sleep 1").Out(t)
				dead.Store(deadResolver)
				defer dead.Store(false)
				took = untilReady(t, c, node.Name, func() { node.Sh("timeout 100 " + join).Out(t) })
			})
			if !ok {
				b.Fatalf("a join failed")
			}
			return took
		}
	}
	ours := func(t lab.T, node *lab.Container) string {
		node.Configure(t, lab.ContainerConfig(c.Join, ""))
		node.Sh("/opt/nodekiln/current/kubelet --version").Out(t)
		return "nodekiln-agent up"
	}
	kubeadm := func(t lab.T, node *lab.Container) string {
		lab.WriteFile(t, node.Path("/etc/systemd/system/kubelet.service.d/kubeadm.conf"), forKubeadm)
		lab.Run("cp", lab.Tool("kubernetes/kubeadm"), node.Path("/usr/bin")).Out(t)
		node.Sh("systemctl daemon-reload; kubeadm version; kubelet --version").Out(t)
		return fmt.Sprint("kubeadm join ", strings.TrimPrefix(c.Join.Server, "https://"), " --token ", c.Join.Token,
			" --discovery-token-ca-cert-hash ", c.Join.CAHash, " --ignore-preflight-errors all")
	}
	// A join is short, and the kubelet's own polls scatter it, so it gets more rounds.
	times := b.alternate(2*b.rounds+1, side(false, ours), side(false, kubeadm), side(true, ours))
	b.ratio("join_ratio", times[0], times[1], "kubeadm join")
	b.ratio("join_dead_dns_ratio", times[2], times[0], "a live resolver")
}
