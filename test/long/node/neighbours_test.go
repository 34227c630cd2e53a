//go:build lab

package node

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/fakecloud"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// neighbourhood is a node on the stand-in for AWS, behind a proxy, in a cluster whose kubelets are tuned.
type neighbourhood struct {
	*lab.Cluster

	node   *lab.Container
	config *api.NodeConfig
	name   string
}

// editKubeletConfig runs sed on what the cluster publishes.
func editKubeletConfig(t *testing.T, c *lab.Cluster, script string) {
	t.Helper()
	edited := lab.Run("sh", "-c", `printf '%s\n' "$0" | sed "$1"`,
		c.Kubectl("get", "configmap", "-n", "kube-system", "kubelet-config", "-o", "jsonpath={.data.kubelet}").Out(t), script).Out(t)
	patch, err := json.Marshal(corev1.ConfigMap{Data: map[string]string{"kubelet": edited}})
	lab.Must(t, err)
	c.Kubectl("patch", "configmap", "-n", "kube-system", "kubelet-config", "-p", string(patch)).Out(t)
}

func TestNodeLivesWithItsNeighbours(t *testing.T) {
	n := neighbourhood{Cluster: lab.NewCluster(t), node: lab.NewContainer(t, lab.Example(t).Disk(), "neighbour")}
	editKubeletConfig(t, n.Cluster, "s/cluster.local/corp.example/; $a maxPods: 77\\nregistryBurst: 999")
	instance := &fakecloud.Instance{ID: "i-0aaa", Zone: "eu-west-1a", Type: "t3.medium", Address: n.node.Address}
	n.config, n.name = lab.StartClouds(t).Launch(t, instance).Config(n.Join, ""), instance.Name()
	n.config.Cluster.DNS, n.config.Kubelet["maxPods"] = []string{"10.112.0.53"}, json.RawMessage("42")
	n.config.Proxy = lab.NewProxy(t, http.NotFoundHandler(), "files.example").Settings
	n.config.Proxy.NoProxy = []string{"192.0.2.*", lab.Gateway}
	mirror, _ := lab.StartRegistry(t, lab.Gateway, "lab/workload:1")
	n.config.Containerd.Mirrors = map[string][]string{"registry.example": {"http://" + mirror}}
	n.node.Configure(t, n.config)
	n.AwaitReady(t, n.name)
	lab.AwaitUp(t, n.node)
	// The stand-in needs a way back to the pods, which a cloud's network has.
	lab.Run("ip", "route", "add", "10.244.0.0/24", "via", n.node.Address).Out(t)
	t.Cleanup(func() { lab.Run("ip", "route", "delete", "10.244.0.0/24").Out(t) })
	n.RunPod(t, "plain", n.name)

	t.Run("it takes the cluster's kubelet-config once", n.inherits)
	t.Run("the kubernetes Service is not proxied", n.direct)
	t.Run("a pod's pull of a preloaded tag stands", n.pulls)
	t.Run("LLMNR and mDNS are off, and sshd takes keys only", n.closed)
	t.Run("pods are kept from the metadata service", n.metadata)
	t.Run("a registry cache's file stays", n.cache)
	t.Run("a node that joined with 0.1.0 is left as it was", n.former)
	t.Run("a reset needs a yes, and leaves no secret", n.reset)
	t.Run("a cluster that refused is asked again", n.asksAgain)
}

// podGets has a pod ask for a URL. The lab's pod network has no default route, so the pod is given one first.
func podGets(c *lab.Cluster, node lab.Node, pod, url string) lab.Result {
	node.Sh(`for ns in $(ip netns list | cut -d' ' -f1); do ip -n $ns route replace default via 10.244.0.1; done`)
	return c.Kubectl("exec", pod, "--", "/workload", "get", url)
}

func (n neighbourhood) inherits(t *testing.T) {
	before := n.node.Sh("cat " + lab.KubeletConfig).Out(t)
	lab.Contains(t, before, "registryBurst: 999", "maxPods: 42", "clusterDomain: corp.example", "- 10.112.0.53",
		"clientCAFile: /etc/kubernetes/pki/ca.crt")
	editKubeletConfig(t, n.Cluster, "s/999/1000/")
	if after := n.node.Sh("nodekiln-agent up >/dev/null; cat " + lab.KubeletConfig).Out(t); after != before ||
		strings.Contains(after, ": 0s") {
		t.Errorf("it went from\n%s\nto\n%s", before, after)
	}
}

func (n neighbourhood) direct(t *testing.T) {
	lab.Contains(t, n.node.Sh(`tr '\0' '\n' </proc/$(systemctl show --value -p MainPID containerd)/environ | grep NO_PROXY`).Out(t),
		",192.0.2.0/24,", ",10.112.0.1,", ",.corp.example")
}

func (n neighbourhood) pulls(t *testing.T) {
	const listed = "ctr -n k8s.io images list name==" + lab.WorkloadImage + " | tail -n 1"
	preloaded := strings.Fields(n.node.Sh(listed).Out(t))[2]
	n.RunPod(t, "puller", n.name, func(pod *corev1.PodSpec) { pod.Containers[0].ImagePullPolicy = corev1.PullAlways })
	said := n.node.Sh("nodekiln-agent up; journalctl -u nodekiln-agent;" + listed).Out(t)
	if strings.Contains(said, "imported") || strings.Contains(said, preloaded) || !strings.Contains(said, "pinned=pinned") {
		t.Errorf("it was %s, and the node says:\n%s", preloaded, said)
	}
}

