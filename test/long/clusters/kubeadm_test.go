//go:build lab

package clusters

import (
	"fmt"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/oci"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// planeImage returns an archive of one image with every program of a control plane, and the loader that some builds of them need.
func planeImage(t *testing.T) string {
	t.Helper()
	dir := lab.Dir(t, "plane")
	lab.Run("sh", "-ec", `cd "$0"; mkdir -p root/bin root/tmp
		cp "$1"/kube-apiserver "$1"/kube-controller-manager "$1"/kube-scheduler "$2" root/bin
		cp --parents -L /lib64/ld-linux-x86-64.so.2 root
		tar -C root -c . | gzip -1 >layer.tgz`, dir, lab.Tool("kubernetes"), lab.Tool("etcd/etcd")).Out(t)
	layer, err := tarball.LayerFromFile(dir + "/layer.tgz")
	lab.Must(t, err)
	image, err := oci.FromLayer(layer, "amd64", v1.Config{Env: []string{"PATH=/bin"}})
	lab.Must(t, err)
	lab.Must(t, oci.Save(dir+"/plane.tar", "registry.example/lab/plane:1", image))
	return dir + "/plane.tar"
}

// importPlane runs before kubeadm, and so needs containerd by then.
const importPlane = `
preKubeadmCommands:
  - ctr -n k8s.io image import /root/plane.tar
  - for name in kube-apiserver kube-controller-manager kube-scheduler; do
    ctr -n k8s.io image tag registry.example/lab/plane:1 registry.example/lab/$name:v1.34.3; done
  - ctr -n k8s.io image tag registry.example/lab/plane:1 registry.example/lab/etcd:3.6.17
`

const noPull = inContainer + ", imagePullPolicy: Never"

// kubeadmCluster is one whose every node has the same image of ours.
type kubeadmCluster struct {
	*lab.Cluster

	mirror        lab.Mirror
	disk          lab.Disk
	image         string
	first, worker *lab.Container
}

func (k *kubeadmCluster) bootPlane(t *testing.T, name, form string, config func(*lab.Container) string) *lab.Container {
	t.Helper()
	node := lab.NewContainer(t, k.disk, name, func(n *lab.Container) {
		lab.Run("cp", k.image, n.Path("/root")).Out(t)
		lab.WithUserData(t, generate(t, "capi", config(n)+importPlane, form, lab.Kubeadm.Version))(n)
	})
	lab.AwaitOutput(t, node, "cat "+successFile+" || tail /var/log/cloud-init-output.log /var/log/pods/*/*/*", "success\n")
	lab.AwaitUp(t, node)
	return node
}

func TestClusterAPIOneImageServesAWholeCluster(t *testing.T) {
	k := &kubeadmCluster{mirror: lab.NewMirror(t), image: planeImage(t)}
	k.disk = k.mirror.Disk(t, lab.Unpatched, lab.WithKubeadm)
	k.first = k.bootPlane(t, "cp-1", "init", func(n *lab.Container) string {
		return fmt.Sprintf(`
files: [%s]
clusterConfiguration: {controlPlaneEndpoint: "%s:6443", imageRepository: registry.example/lab, etcd: {local: {imageTag: 3.6.17}}}
initConfiguration: {nodeRegistration: {name: %q, %s}, skipPhases: [addon]}`, containerConfig(t), n.Address, byTemplate, noPull)
	})
	k.Cluster = lab.ClusterOn(t, k.first)
	k.Join.Token = k.first.Sh("kubeadm token create").Out(t)
	lab.Await(t, k.Cluster, "cp-1", "to be Ready", cluster.Ready)
	k.InstallController(t)
	setMembers(t, k.Cluster, "nodeLabels: {"+memberLabel+": web}")
	k.AwaitControllers(t, 1)

	k.worker = lab.NewContainer(t, k.disk, "worker")
	_ = t.Run("a person types kubeadm join", k.typesJoin) &&
		t.Run("repairs and kubeadm upgrade leave each other alone", k.upgrades) &&
		t.Run("a pool's config lies over kubeadm's", k.takesConfig) &&
		t.Run("a patch of the kubelet moves kubeadm along", k.movesKubeadm) &&
		t.Run("kubeadm reset lasts, and the machine can join again", k.resets) &&
		t.Run("a second machine joins the control plane, and the first takes a patch", k.growsPlane)
}

func (k *kubeadmCluster) typesJoin(t *testing.T) {
	k.worker.Configure(t, lab.ContainerConfig(api.Cluster{From: api.FromKubeadm}, ""))
	k.worker.Sh(fmt.Sprintf("kubeadm join %s --token %s --discovery-token-ca-cert-hash %s --ignore-preflight-errors SystemVerification",
		strings.TrimPrefix(k.Join.Server, "https://"), k.Join.Token, k.Join.CAHash)).Out(t)
	lab.Eventually(t, "the worker's Node", func() error { return k.Kubectl("label", "node", "worker", memberLabel+"=web").Err() })
	awaitPool(t, k.Cluster, "worker")
	lab.AwaitUp(t, k.worker)
	k.Kubectl("delete", "pod", "first", "--ignore-not-found", "--force").Out(t)
	k.RunPod(t, "first", "worker")
	lab.Eventually(t, "a clean bill", func() error { return k.worker.Sh("nodekiln-agent doctor").Err() })
}

func (k *kubeadmCluster) awaitCapacity(t *testing.T, pods int64) {
	t.Helper()
	lab.Await(t, k.Cluster, "worker", fmt.Sprint("to take ", pods, " pods"), func(n *corev1.Node) bool {
		return n.Status.Capacity.Pods().Value() == pods
	})
}

func (k *kubeadmCluster) upgrades(t *testing.T) {
	config := k.Kubectl("get", "configmap", "-n", "kube-system", "kubelet-config", "-o", "json").Out(t)
	k.ApplyYAML(t, strings.Replace(config, `kind: KubeletConfiguration\n`, `kind: KubeletConfiguration\nmaxPods: 77\n`, 1)).Out(t)
	k.worker.Sh("kubeadm upgrade node; systemctl restart kubelet").Out(t)
	k.awaitCapacity(t, 77)
	lab.AwaitUp(t, k.worker)

	const kubeadms = "cat /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env /etc/kubernetes/kubelet.conf"
	before := k.worker.Sh(kubeadms).Out(t)
	k.worker.Sh("rm /etc/kubernetes/nodekiln.conf.d/*; systemctl stop kubelet").Out(t)
	lab.AwaitOutput(t, k.worker, "cat /etc/kubernetes/nodekiln.conf.d/*; systemctl show -p ActiveState kubelet", "evictionHard", "=active")
	if after := k.worker.Sh(kubeadms).Out(t); after != before {
		t.Errorf("a repair has changed kubeadm's files from\n%s\nto\n%s", before, after)
	}
}

func (k *kubeadmCluster) fleet(t *testing.T) *lab.Fleet {
	t.Helper()
	f := &lab.Fleet{Cluster: k.Cluster, Mirror: k.mirror}
	f.SetRules(t, `{"soak": "2s"}`)
	return f
}

func (k *kubeadmCluster) takesConfig(t *testing.T) {
	f := k.fleet(t)
	f.SetConfig(t, "kubelet: {maxPods: 88}")
	k.awaitCapacity(t, 88)
	f.Wait().Out(t)
}

func (k *kubeadmCluster) movesKubeadm(t *testing.T) {
	f := k.fleet(t)
	kubelet, kubeadm := lab.Kubelet.Altered(t, `echo >>"$0"`), lab.Kubeadm.Altered(t, `echo >>"$0"`)
	lab.Refused(t, f.Rollout("start", k.mirror.Offer(t, kubelet)...), 2, "moves along with the kubelet")
	// Without the flag that names its version.
	f.Rollout("start", append(k.mirror.Offer(t, kubelet), k.mirror.Offer(t, kubeadm)[2:]...)...).Out(t)
	f.Wait().Out(t)
	lab.Contains(t, k.worker.Sh("sha256sum /opt/nodekiln/current/kubeadm /opt/nodekiln/current/kubelet; kubeadm version").Out(t),
		kubeadm.Digest(t), kubelet.Digest(t), lab.Kubeadm.Version)
}

func (k *kubeadmCluster) resets(t *testing.T) {
	lab.Refused(t, k.worker.Sh("nodekiln-agent reset --yes"), 2, "run `kubeadm reset` first")
	k.worker.Sh("kubeadm reset --force").Out(t)
	lab.AwaitOutput(t, k.worker, lab.StatusCommand+"; systemctl show -p ActiveState nodekiln-agent", "not joined", "has yet to run",
		"=inactive")
	k.worker.Sh("! systemctl is-active kubelet; ! test -e /etc/kubernetes/kubelet.conf").Out(t)
	k.Kubectl("delete", "node", "worker").Out(t)
	k.typesJoin(t)
	k.awaitCapacity(t, 88)
}

func (k *kubeadmCluster) growsPlane(t *testing.T) {
	files := containerConfig(t)
	for _, name := range strings.Fields("ca.crt ca.key sa.key sa.pub front-proxy-ca.crt front-proxy-ca.key etcd/ca.crt etcd/ca.key") {
		path := "/etc/kubernetes/pki/" + name
		files += fmt.Sprintf(", {path: %s, permissions: '0600', content: %q}", path, lab.ReadFile(t, k.first.Path(path)))
	}
	k.bootPlane(t, "cp-2", "plane", func(*lab.Container) string {
		return joinConfiguration(k.Join, byTemplate, noPull) + "  controlPlane: {}\nfiles: [" + files + "]"
	})
	lab.Eventually(t, "the second control plane", func() error {
		return k.Kubectl("wait", "-n", "kube-system", "pod/etcd-cp-2", "pod/kube-apiserver-cp-2", "--for", "condition=Ready").Err()
	})
	k.Kubectl("label", "node", "cp-1", memberLabel+"=web").Out(t)
	awaitPool(t, k.Cluster, "cp-1")
	k.fleet(t).Wait().Out(t)
	patches(t, k.Cluster, k.mirror, k.first)
}
