package proxy

import (
	"cmp"
	"net/url"
	"testing"

	"github.com/nodekiln/nodekiln/api"
)

func TestMetadataAndTheAPIServerAreNeverProxied(t *testing.T) {
	config := &api.NodeConfig{
		Cluster: api.Cluster{Server: "https://[2001:db8::1]:6443"}, MetadataURL: "http://metadata.example",
		Proxy: &api.Proxy{
			HTTP: "http://plain.example", HTTPS: "http://secure.example",
			NoProxy: []string{".corp.example", "198.51.100.0/24", "10.0.*", "172.*.*.*"},
		},
	}
	for target, want := range map[string]string{
		"http://169.254.169.254/latest": "", "http://[fd00:ec2::254]": "", "http://metadata.example/a": "",
		"https://[2001:db8::1]:6443": "",
		"https://a.corp.example":     "", "https://198.51.100.7": "", "https://registry.default.svc": "",
		"https://10.0.255.1": "", "https://172.17.0.1": "", "https://10.1.0.1": "secure.example", "https://kubernetes.default": "",
		"http://files.example": "plain.example", "https://files.example": "secure.example",
	} {
		u, _ := url.Parse(target)
		if got, err := For(config, u); err != nil || cmp.Or(got, &url.URL{}).Host != want {
			t.Errorf("%s: got %v, %v", target, got, err)
		}
	}
}
