package fakenode

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"os"
	"testing"

	"k8s.io/client-go/util/keyutil"

	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/api"
)

// NewKubeadm returns a machine that kubeadm has joined, with the distro's own packages. It is bound to Pool.
func NewKubeadm(t *testing.T) *Node {
	t.Helper()
	n := NewVendor(t)
	n.Must(os.Remove(n.ConfigPath()))
	for file, name := range map[string]api.ComponentName{
		"/usr/bin/containerd": api.Containerd, "/usr/bin/containerd-shim-runc-v2": api.Containerd, "/usr/bin/runc": api.Runc,
		"/usr/bin/kubelet": api.Kubelet, "/opt/cni/bin/loopback": api.CNI,
	} {
		n.WriteProgram(file, fmt.Sprint(name, " ", BakedVersions[name]))
	}
	n.Write("/usr/lib/systemd/system/"+containerdUnit, "[Service]\nExecStart=/usr/bin/containerd\nKillMode=process\n")
	n.Write("/usr/lib/systemd/system/"+kubeletUnit, "[Service]\nExecStart=/usr/bin/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf\n")
	n.Outputs["sh -c"] = "containerd\nkubelet\n"

	c := n.Cluster
	key, err := keyutil.MarshalPrivateKeyToPEM(c.key)
	n.Must(err)
	own := c.sign(&x509.Certificate{Subject: pkix.Name{CommonName: "system:node:" + Name}}, c.key.Public())
	n.Write(kube.CredentialFile, string(encode(own))+string(key))
	n.Write(kube.CAFile, c.CA())
	n.Write("/etc/kubernetes/kubelet.conf", c.kubeconfig())
	c.Record = &api.KilnNode{Spec: api.KilnNodeSpec{Pool: Pool, Adopted: true}}
	n.Must(n.Start(containerdUnit), n.Start(kubeletUnit))
	return n
}
