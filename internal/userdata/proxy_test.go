package userdata

import (
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

func TestAStockImageIsToldOfItsProxy(t *testing.T) {
	render := func(format, through, direct string) (string, error) {
		result, err := Render(Options{
			Config: &api.NodeConfig{Proxy: &api.Proxy{HTTPS: through, NoProxy: []string{direct}}},
			Stock:  &Stock{Format: format, AgentURL: "https://files.example/agent", AgentSHA256: strings.Repeat("a", 64)},
		})
		return string(result.Text), err
	}
	if text, err := render(Ignition, "http://proxy.example", "localhost"); !strings.Contains(text, `"httpsProxy":"http://proxy.example"`) ||
		!strings.Contains(text, `"169.254.169.254"`) {
		t.Errorf("got %v:\n%s", err, text)
	}
	if text, err := render(CloudInit, "http://proxy.example", ".example"); err != nil || strings.Contains(text, "ProxyHandler") {
		t.Errorf("a direct host: %v:\n%s", err, text)
	}
	if _, err := render(CloudInit, "https://proxy.example", "a"); exit.Code(err) != exit.BadInput {
		t.Errorf("a proxy with TLS: %v", err)
	}
}
