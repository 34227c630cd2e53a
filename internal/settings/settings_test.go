package settings

import (
	"fmt"
	"slices"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/api"
)

func pool(t *testing.T, text string) *api.PoolConfig {
	t.Helper()
	var written *api.PoolConfig
	if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), &written); err != nil {
		t.Fatal(err)
	}
	config, problems := written.Checked()
	if problems != nil {
		t.Fatal(problems)
	}
	return config
}

func TestTheCostFollowsFromTheChange(t *testing.T) {
	const static = "kubelet: {cpuManagerPolicy: static, kubeReserved: {cpu: %s}}"
	nothing, restart, drain := Impact{Cost: api.CostNothing}, Impact{Cost: api.CostRestart}, Impact{Cost: api.CostDrain}
	anew := Impact{Cost: api.CostDrain, RecreatesPods: true}
	for _, c := range []struct {
		from, to string
		want     Impact
	}{
		{"", "sysctls: {vm.swappiness: 1}, modules: [ip_vs], containerd: {mirrors: {a.example: [http://b]}}", nothing},
		{"", "sysctls: {vm.nr_hugepages: 8}", drain},
		{"", "kubelet: {maxPods: 200}", restart},
		{"kubelet: {maxPods: 200}", "", drain},
		{"kubelet: {maxPods: 100}", "", restart},
		{"", "kubelet: {podsPerCore: 10}", drain},
		{"", "kubelet: {containerLogMaxSize: 50Mi}", restart},
		{"", "kubelet: {featureGates: {Any: true}}", drain},
		{"", "kubelet: {cpuCFSQuota: false}", drain},
		{"kubelet: {systemReserved: {memory: 1Gi}}", "kubelet: {systemReserved: {memory: 1G}}", restart},
		{"kubelet: {systemReserved: {memory: 1G}}", "kubelet: {systemReserved: {memory: 1Gi}}", drain},
		{"", "kubelet: {evictionHard: {memory.available: 50Mi}}", restart},
		{"", "kubelet: {evictionHard: {nodefs.available: 1Gi}}", drain},
		{"kubelet: {evictionHard: {memory.available: 50Mi}}", "", drain},
		{"", "kubelet: {allowedUnsafeSysctls: [net.*]}", restart},
		{"kubelet: {allowedUnsafeSysctls: [net.*]}", "", drain},
		{"", fmt.Sprintf(static, "2"), anew},
		{fmt.Sprintf(static, "2"), fmt.Sprintf(static, "1"), anew},
		{"", "kubelet: {cgroupRoot: /pods}", anew},
		{"", "containerd: {runtimes: {gpu: {binary: /a}}}", restart},
		{"containerd: {runtimes: {gpu: {binary: /a}}}", "", anew},
		{"", `containerd: {config: "root = '/data'"}`, anew},
	} {
		got := Estimate(nil, pool(t, c.from), pool(t, c.to))
		if got.Cost != c.want.Cost || got.RecreatesPods != c.want.RecreatesPods || (got.Why == "") != (got.Cost == api.CostNothing) {
			t.Errorf("from {%s} to {%s}: want %+v, got %+v", c.from, c.to, c.want, got)
		}
	}
}

func TestANodesOwnLimitCountsInTheCost(t *testing.T) {
	if got := Estimate(pool(t, "kubelet: {maxPods: 250}").Kubelet, nil, pool(t, "kubelet: {maxPods: 200}")); got.Cost != api.CostDrain {
		t.Errorf("got %+v", got)
	}
}

func TestThePoolWinsKeyByKeyAndTheNodeConfigIsNotChanged(t *testing.T) {
	own := pool(t, "kubelet: {maxPods: 50, kubeReserved: {cpu: 1, memory: 1Gi}, clusterDNS: [10.0.0.1]}, sysctls: {a.a: 1, a.b: 1}")
	node := &api.NodeConfig{Kubelet: own.Kubelet, Sysctls: own.Sysctls, Modules: []string{"a", "b"}}
	before := fmt.Sprint(node)
	merged := Overlay(node, pool(t, "kubelet: {kubeReserved: {cpu: 2}, clusterDNS: [10.0.0.2]}, sysctls: {a.b: 2}, modules: [b, c]"))
	kubelet := merged.Kubelet.Typed()
	got := fmt.Sprint(kubelet.MaxPods, kubelet.KubeReserved, kubelet.ClusterDNS, merged.Sysctls, merged.Modules)
	if got != "50 map[cpu:2 memory:1Gi] [10.0.0.2] map[a.a:1 a.b:2] [a b c]" || fmt.Sprint(node) != before {
		t.Errorf("got %s, and the node's is %v", got, node)
	}
}

func TestADifferenceNamesEachKey(t *testing.T) {
	got := fmt.Sprint(Diff(pool(t, "kubelet: {maxPods: 50}, modules: [a]"), pool(t, `kubelet: {maxPods: 60}, containerd: {config: a.b=1}`)))
	if want := `[containerd.config.a.b: not set to 1 kubelet.maxPods: 50 to 60 modules: ["a"] to not set]`; got != want {
		t.Errorf("got %s", got)
	}
}

func TestADropInClashesOnlyWhereItChangesAValue(t *testing.T) {
	if got := Clashes("version = 3\na = 1\nb = 1", "version = 2\na = 1\nb = 2\nc = 3"); !slices.Equal(got, []string{"b"}) {
		t.Errorf("got %v", got)
	}
}
