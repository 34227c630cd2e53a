package main

import (
	"fmt"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/qemu"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// side is one way to make a node. prepare does all that may come before the clock starts, and returns what powers the machine on.
type side struct {
	name    string
	prepare func(t lab.T, node string) (powerOn func() *lab.VM)
}

func ourSide(t lab.T, c *lab.Cluster) side {
	config, disk := lab.Config(c.PoolToken(t, "web"), "web"), lab.Example(t).Disk()
	return side{"ours", func(t lab.T, node string) func() *lab.VM {
		return func() *lab.VM { return lab.NewVM(t, disk, node, config) }
	}}
}

// provisioned holds the files that image-builder adds. Its kubelet does not exit again and again until the join, as the packaged one does.
var provisioned = map[string]string{
	"etc/modules-load.d/kubernetes.conf": "overlay\nbr_netfilter\n",
	"etc/sysctl.d/99-kubernetes.conf":    "net.ipv4.ip_forward = 1\nnet.bridge.bridge-nf-call-iptables = 1\n",
	"etc/containerd/config.toml": `version = 3
[plugins.'io.containerd.cri.v1.images'.pinned_images]
sandbox = '` + lab.PauseImage + `'
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]
SystemdCgroup = true
`,
	"etc/systemd/system/containerd.service": `[Unit]
After=network.target
[Service]
Type=notify
ExecStart=/usr/local/bin/containerd
Delegate=yes
KillMode=process
Restart=always
[Install]
WantedBy=multi-user.target
`,
	"etc/systemd/system/kubelet.service": `[Unit]
ConditionPathExists=/var/lib/kubelet/config.yaml
Wants=network-online.target
After=network-online.target containerd.service
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/local/bin/kubelet --config /var/lib/kubelet/config.yaml --kubeconfig /etc/kubernetes/kubelet.conf \
	--bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=1
[Install]
WantedBy=multi-user.target
`,
}

// inRoot runs a script in the current folder as its root, with no network.
func inRoot(script string) string {
	return `unshare --mount --net --pid --fork sh -ec 'mount -t proc proc proc; mount -t sysfs sysfs sys; mount --rbind /dev dev
		mount -t tmpfs tmpfs run; mount -t tmpfs tmpfs tmp; exec chroot . sh -ec "$0"' '` + script + "'\n"
}

// writeFiles returns a script that writes them below the current folder.
func writeFiles(t lab.T, files map[string]string) string {
	dir := lab.Dir(t, "files")
	for name, content := range files {
		lab.WriteFile(t, dir+"/"+name, content)
	}
	return "cp -r " + dir + "/. .\n"
}

// provision returns our own base, with all its tuning, and on it the example's components and images as image-builder leaves them.
func provision(t lab.T) lab.Disk {
	example := lab.Example(t)
	image, _, err := spec.Load[*api.Image](example.Path("image.yaml"))
	lab.Must(t, err)
	part := func(name api.ComponentName) string { return example.Path(image.Components[name].URL) }
	script := writeFiles(t, provisioned) + writeFiles(t, map[string]string{image.Files[0].Path: image.Files[0].Content}) +
		fmt.Sprintf("mkdir -p opt/cni/bin etc/kubernetes/manifests\n"+
			"tar -C usr/local -xf %s; tar -C opt/cni/bin -xf %s; install %s %s %s usr/local/bin\n",
			part(api.Containerd), part(api.CNI), part(api.Runc), part(api.Kubelet), lab.Kubeadm.Path())
	for _, archive := range append(image.Images, image.SandboxImage) {
		script += "cp " + example.Path(archive) + " root\n"
	}
	return lab.VendorImage(t).Changed(t, script+inRoot(`systemctl enable containerd kubelet
		/usr/lib/systemd/systemd-update-done
		containerd & until ctr version >/dev/null; do sleep 0.1; done
		for archive in /root/*.tar; do ctr -n k8s.io image import "$archive"; rm "$archive"; done
		kill $!; wait`))
}

// joinByKubeadm has the shape of Cluster API's user data. A cloud's resolver knows the machine's name, and the lab's does not.
const joinByKubeadm = `#cloud-config
manage_etc_hosts: localhost
ssh_authorized_keys: [%q]
write_files:
- path: /run/kubeadm/kubeadm-join-config.yaml
  permissions: "0640"
  content: |
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: JoinConfiguration
    discovery:
      bootstrapToken: {apiServerEndpoint: %q, token: %s, caCertHashes: [%q]}
runcmd:
- kubeadm join --config /run/kubeadm/kubeadm-join-config.yaml
`

func peerSide(c *lab.Cluster, disk lab.Disk) side {
	userData := fmt.Sprintf(joinByKubeadm, strings.TrimSpace(lab.AuthorizedKey()), strings.TrimPrefix(c.Join.Server, "https://"),
		c.Join.Token, c.Join.CAHash)
	return side{"peer", func(t lab.T, node string) func() *lab.VM {
		return func() *lab.VM {
			return lab.NewVM(t, disk, node, lab.Config(c.Join, ""), func(m *qemu.Machine) { m.Seed["user-data"] = userData })
		}
	}}
}

// bare leaves only systemd, the network and the two services. sshd starts when the benchmark first logs in.
const bare = `systemctl disable ssh apparmor systemd-resolved systemd-timesyncd grub-common; systemctl enable ssh.socket
	systemctl mask systemd-logind getty.target timers.target systemd-binfmt
	touch /etc/cloud/cloud-init.disabled; ln -s /dev/null /etc/systemd/system-generators/cloud-init-generator
	ln -s /dev/null /etc/systemd/system-generators/netplan
	systemd-machine-id-setup; ssh-keygen -A; useradd --home-dir /home/debian debian; rm /etc/resolv.conf; : >/etc/resolv.conf
	cd /var/lib/kubelet; mkdir pki
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=kubelet -keyout pki/kubelet.key -out pki/kubelet.crt`

func floorSide(c *lab.Cluster, disk lab.Disk) side {
	return side{"floor", func(t lab.T, node string) func() *lab.VM {
		own := disk.Changed(t, writeFiles(t, map[string]string{
			"etc/hostname": node + "\n", "etc/hosts": "127.0.0.1 localhost " + node + "\n",
			"etc/systemd/network/10-lab.network": fmt.Sprintf("[Match]\nName=en*\n[Network]\nAddress=%s/24\nGateway=%s\n",
				lab.NextAddress(), lab.Gateway),
			"etc/kubernetes/kubelet.conf": c.NodeKubeconfig(t, node), "etc/kubernetes/pki/ca.crt": string(c.Admin.CAData),
			"var/lib/kubelet/config.yaml": c.Kubectl("get", "configmap", "-n", "kube-system", "kubelet-config", "-o",
				"jsonpath={.data.kubelet}").Out(t),
			"home/debian/.ssh/authorized_keys": lab.AuthorizedKey(), "etc/sudoers.d/lab": "debian ALL=NOPASSWD:ALL\n",
		})+inRoot(bare))
		t.Cleanup(func() { lab.Run("rm", "-r", string(own)).Out(t) })
		return func() *lab.VM { return lab.NewVM(t, own, node, lab.Config(c.Join, "")) }
	}}
}