func (n neighbourhood) doctor() string {
	return strings.Join(strings.Fields(n.node.Sh("nodekiln-agent doctor").Stdout), " ")
}

func (n neighbourhood) closed(t *testing.T) {
	const settings = "resolvectl llmnr; resolvectl mdns; sshd -G"
	lab.Contains(t, n.node.Sh("resolvectl llmnr | head -n 1; resolvectl mdns | head -n 1; sshd -G").Out(t),
		"Global: no\nGlobal: no\n", "\npasswordauthentication no", "\nkbdinteractiveauthentication no")
	lab.Contains(t, n.doctor(), "ok lookups", "ok ssh")
	n.node.Sh("echo LLMNR=yes >>/etc/systemd/resolved.conf; echo PasswordAuthentication yes >/etc/ssh/sshd_config.d/50-mine.conf").Out(t)
	lab.AwaitOutput(t, n.node, settings, "Global: yes", "\npasswordauthentication yes")
	lab.Contains(t, n.doctor(), "warning lookups a pod can answer", "warning ssh sshd takes passwords")
}

// expectAccess waits only for a kubelet that has just restarted. A pod's first answer from the network counts.
func (n neighbourhood) expectAccess(t *testing.T, reached bool) {
	t.Helper()
	var got lab.Result
	lab.Eventually(t, "a pod's request", func() error {
		got = podGets(n.Cluster, n.node, "plain", n.config.MetadataURL)
		if strings.Contains(got.Stderr, strings.TrimPrefix(n.config.MetadataURL, "http://")+": connect: connection refused") {
			return nil
		}
		return got.Err()
	})
	if (got.Code == 0) != reached {
		t.Errorf("want a pod to reach the metadata service: %t; got %+v", reached, got)
	}
}

func (n neighbourhood) setAccess(t *testing.T, access api.MetadataAccess, reached bool) {
	t.Helper()
	config := *n.config
	config.MetadataAccess = access
	n.node.Configure(t, &config)
	lab.AwaitOutput(t, n.node, "nodekiln-agent up", "nothing to change")
	n.expectAccess(t, reached)
}

func (n neighbourhood) metadata(t *testing.T) {
	podGets(n.Cluster, n.node, "plain", lab.Serve(t, http.NotFoundHandler())).Out(t)
	n.expectAccess(t, false)
	n.setAccess(t, api.MetadataPods, true)
	n.setAccess(t, "", false)
	n.node.Sh("nft flush ruleset").Out(t)
	lab.AwaitOutput(t, n.node, "nft list tables", "nodekiln_metadata")
	n.expectAccess(t, false)
}

func (n neighbourhood) cache(t *testing.T) {
	const hosts, theirs = "/etc/containerd/certs.d/registry.example/hosts.toml", "[host.'http://192.0.2.1:30020']"
	n.node.Sh(fmt.Sprintf("echo %q >%s", theirs, hosts)).Out(t)
	lab.Contains(t, n.node.Sh("nodekiln-agent up --timeout 1m; cat "+hosts).Out(t), "nothing to change\n"+theirs)
	lab.Contains(t, n.doctor(), "warning mirrors someone else wrote "+hosts)
}

func (n neighbourhood) former(t *testing.T) {
	n.node.Sh("rm /var/lib/nodekiln/first-join.json").Out(t)
	n.setAccess(t, "", true)
	lab.Contains(t, n.doctor(), "warning metadata", "set `metadataAccess: Host`")
	n.node.Sh("! grep registryBurst " + lab.KubeletConfig).Out(t)
	n.setAccess(t, api.MetadataHost, false)
}

func (n neighbourhood) reset(t *testing.T) {
	if r := n.node.Sh("nodekiln-agent reset"); r.Code != 2 || !strings.Contains(r.Stderr, "pass --yes") {
		t.Errorf("with no terminal: %+v", r)
	}
	n.node.Sh("nodekiln-agent reset --yes").Out(t)
	lab.Contains(t, n.node.Sh("cat /etc/nodekiln/node.yaml.reset").Out(t), n.Join.Server)
	if found := n.node.Sh("grep -rlF -e " + n.Join.Token[7:] +
		" -e s3cr /etc /var/lib/nodekiln /var/lib/kubelet /var/cache/nodekiln-agent /opt/nodekiln/sets;" +
		" nft list tables | grep nodekiln").Stdout; found != "" {
		t.Errorf("these are left:\n%s", found)
	}
	n.Kubectl("delete", "node", n.name).Out(t)
}

func (n neighbourhood) asksAgain(t *testing.T) {
	binding := n.Kubectl("get", "rolebinding", "-n", "kube-system", "kubeadm:kubelet-config", "-o", "yaml").Out(t)
	n.Kubectl("delete", "rolebinding", "-n", "kube-system", "kubeadm:kubelet-config").Out(t)
	time.Sleep(time.Second) // for the API server's cache of bindings
	n.node.Configure(t, lab.ContainerConfig(n.Join, ""))
	lab.AwaitUp(t, n.node)
	lab.Contains(t, n.doctor(), "pods cannot look up Services; set cluster.dns")
	n.Kubectl("create", "-f", lab.WriteFile(t, lab.Dir(t, "binding")+"/binding.yaml", binding)).Out(t)
	lab.AwaitOutput(t, n.node, "cat "+lab.KubeletConfig, "- "+lab.ClusterDNS, "registryBurst: 1000")
}
