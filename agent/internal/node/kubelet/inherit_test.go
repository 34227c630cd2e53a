package kubelet

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// published has kubeadm's zeros and its control plane's own paths, beside what an administrator has set.
const published = `
apiVersion: kubelet.config.k8s.io/v1beta1
authentication: {anonymous: {enabled: false}, webhook: {cacheTTL: 0s, enabled: true}, x509: {clientCAFile: /elsewhere/ca.crt}}
cgroupDriver: cgroupfs
containerRuntimeEndpoint: ""
cpuManagerReconcilePeriod: 0s
healthzPort: 10999
logging: {flushFrequency: 0, options: {json: {infoBufferSize: "0"}}, verbosity: 0}
memorySwap: {}
resolvConf: /elsewhere/resolv.conf
clusterDNS: [10.0.0.10]
clusterDomain: corp.example
evictionHard: {memory.available: 500Mi, nodefs.available: 5%}
featureGates: {Gate: false}
kubeReserved: {cpu: 1}
maxPods: 250
podPidsLimit: 9007199254740993
shutdownGracePeriod: 60s
shutdownGracePeriodCriticalPods: 20s
`

func TestANodeTakesWhatKubeadmWouldAndItsUserWins(t *testing.T) {
	text, errText := yaml.YAMLToJSON([]byte(published))
	inherited, errInherit := Inherit(text)
	node := &api.NodeConfig{
		Cluster: api.Cluster{DNS: []string{"169.254.20.10"}},
		Kubelet: api.KubeletSettings{
			"maxPods": json.RawMessage(`42`), "evictionHard": json.RawMessage(`{"nodefs.available": "1%"}`),
			"shutdownGracePeriod": json.RawMessage(`"5s"`),
		},
	}
	facts := render.Facts{Resolver: "/found", Inherited: inherited, Cloud: &render.CloudMachine{Cores: 2, Mebibytes: 4096}}
	set := store.Set{Components: map[api.ComponentName]api.Release{api.Containerd: {Version: "2.3.7"}}}
	image := store.Image{Archives: []store.Archive{{Names: []string{"pause"}}}}
	set, errRender := render.Managed(set, image, render.Config{Node: node}, facts)
	config := set.Config[render.KubeletFile]
	if err := errors.Join(errText, errInherit, errRender); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"clusterDomain: corp.example", "clusterDNS:\n- 169.254.20.10\n", "maxPods: 42", "memory.available: 500Mi", "nodefs.available: 1%",
		"Gate: false",
		"kubeReserved:\n  cpu: 1\n", "podPidsLimit: 9007199254740993", "shutdownGracePeriod: 5s", "cgroupDriver: systemd", kube.CAFile,
		"resolvConf: /found",
	} {
		if !strings.Contains(config, want) {
			t.Errorf("want %q in:\n%s", want, config)
		}
	}
	for _, unwanted := range []string{": 0s", "logging", "memorySwap", "elsewhere", "healthzPort", "CriticalPods", "ephemeral-storage"} {
		if strings.Contains(config, unwanted) {
			t.Errorf("%q is in:\n%s", unwanted, config)
		}
	}
}
