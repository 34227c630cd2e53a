//go:build lab

package clusters

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/settings"
	"github.com/nodekiln/nodekiln/test/fakecloud"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// twoParts has the shape of nodeadm's documented example of a merge.
const twoParts = `MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="b"

--b
Content-Type: application/node.eks.aws

apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  cluster: {name: old, apiServerEndpoint: %q, certificateAuthority: %s, cidr: %s}
  kubelet:
    config: {podPidsLimit: 1000, evictionHard: {imagefs.available: 0%%}, registryBurst: 20}
    flags: [--node-labels=a.example/first=1]
--b
Content-Type: application/node.eks.aws

apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  cluster: {name: %s}
  kubelet:
    config: {podPidsLimit: 2000, evictionHard: {nodefs.available: 0%%}}
    flags: [--node-labels=a.example/second=2]
--b--
`

// differences are the settings in which the two are meant to differ. docs/eks.md lists them.
var differences = []string{
	// nodeadm writes out the kubelet's own defaults.
	"address", "authentication", "authorization", "cgroupRoot", "readOnlyPort",
	// That release of nodeadm is older than the kubelet's gates, and than its graceful shutdown.
	"featureGates", "shutdownGracePeriod", "shutdownGracePeriodCriticalPods",
	"kubeReservedCgroup", "systemReservedCgroup", "logging", "protectKernelDefaults", "tlsCipherSuites",
	"resolvConf", "rotateCertificates", "staticPodPath",
}

func readSettings(t *testing.T, node lab.Node, file string) (s api.KubeletSettings) {
	t.Helper()
	lab.Must(t, yaml.Unmarshal([]byte(node.Sh("cat "+file).Out(t)), &s))
	return s
}

func TestEKSKubeletIsSetUpAsNodeadmWould(t *testing.T) {
	e := lab.NewEKS(t)
	userData := fmt.Sprintf(twoParts, e.Join.Server, base64.StdEncoding.EncodeToString([]byte(e.CA(t))), lab.EKSServices, lab.EKSName)
	for _, size := range []string{"t3.medium", "m5.large"} {
		instance := &fakecloud.Instance{ID: "i-0000000" + size[1:2], Type: size, Role: lab.EKSRole, UserData: userData}
		node := e.Launch(t, lab.Example(t).Disk(), instance)
		node.Config.Kubelet = nil
		node.Configure(t, node.Config)
		awaitNode(t, e.Cluster, node.Name)
		ours, flags := readSettings(t, node, lab.KubeletConfig), node.Sh("cat /var/lib/kubelet/kubeadm-flags.env").Out(t)

		lab.Run("cp", lab.Tool("nodeadm/nodeadm"), node.Path("/root")).Out(t)
		node.Sh("systemctl stop nodekiln-agent; export AWS_EC2_METADATA_SERVICE_ENDPOINT=" + node.Config.MetadataURL +
			" AWS_ENDPOINT_URL=" + node.Config.Cluster.EKS.EC2URL + " ECR_CREDENTIAL_PROVIDER_BIN_PATH=/bin/true;" +
			"/root/nodeadm init --skip run --daemon kubelet").Out(t)
		theirs := settings.OverlayKubelet(readSettings(t, node, "/etc/kubernetes/kubelet/config.json"),
			readSettings(t, node, "/etc/kubernetes/kubelet/config.json.d/00-nodeadm.conf"))

		for _, name := range slices.Sorted(maps.Keys(settings.OverlayKubelet(ours, theirs))) {
			if a, b := compact(t, ours[name]), compact(t, theirs[name]); a != b && !slices.Contains(differences, name) {
				t.Errorf("on a %s, %s is %s, and nodeadm has %s", size, name, a, b)
			}
		}
		if ours["maxPods"] == nil || ours["kubeReserved"] == nil || string(ours["podPidsLimit"]) != "2000" {
			t.Errorf("got %s", ours)
		}
		both := []string{"--node-ip=" + node.Address, "--cloud-provider=external", "a.example/first=1", "a.example/second=2"}
		lab.Contains(t, flags, both...)
		lab.Contains(t, node.Sh("cat /etc/eks/kubelet/environment").Out(t), both...)
	}
}

// compact sorts the keys too.
func compact(t *testing.T, value json.RawMessage) string {
	t.Helper()
	text, err := yaml.JSONToYAML(value)
	lab.Must(t, err)
	return strings.TrimSpace(string(text))
}
