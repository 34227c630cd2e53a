package kubelet

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	upstream "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/journal"
	"github.com/nodekiln/nodekiln/api"
)

func TestSettingsMergeAsWritten(t *testing.T) {
	n := Node{Resolver: "/found", DNS: journal.DNS{Servers: []string{"10.0.0.10"}, Domain: "published.example"}, Config: &api.NodeConfig{
		Pool: "web", Cluster: api.Cluster{DNS: []string{"10.96.0.10"}},
		Kubelet: api.KubeletSettings{
			"rotateCertificates": json.RawMessage(`false`), "healthzPort": json.RawMessage(`0`), "resolvConf": json.RawMessage(`""`),
			"authentication": json.RawMessage(`{"webhook": {"cacheTTL": "5s"}}`),
		},
	}}
	text, err := n.render(n.taints())
	var got upstream.KubeletConfiguration
	if err != nil || yaml.UnmarshalStrict(text, &got) != nil {
		t.Fatalf("%v:\n%s", err, text)
	}
	if !strings.Contains(string(text), "rotateCertificates: false") || *got.HealthzPort != 0 || *got.ResolverConfig != "" ||
		got.Authentication.Webhook.CacheTTL.Seconds() != 5 || !*got.Authentication.Webhook.Enabled || *got.Authentication.Anonymous.Enabled ||
		!slices.Equal(got.ClusterDNS, []string{"10.96.0.10"}) || got.ClusterDomain != "published.example" || got.RegisterWithTaints[0].Key != api.StartingTaint {
		t.Errorf("got:\n%s", text)
	}
}
