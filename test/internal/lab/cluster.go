package lab

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
)

// Cluster is a control plane as kubeadm sets it up, with nothing of nodekiln in it.
type Cluster struct {
	client.Client

	// Join holds kubeadm's default token.
	Join  api.Cluster
	Admin *rest.Config
	// Etcd is its URL.
	Etcd string

	dir string
}

// ClusterDNS is the address that kubeadm derives from the lab's service range.
const ClusterDNS = "10.112.0.10"

// ServerName is in the API server's certificate. No resolver knows it.
const ServerName = "api.lab.example"

// stockToken has a secret that no program holds by chance, because a test searches the files of a node for it.
const stockToken = "stock1.q7vx3kz9wm2hj5rn"

const kubeadmConfig = `
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %[1]s, bindPort: %[2]d}
nodeRegistration: {name: control-plane, criSocket: "unix:///run/containerd/containerd.sock"}
bootstrapTokens: [{token: %[3]s}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %[4]s
certificatesDir: %[5]q
apiServer: {certSANs: ["` + Gateway6 + `", ` + ServerName + `]}
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: 10.112.0.0/16}
`

var clusters atomic.Int32

// NewCluster starts etcd and the three programs of the control plane.
func NewCluster(t T, controllerManagerFlags ...string) *Cluster {
	t.Helper()
	return Plane{ControllerManagerFlags: controllerManagerFlags}.Start(t)
}

// Plane says how a control plane differs from the usual one.
type Plane struct {
	APIServerFlags, ControllerManagerFlags []string
	// Bare leaves out the controller manager and the scheduler.
	Bare bool
	// Unrestricted leaves out NodeRestriction.
	Unrestricted bool
}

// Start returns once the API server is set up.
func (p Plane) Start(t T) *Cluster {
	t.Helper()
	port := 6440 + 3*clusters.Add(1)
	c := &Cluster{
		dir: Dir(t, "cluster"), Join: api.Cluster{Server: fmt.Sprintf("https://%s:%d", Gateway, port), Token: stockToken},
	}
	c.Etcd = fmt.Sprint("http://127.0.0.1:", port+1)
	config := WriteFile(t, c.path("kubeadm.yaml"),
		fmt.Sprintf(kubeadmConfig, Gateway, port, c.Join.Token, Run("kubeadm", "version", "-o", "short").Out(t), c.path("pki")))
	Run("kubeadm", "init", "phase", "certs", "all", "--config", config).Out(t)
	for _, user := range []string{"super-admin", "controller-manager", "scheduler"} {
		Run("kubeadm", "init", "phase", "kubeconfig", user, "--config", config, "--kubeconfig-dir", c.dir).Out(t)
	}
	WriteFile(t, c.path("pki/trusted.crt"), ReadFile(t, c.path("pki/ca.crt")))
	serve := func(commandLine string, more ...string) {
		words := strings.Fields(commandLine)
		cmd := Command(words[0], append(words[1:], more...)...)
		cmd.Dir = c.dir
		Start(t, cmd)
	}
	serve(fmt.Sprintf(`etcd --data-dir etcd --unsafe-no-fsync --quota-backend-bytes 8000000000 --listen-client-urls http://127.0.0.1:%[1]d
		--advertise-client-urls http://127.0.0.1:%[1]d --listen-peer-urls http://127.0.0.1:%[2]d`, port+1, port+2))
	if !p.Unrestricted {
		p.APIServerFlags = append(p.APIServerFlags, "--enable-admission-plugins", "NodeRestriction")
	}
	serve(fmt.Sprintf(`kube-apiserver --advertise-address %[1]s --bind-address %[1]s --secure-port %[2]d
		--etcd-servers http://127.0.0.1:%[3]d
		--authorization-mode Node,RBAC --enable-bootstrap-token-auth --allow-privileged
		--client-ca-file pki/trusted.crt --tls-cert-file pki/apiserver.crt --tls-private-key-file pki/apiserver.key
		--kubelet-client-certificate pki/apiserver-kubelet-client.crt --kubelet-client-key pki/apiserver-kubelet-client.key
		--kubelet-preferred-address-types InternalIP --service-cluster-ip-range 10.112.0.0/16
		--service-account-issuer https://kubernetes.default.svc --service-account-key-file pki/sa.pub
		--service-account-signing-key-file pki/sa.key`,
		Gateway, port, port+1), p.APIServerFlags...)
	Eventually(t, "the API server", func() error { return c.Kubectl("get", "--raw", "/readyz").Err() })
	if !p.Bare {
		serve(`kube-controller-manager --kubeconfig controller-manager.conf --secure-port 0 --leader-elect=false
		--use-service-account-credentials
		--controllers *,bootstrapsigner,tokencleaner --cluster-signing-cert-file pki/ca.crt --cluster-signing-key-file pki/ca.key
		--root-ca-file pki/ca.crt --service-account-private-key-file pki/sa.key --flex-volume-plugin-dir flex`, p.ControllerManagerFlags...)
		serve(`kube-scheduler --kubeconfig scheduler.conf --secure-port 0 --leader-elect=false`)
	}
	for _, phase := range [][]string{{"upload-config", "all"}, {"bootstrap-token"}} {
		Run("kubeadm", append(append([]string{"init", "phase"}, phase...), "--config", config, "--kubeconfig", c.Kubeconfig())...).Out(t)
	}
	// kubeadm makes this with admin.conf. The API server needs it to read a pod's log.
	c.Kubectl("create", "clusterrolebinding", "kubeadm:cluster-admins", "--clusterrole", "cluster-admin", "--group",
		"kubeadm:cluster-admins").Out(t)
	c.connect(t)
	return c
}

func (c *Cluster) connect(t T) {
	t.Helper()
	log.SetLogger(logr.Discard())
	cas, errCA := cert.CertsFromFile(c.path("pki/ca.crt"))
	admin, errAdmin := clientcmd.BuildConfigFromFlags("", c.Kubeconfig())
	Must(t, errors.Join(errCA, errAdmin, api.AddToScheme(scheme.Scheme)))
	admin.QPS = -1
	c.Admin, c.Join.CAHash, c.Client = admin, cluster.Pin(cas[0]), Connect(t, admin)
}

// Connect makes a client for some user.
func Connect(t T, config *rest.Config) client.Client {
	t.Helper()
	kube, err := client.New(config, client.Options{})
	Must(t, err)
	return kube
}

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }

// NodeKubeconfig returns the text of one that has a node's certificate.
func (c *Cluster) NodeKubeconfig(t T, name string) string {
	t.Helper()
	return Run("kubeadm", "kubeconfig", "user", "--config", c.path("kubeadm.yaml"), "--org", "system:nodes",
		"--client-name", "system:node:"+name).Out(t)
}

// Kubeconfig returns the path of the administrator's.
func (c *Cluster) Kubeconfig() string { return c.path("super-admin.conf") }

// Kubectl runs kubectl as the administrator.
func (c *Cluster) Kubectl(args ...string) Result {
	return Run("kubectl", append([]string{"--kubeconfig", c.Kubeconfig(), "--cache-dir", c.path("cache")}, args...)...)
}

// Nodekiln runs a command that talks to the cluster.
func (c *Cluster) Nodekiln(args ...string) Result {
	return Run("nodekiln", append(args, "--kubeconfig", c.Kubeconfig())...)
}

// ApplyYAML runs kubectl apply.
func (c *Cluster) ApplyYAML(t T, text string) Result {
	t.Helper()
	return c.Kubectl("apply", "-f", WriteFile(t, filepath.Join(Dir(t, "apply"), "objects.yaml"), text))
}
