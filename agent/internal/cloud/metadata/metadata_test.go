package metadata

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/api"
)

func TestARedirectIsNotFollowedAndNoProxyIsUsed(t *testing.T) {
	n := fakenode.NewVendor(t)
	n.Network.Serve("metadata.example:80", http.RedirectHandler("/elsewhere", http.StatusFound))
	s := New(n.Machine(), &api.NodeConfig{MetadataURL: "http://metadata.example/"})
	if transport, ok := s.client.Transport.(*http.Transport); !ok || transport.Proxy != nil {
		t.Error("the client may use a proxy")
	}
	start := n.Clock.Now()
	_, err := s.Retry(t.Context(), "/key?secret", func() (string, error) { return s.Call(t.Context(), http.MethodGet, "/key", "A", "b") })
	if waited := n.Clock.Since(start); !HasStatus(err, http.StatusFound) || waited < 70*time.Second ||
		strings.Contains(err.Error(), "secret") {
		t.Errorf("after %s: %v", waited, err)
	}
}
