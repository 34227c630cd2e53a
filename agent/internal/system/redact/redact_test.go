package redact

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/spec"
)

func TestNoSecretOutlastsARedaction(t *testing.T) {
	hide := Secrets{}
	config, err := spec.Encode(hide.takeFrom(api.NodeConfig{
		Cluster:    api.Cluster{Server: "https://api.example", Token: "abcdef.hunter2hunter2xx"},
		Proxy:      &api.Proxy{HTTP: "me:hunter2@no-scheme", HTTPS: "http://me:hunter2%22%3C@proxy.example"},
		Kubelet:    api.KubeletSettings{"staticPodURLHeader": json.RawMessage(`{"X-Key": ["hunter2 header"]}`)},
		Containerd: api.ContainerdSettings{Config: "[a.b.c.d.registry.configs.r.auth]\nusername = 'robot'\nidentitytoken = 'hunter2 \"x'"},
	}))
	if err != nil {
		t.Fatal(err)
	}
	got := hide.Hide(string(config) + `
		plain hunter2"< and hunter2 header, as JSON hunter2\"\u003c, twice quoted hunter2 \\\"x
		another token: zzzzzz.hunter2hunter2yy in https://you:hunter2b@mirror.example/a?X-Amz-Signature=hunter2c&b=c
		Authorization: Bearer hunter2d, {Password:hunter2e} \"token\":\"hunter2f\" eyJhbGci.hunter2.sig
		-----BEGIN EC PRIVATE KEY-----
		hunter2
		-----END EC PRIVATE KEY----- the end`)
	if strings.Contains(got, "hunter2") {
		t.Error(got)
	}
	for _, kept := range []string{"https://api.example", "proxy.example", "token: [secret]", "mirror.example/a", "&b=c", "the end"} {
		if !strings.Contains(got, kept) {
			t.Errorf("%q is lost from:\n%s", kept, got)
		}
	}
}
