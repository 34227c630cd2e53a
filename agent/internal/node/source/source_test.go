package source_test

import (
	"fmt"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/node/source"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/spec"
)

const ours = "apiVersion: nodekiln.dev/v1\nkind: NodeConfig\n"

func load(t *testing.T, n *fakenode.Node, hasJoined bool) (*api.NodeConfig, error) {
	t.Helper()
	if err := source.Refresh(t.Context(), n.Machine(), n.ConfigPath(), hasJoined); err != nil {
		return nil, err
	}
	return source.Load(n.Machine(), n.ConfigPath())
}

func TestAMachineWithNoNodeConfigFindsItsMethod(t *testing.T) {
	for name, c := range map[string]struct {
		machine  func(*testing.T) *fakenode.Node
		userData func(*fakenode.Node) string
		want     api.ClusterSource
	}{
		"nodeadm's user data":   {fakenode.New, func(n *fakenode.Node) string { return n.Nodeadm("") }, api.FromNodeadm},
		"that, beside kubeadm":  {fakenode.NewForKubeadm, func(n *fakenode.Node) string { return n.Nodeadm("") }, api.FromNodeadm},
		"other user data":       {fakenode.New, func(*fakenode.Node) string { return "#cloud-config\n" }, ""},
		"that, and kubeadm":     {fakenode.NewForKubeadm, func(*fakenode.Node) string { return "#cloud-config\n" }, api.FromKubeadm},
		"no user data, kubeadm": {fakenode.NewForKubeadm, func(*fakenode.Node) string { return "" }, api.FromKubeadm},
	} {
		n := c.machine(t)
		instance, _ := n.OnEKS()
		instance.UserData = c.userData(n)
		n.RemoveConfig()
		n.Must(source.Discover(t.Context(), n.Machine(), n.ConfigPath()))
		config, _, err := spec.LoadNodeConfig(n.ConfigPath())
		if c.want == "" && n.Has(spec.NodeConfigPath) || c.want != "" && (err != nil || config.Cluster.From != c.want) {
			t.Errorf("%s: got %+v, %v", name, config, err)
		}
	}
}

func TestDiscoveryLeavesANodeConfigAlone(t *testing.T) {
	n := fakenode.NewForKubeadm(t)
	n.Write(spec.NodeConfigPath, "half written")
	n.Must(source.Discover(t.Context(), n.Machine(), n.ConfigPath()))
	fakenode.Contains(t, n.Read(spec.NodeConfigPath), "half written")
}

func TestOursLiesOverTheDropInsAndThoseOverTheUserData(t *testing.T) {
	n := fakenode.New(t)
	instance, _ := n.OnEKS()
	instance.UserData = n.Nodeadm(`kubelet: {config: {maxPods: 10, podsPerCore: 1, registryBurst: 1},
 flags: ["--node-labels=a=1,b=1", "--register-with-taints=a=1:NoSchedule,b:NoSchedule"]}`) +
		"---\n" + ours + "routerAdvertisements: {policy: deny}\nlabels: {c: part}\n"
	n.Write("/etc/eks/nodeadm.d/10.yaml", n.Nodeadm("kubelet: {config: {podsPerCore: 2, maxPods: 20}}"))
	n.Write("/etc/eks/nodeadm.d/10.yaml.bak", "not read")
	n.Write(spec.NodeConfigPath, ours+"cluster: {from: nodeadm}\nkubelet: {maxPods: 30}\nlabels: {b: own}\ntaints: [a=2:NoSchedule]")
	got, err := load(t, n, false)
	n.Must(err)
	fakenode.Contains(t,
		fmt.Sprintln(got.Cluster.EKS.Name, got.Labels, got.Taints, got.RouterAdvertisements.Policy)+fmt.Sprintf("%s", got.Kubelet),
		"prod map[a:1 b:own c:part] [{b  NoSchedule} {a 2 NoSchedule}] deny\nmap[maxPods:30 podsPerCore:2 registryBurst:1]")

	// A node that has joined needs no metadata service, and keeps its copy if the user data has gone bad.
	instance.UserData = n.Nodeadm("featureGates: {FastImagePull: true}")
	_, err = load(t, n, true)
	fakenode.Contains(t, fmt.Sprint(err), "FastImagePull")
	n.Network.Close(fakenode.MetadataAddress)
	if again, err := load(t, n, true); err != nil || again.Labels["c"] != "part" {
		t.Errorf("got %+v, %v", again, err)
	}
}

func TestAConfigThatDisagreesWithTheUserDataIsRefused(t *testing.T) {
	n := fakenode.New(t)
	instance, _ := n.OnEKS()
	n.Config.Cluster = api.Cluster{Server: "https://other", CA: n.Cluster.CA(), EKS: &api.EKS{Name: "other", ServiceCIDR: "10.0.0.0/16"}}
	n.WriteConfig()
	_, err := load(t, n, false)
	fakenode.Contains(t, fmt.Sprint(err), "names another cluster")

	instance.UserData = "#cloud-config\n"
	if got, err := load(t, n, false); err != nil || got.Cluster.EKS.Name != "other" {
		t.Errorf("with none of nodeadm's: %+v, %v", got, err)
	}
	n.Write(spec.NodeConfigPath, ours+"cluster: {from: nodeadm}")
	_, err = load(t, n, false)
	fakenode.Contains(t, fmt.Sprint(err), "holds no NodeConfig of node.eks.aws")
}
