// Package identitytest holds what the tests of each cloud share.
package identitytest

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
	"github.com/nodekiln/nodekiln/test/fakecloud"
)

// Go reads its roots and its proxy once, so all tests of a package share these.
var (
	AWS   = &fakecloud.AWS{}
	Azure = &fakecloud.Azure{}
	PKI   = fakecloud.NewPKI()
	// Proxied counts the requests for an intermediate CA.
	Proxied atomic.Int32
)

// Main points the clouds' SDKs at the stand-ins, and runs the tests.
func Main(m *testing.M) {
	aws, azure := httptest.NewServer(AWS), httptest.NewUnstartedServer(Azure)
	azure.TLS = &tls.Config{Certificates: []tls.Certificate{PKI.Serving("127.0.0.1")}}
	azure.StartTLS()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		Proxied.Add(1)
		PKI.ServeHTTP(w, r)
	}))
	dir, err := os.MkdirTemp("", "identity")
	defer os.RemoveAll(dir)
	root := filepath.Join(dir, "root.pem")
	err = errors.Join(err, os.WriteFile(root, []byte(PKI.Root()), 0o600))
	for _, variable := range fakecloud.Environment(aws.URL, azure.URL, proxy.URL, root) {
		name, value, _ := strings.Cut(variable, "=")
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}

// Outcome checks a proof whose cloud part fill writes.
func Outcome(t *testing.T, c identity.Clouds, node string, members api.Members, fill func(p *proof.Proof, binding string)) string {
	t.Helper()
	r := identity.Request{Node: node, Key: []byte("key"), Cluster: []string{"sha256:old", "sha256:ours"}, Members: members}
	p := &proof.Proof{Version: proof.Version, Cluster: []string{"sha256:ours"}}
	fill(p, p.Binding(r.Key))
	text, _ := json.Marshal(p)
	m, err := c.Check(t.Context(), string(text), r)
	if refusal, ok := errors.AsType[*identity.Refusal](err); ok && refusal.Again {
		return "again: " + refusal.Message
	} else if ok {
		return "refused: " + refusal.Message
	} else if err != nil {
		return "waits: " + err.Error()
	}
	return "admitted: " + m.ID
}

// Expect compares an Outcome with "VERDICT: PART OF THE CAUSE".
func Expect(t *testing.T, name, got, want string) {
	t.Helper()
	if verdict, cause, _ := strings.Cut(want, ": "); !strings.HasPrefix(got, verdict+": ") || !strings.Contains(got, cause) {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}
