package fakenode

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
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

	n.writeCredentials()
	n.Cluster.Record = &api.KilnNode{Spec: api.KilnNodeSpec{Pool: Pool, Adopted: true}}
	n.Must(n.Start(containerdUnit), n.Start(kubeletUnit))
	return n
}

// NewForKubeadm is New with kubeadm in the image, and with no NodeConfig.
func NewForKubeadm(t *testing.T) *Node {
	t.Helper()
	n := New(t)
	set, r := n.Current(), NewRelease(api.Kubeadm, BakedVersions[api.Kubelet])
	set.Components[api.Kubeadm] = api.Release{Version: r.Version, SHA256: r.SHA256}
	n.Must(os.Remove(n.ConfigPath()), n.Store().Unpack(api.Kubeadm, r.SHA256, bytes.NewReader(r.File)))
	id, err := n.Store().Add(set)
	n.Must(err, n.Store().Switch(id))
	n.Config.Cluster, n.Config.Pool = api.Cluster{From: api.FromKubeadm}, ""
	return n
}

// KubeadmJoin writes what that command does, and starts the kubelet.
func (n *Node) KubeadmJoin() error {
	n.writeCredentials()
	n.Write(KubeletConfig, "kind: KubeletConfiguration\nmaxPods: 50\n")
	n.Write("/var/lib/kubelet/kubeadm-flags.env", "KUBELET_KUBEADM_ARGS=--provider-id=lab\n")
	return n.Start(kubeletUnit)
}

// KubeadmReset undoes that.
func (n *Node) KubeadmReset() error {
	n.Crash(kubeletUnit)
	return errors.Join(os.RemoveAll(n.Path("/var/lib/kubelet")), os.Remove(n.Path(kube.KubeconfigFile)), os.Remove(n.Path(kube.CAFile)))
}

func (n *Node) writeCredentials() {
	c := n.Cluster
	key, err := keyutil.MarshalPrivateKeyToPEM(c.key)
	n.Must(err)
	own := c.sign(&x509.Certificate{Subject: pkix.Name{CommonName: "system:node:" + Name}}, c.key.Public())
	n.Write(kube.CredentialFile, string(encode(own))+string(key))
	n.Write(kube.CAFile, c.CA())
	n.Write(kube.KubeconfigFile, c.kubeconfig())
}
