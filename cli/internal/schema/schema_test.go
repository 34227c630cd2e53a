package schema

import (
	"os"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/api"
)

func TestSchemaAndParseAgree(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	image, node := read("../../starters/kubeadm/image.yaml"), read("../../starters/kubeadm/node.yaml")
	pool := read("../../../examples/lab/pool.yaml")
	cases := map[string]bool{
		image: true, node: true, pool: true, read("../../starters/kubeadm/pool.yaml"): true,
		read("../../../examples/lab/image.yaml"): true, read("../../starters/eks/node.yaml"): true,
		strings.Replace(node, "taints: []", "taints: [a=b:NoSchedule, {key: c, value: 1.10, effect: NoExecute}]", 1): true,
		strings.Replace(node, "maxPods: 110", "{featureGates: {A: 'true'}, syncFrequency: 1m}", 1):                   true,
		strings.Replace(node, "maxPods: 110", "maxPod: 110", 1):                                                      false,
		strings.Replace(node, "maxPods: 110", "maxPods: many", 1):                                                    false,
		strings.Replace(node, "token:", "#", 1):                                                                      false,
		strings.Replace(node, "NodeConfig\n", "Node\n", 1):                                                           false,
		image + "pakages: [a]": false, node + "cloud: gcp": false, node + "nodeIPs: ipv4": false,
		pool + "  rollout: {maxUnavailable: 10%, soak: 5m, windows: [{start: '22:00', duration: 1h}]}": true,
		pool + "  rollout: {windows: [{start: '22:00', duration: 1h, days: [Monday]}]}":                false,
	}
	// Each word that an editor offers is one that Parse takes.
	for _, word := range words["NodeConfig.Cloud"] {
		cases[node+"cloud: "+word] = true
	}
	for _, word := range words["Rollout.Drain"] {
		cases[pool+"  rollout: {drain: "+word+"}"] = true
	}
	all, err := For("")
	if err != nil {
		t.Fatal(err)
	}
	resolved, err := all.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	for text, valid := range cases {
		var document map[string]any // as an editor holds it
		if err := yaml.Unmarshal([]byte(text), &document); err != nil {
			t.Fatal(err)
		}
		_, errParse := api.Parse("f.yaml", strings.NewReader(text))
		if errSchema := resolved.Validate(document); (errSchema == nil) != valid || (errParse == nil) != valid {
			t.Errorf("want valid=%t; the schema says %v, and Parse %v, of:\n%s", valid, errSchema, errParse, text)
		}
	}
}
