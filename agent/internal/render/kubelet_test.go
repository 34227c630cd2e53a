package render

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	upstream "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/api"
)

func TestSettingsMergeAsWritten(t *testing.T) {
	facts := Facts{Resolver: "/found", DNS: journal.DNS{Servers: []string{"10.0.0.10"}, Domain: "published.example"}}
	text, err := kubeletConfig(&api.NodeConfig{
		Pool: "web", Cluster: api.Cluster{DNS: []string{"10.96.0.10"}},
		Kubelet: api.KubeletSettings{
			"rotateCertificates": json.RawMessage(`false`), "healthzPort": json.RawMessage(`0`), "resolvConf": json.RawMessage(`""`),
			"authentication": json.RawMessage(`{"webhook": {"cacheTTL": "5s"}}`), "providerID": json.RawMessage("\"a\x7f\u0085b\""),
		},
	}, facts)
	var got upstream.KubeletConfiguration
	if err != nil || yaml.UnmarshalStrict(text, &got) != nil {
		t.Fatalf("%v:\n%s", err, text)
	}
	if !strings.Contains(string(text), "rotateCertificates: false") || *got.HealthzPort != 0 || *got.ResolverConfig != "" ||
		got.ProviderID != "a\x7f\u0085b" ||
		got.Authentication.Webhook.CacheTTL.Seconds() != 5 || !*got.Authentication.Webhook.Enabled ||
		*got.Authentication.Anonymous.Enabled ||
		!slices.Equal(got.ClusterDNS, []string{"10.96.0.10"}) || got.ClusterDomain != "published.example" ||
		got.RegisterWithTaints[0].Key != api.StartingTaint {
		t.Errorf("got:\n%s", text)
	}
}

func TestCloudJoinDefaultsFitTheMachineAndYieldToTheUser(t *testing.T) {
	for size, want := range map[[2]int64]string{
		{1, 512}: "60m 128Mi", {2, 4096}: "70m 1024Mi", {2, 8192}: "70m 1843Mi", {96, 384 << 10}: "310m 14786Mi",
	} {
		got := (&CloudMachine{Cores: size[0], Mebibytes: size[1]}).defaults(nil).KubeReserved
		if got["cpu"]+" "+got["memory"] != want {
			t.Errorf("%v: got %v, want %s", size, got, want)
		}
	}
	for settings, want := range map[string]string{
		`{}`:                               "reserves shuts serves",
		`{"systemReserved": {"cpu": "1"}}`: "shuts serves",
		`{"reservedMemory": []}`:           "shuts serves",
		`{"shutdownGracePeriod": "5s", "serverTLSBootstrap": false}`:                                 "reserves",
		`{"shutdownGracePeriodByPodPriority": []}`:                                                   "reserves serves",
		`{"featureGates": {"GracefulNodeShutdown": false, "RotateKubeletServerCertificate": false}}`: "reserves",
	} {
		var node api.NodeConfig
		err := json.Unmarshal([]byte(settings), &node.Kubelet)
		text, errRender := kubeletConfig(&node, Facts{Cloud: &CloudMachine{Cores: 2, Mebibytes: 4096, HasServingApprover: true}})
		var config upstream.KubeletConfiguration
		if err := errors.Join(err, errRender, yaml.UnmarshalStrict(text, &config)); err != nil {
			t.Fatal(err)
		}
		got := map[bool]string{true: "reserves "}[config.KubeReserved != nil] +
			map[bool]string{true: "shuts "}[config.ShutdownGracePeriodCriticalPods.Duration > 0] +
			map[bool]string{true: "serves"}[config.ServerTLSBootstrap]
		if strings.TrimSpace(got) != want {
			t.Errorf("%s: got %q, want %q", settings, got, want)
		}
	}
}
