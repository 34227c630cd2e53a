package shutdown

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/network"
	"github.com/nodekiln/nodekiln/internal/retry"
)

func TestHookReachesANamedPortWithItsHeaders(t *testing.T) {
	var got []string
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		got = append(got, r.Host+r.RequestURI+" "+r.Header.Get("X-Why"))
		http.Redirect(w, r, "/elsewhere", http.StatusFound)
	}))
	defer server.Close()
	at := netip.MustParseAddrPort(server.Listener.Addr().String())
	c := &cri.Container{Annotations: map[string]string{
		preStopKey: `{"httpGet": {"scheme": "HTTPS", "port": "admin", "path": "quit?now=1",
			"httpHeaders": [{"name": "Host", "value": "app.example"}, {"name": "X-Why", "value": "stop"}]}}`,
		portsKey: fmt.Sprintf(`[{"name": "web", "containerPort": 1}, {"name": "admin", "containerPort": %d}]`, at.Port()),
	}}
	err := pod{
		parts: machine.Parts{Clock: retry.RealClock, Network: network.NewHost()}, address: at.Addr().String(),
	}.preStop(t.Context(), nil, c, time.Now().Add(time.Minute))
	if err != nil || fmt.Sprint(got) != "[app.example/quit?now=1 stop]" {
		t.Errorf("the pod got %q: %v", got, err)
	}
}

func TestSleepEndsWithTheGracePeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for hook, want := range map[int]time.Duration{5: 5 * time.Second, 600: 90 * time.Second} {
			c := &cri.Container{Annotations: map[string]string{graceKey: "90", preStopKey: fmt.Sprintf(`{"sleep": {"seconds": %d}}`, hook)}}
			start := time.Now()
			if err := (pod{parts: machine.Parts{Clock: retry.RealClock}}).preStop(t.Context(), nil, c, start.Add(grace(c))); err != nil ||
				time.Since(start) != want {
				t.Errorf("a sleep of %d took %s: %v", hook, time.Since(start), err)
			}
		}
	})
}
