package lab

import (
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// kubeletUnit starts the kubelet as kubeadm expects. The lab's cluster names its CA by a path that only the control plane has.
const kubeletUnit = `[Unit]
After=containerd.service
[Service]
Environment="ACCESS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=/usr/bin/kubelet $ACCESS --config /var/lib/kubelet/config.yaml --client-ca-file /etc/kubernetes/pki/ca.crt \
	"--eviction-hard=nodefs.available<0%%,imagefs.available<0%%" $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
Restart=always
RestartSec=1
[Install]
WantedBy=multi-user.target
`

// ownRuntime has a mirror, and a handler that wraps runc as NVIDIA's does.
const ownRuntime = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + PauseImage + `"
restrict_oom_score_adj = true
cni.bin_dir = "/opt/cni/bin"
registry.config_path = "/etc/containerd/certs.d"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {SystemdCgroup = true}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.gpu]
runtime_type = "io.containerd.runc.v2"
options = {SystemdCgroup = true, BinaryName = "/usr/local/bin/gpu-runtime"}
`

// JoinByKubeadm returns a node with nothing of nodekiln on it but the agent's file in /root. Debian's containerd package runs its pods.
// It pulls from mirrored.example through mirror, and its handler "gpu" notes in /run/gpu-runc which runc it calls.
func (c *Cluster) JoinByKubeadm(t T, name, mirror string) *Container {
	t.Helper()
	example, _, err := spec.Load[*api.Image](Repository(t, "examples/lab/image.yaml"))
	Must(t, err)
	node := NewContainer(t, VendorImage(t), name, func(n *Container) {
		Run("sh", "-ec", `cd "$0"; cp "$1"/*.deb "$2/pause.tar" "$2/workload.tar" "$3" root
			cp "$2/kubernetes/kubeadm" "$2/kubernetes/kubelet" usr/bin
			mkdir -p opt/cni/bin; tar -C opt/cni/bin -xf "$2/bookworm/cni.tgz"`, n.Path("/"), Tool("packaged"), work("parts"),
			work("bin/nodekiln-agent")).Out(t)
		for file, content := range map[string]string{
			example.Files[0].Path:                 example.Files[0].Content,
			"/etc/systemd/system/kubelet.service": kubeletUnit,
			"/etc/default/kubelet":                "KUBELET_EXTRA_ARGS=--image-gc-high-threshold=100 --max-pods=42 --resolv-conf=\n",
			"/root/config.toml":                   ownRuntime,

			"/etc/containerd/certs.d/mirrored.example/hosts.toml": `[host."` + mirror + `"]`,
			"/usr/local/bin/gpu-runtime":                          "#!/bin/sh\ncommand -v runc >/run/gpu-runc\nexec runc \"$@\"\n",
		} {
			WriteFile(t, n.Path(file), content)
		}
	})
	node.Sh(`chmod 755 /usr/local/bin/gpu-runtime; dpkg -i /root/*.deb; cp /root/config.toml /etc/containerd; systemctl restart containerd
		systemctl enable kubelet
		for image in pause workload; do ctr -n k8s.io image import /root/$image.tar; done; echo 127.0.1.1 ` + name + ` >>/etc/hosts
		kubeadm join ` + strings.TrimPrefix(c.Join.Server, "https://") + ` --token ` + c.Join.Token + ` --discovery-token-ca-cert-hash ` +
		c.Join.CAHash + ` --ignore-preflight-errors all`).Out(t)
	c.AwaitReady(t, name)
	return node
}

// WithKubeadm pins kubeadm in an Image.
func WithKubeadm(image *api.Image) {
	image.Components[api.Kubeadm] = api.Component{Version: Kubeadm.Version, URL: "parts/" + Kubeadm.File}
}

// ClusterOn returns the cluster that `kubeadm init` has made on a node.
func ClusterOn(t T, n *Container) *Cluster {
	t.Helper()
	c := &Cluster{dir: Dir(t, "cluster"), Join: api.Cluster{Server: "https://" + n.Address + ":6443"}}
	Run("cp", "-r", n.Path("/etc/kubernetes/pki"), n.Path("/etc/kubernetes/super-admin.conf"), c.dir).Out(t)
	c.connect(t)
	return c
}

// UseStockPaths has the kubelet-config name the CA where nodes have it, as that of any other cluster does.
func (c *Cluster) UseStockPaths(t T) {
	t.Helper()
	config := c.Kubectl("get", "configmap", "-n", "kube-system", "kubelet-config", "-o", "json").Out(t)
	c.ApplyYAML(t, strings.ReplaceAll(config, c.path("pki"), "/etc/kubernetes/pki")).Out(t)
}
