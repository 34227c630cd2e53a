package metrics

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/api"
)

func TestAScrapeShowsTheNodeAsItIsNow(t *testing.T) {
	n := booted.New(t)
	s := &Server{Machine: n.Machine()}
	n.Must(s.Follow(t.Context(), &api.Metrics{Listen: "127.0.0.1:0"}), journal.AddRepairs(n.Machine(), []string{"a", "b"}))
	defer s.Close()
	scrape := func() string {
		answer := httptest.NewRecorder()
		s.server.Handler.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
		return answer.Body.String()
	}
	fakenode.Contains(t, scrape(), `component="containerd",version="2.3.6"} 1`, "\nnodekiln_agent_guard_active 1",
		"\nnodekiln_agent_mtu_bytes 1500",
		"\nnodekiln_agent_repairs_total 2", `step="join"} 1`)
	clear(n.Network.Tables)
	fakenode.Contains(t, scrape(), "\nnodekiln_agent_guard_active 0")
	if err := s.Follow(t.Context(), nil); err != nil || s.server != nil {
		t.Errorf("it still listens: %v", err)
	}
}
