package lab

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Controller is the real program as a process, with its service account's rights. A relay sees its requests.
type Controller struct {
	// Stop ends it before the test does.
	Stop func()

	program string
	env     []string
	killing atomic.Bool
	kills   atomic.Int32
}

// KillAfterEachWrite has it die once the API server has taken a write, before it hears so.
func (m *Controller) KillAfterEachWrite(on bool) { m.killing.Store(on) }

// Kills counts those deaths.
func (m *Controller) Kills() int32 { return m.kills.Load() }

// RunController starts it again after each death. It needs the manifests.
func (c *Cluster) RunController(t T) *Controller {
	t.Helper()
	return c.runController(t, "nodekiln-controller")
}

// RunControllerOn gives it the credentials for the stand-ins.
func (c *Cluster) RunControllerOn(t T, clouds *Clouds) *Controller {
	t.Helper()
	return c.runController(t, "nodekiln-controller", clouds.environment()...)
}

func (c *Cluster) runController(t T, program string, env ...string) *Controller {
	t.Helper()
	account := rest.AnonymousClientConfig(c.Admin)
	account.BearerToken = c.Kubectl("create", "token", "-n", "nodekiln-system", "nodekiln-controller").Out(t)
	transport, err := rest.TransportFor(account)
	Must(t, err)
	server, err := url.Parse(c.Join.Server)
	Must(t, err)
	dir := Dir(t, "controller")
	log, err := os.Create(filepath.Join(dir, "log"))
	Must(t, err)
	m, end := &Controller{program: program, env: env}, make(chan struct{})
	relay := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(server) }, Transport: transport, FlushInterval: -1,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	var lives sync.WaitGroup
	lives.Go(func() {
		for m.live(relay, dir, log, end) {
			// Its successor would wait for the Lease to lapse.
			c.Kubectl("delete", "lease", "-n", "nodekiln-system", "nodekiln-controller", "--wait=false")
		}
	})
	m.Stop = sync.OnceFunc(func() {
		close(end)
		lives.Wait()
		log.Close()
	})
	t.Cleanup(func() {
		m.Stop()
		if t.Failed() {
			t.Logf("--- controller\n%s", tool.Tail(ReadFile(t, log.Name()), 10))
		}
	})
	return m
}

// emptyPatch only proves that a cached object is current. A controller that died of each one could never go on.
var emptyPatch = regexp.MustCompile(`^\{"metadata":\{"resourceVersion":"\d+"\}\}$`)

// writes reports whether a request changes what the controller decides by.
func writes(r *http.Request) bool {
	if r.Method == http.MethodGet || strings.Contains(r.URL.Path, "/leases") || strings.Contains(r.URL.Path, "/events") {
		return false
	}
	body, _ := io.ReadAll(r.Body) // a short one fails at the API server
	r.Body = io.NopCloser(bytes.NewReader(body))
	return !emptyPatch.Match(body)
}

// live runs one process, and reports whether it was killed for a write.
func (m *Controller) live(relay http.Handler, dir string, log *os.File, end <-chan struct{}) bool {
	var writing sync.Mutex
	wrote := make(chan struct{})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !m.killing.Load() || !writes(r) {
			relay.ServeHTTP(w, r)
			return
		}
		writing.Lock()
		defer writing.Unlock()
		answer := httptest.NewRecorder()
		select {
		case <-wrote:
		default:
			if relay.ServeHTTP(answer, r); answer.Code >= http.StatusMultipleChoices {
				w.WriteHeader(answer.Code)
				return
			}
			close(wrote)
		}
		panic(http.ErrAbortHandler)
	}))
	defer front.Close()
	config := filepath.Join(dir, "kubeconfig")
	cmd := Command(m.program, "--metrics-address", "0", "--health-address", "0")
	cmd.Env, cmd.Stderr = append(append(os.Environ(), m.env...), "KUBECONFIG="+config), log
	err := os.WriteFile(config,
		fmt.Appendf(nil, "{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}",
			front.URL), 0o600)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		fmt.Fprintln(log, err)
		return false
	}
	defer func() {
		_ = cmd.Process.Kill() // it may have ended already
		_ = cmd.Wait()
	}()
	select {
	case <-end:
		return false
	case <-wrote:
		m.kills.Add(1)
		return true
	}
}
