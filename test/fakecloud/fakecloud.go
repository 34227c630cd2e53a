// Package fakecloud stands in for AWS and Azure in tests. It is written from their API references, shares
// no code with their SDKs, and refuses what they refuse. It knows only the calls that nodekiln makes.
package fakecloud

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// Fault is what befalls one call.
type Fault int

// The faults.
const (
	None Fault = iota
	Throttle
	// Fail answers 500, and does nothing.
	Fail
	// Lose does the work, and drops the connection.
	Lose
)

// Weather is how a cloud behaves. While it serves, change it or the cloud only inside Do.
type Weather struct {
	// Lag is how long a new resource stays out of lists, and Takes how long an operation runs.
	Lag, Takes time.Duration
	// PageSize defaults to all at once.
	PageSize int
	// Allowed, if set, lists the only permissions that the caller has.
	Allowed []string
	// Fault picks the fate of each call, by the permission that it needs.
	Fault func(call string) Fault
	// Calls counts them by the same names.
	Calls map[string]int

	mutex  sync.Mutex
	serial int
}

// Do runs while no call does.
func (w *Weather) Do(change func()) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	change()
}

// Stormy returns a Fault under which every third call fails, in each way in turn.
func Stormy() func(string) Fault {
	var n int
	return func(string) Fault {
		n++
		return []Fault{None, None, Throttle, None, None, Lose, None, None, Fail}[n%9]
	}
}

// refusal is an error in a cloud's own terms.
type refusal struct {
	status        int
	code, message string
}

func bad(code, format string, args ...any) *refusal {
	return &refusal{http.StatusBadRequest, code, fmt.Sprintf(format, args...)}
}

func notFound(code, what string) *refusal {
	return &refusal{http.StatusNotFound, code, what + " was not found"}
}

// codes holds a service's words for the errors that any call may meet.
type codes struct{ throttled, failed, denied refusal }

// run passes a call through the weather.
func (w *Weather) run(call string, c codes, do func() *refusal) *refusal {
	if w.Calls == nil {
		w.Calls = map[string]int{}
	}
	w.Calls[call]++
	fault := None
	if w.Fault != nil {
		fault = w.Fault(call)
	}
	switch {
	case fault == Throttle:
		return &c.throttled
	case fault == Fail:
		return &c.failed
	case !w.allows(call):
		c.denied.message = "not authorized to perform " + call
		return &c.denied
	}
	refused := do()
	if fault == Lose {
		panic(http.ErrAbortHandler)
	}
	return refused
}

func (w *Weather) allows(call string) bool {
	return w.Allowed == nil || slices.Contains(w.Allowed, call)
}

func (w *Weather) id(prefix string) string {
	w.serial++
	return fmt.Sprintf("%s%017x", prefix, w.serial)
}

func (w *Weather) listed(made time.Time) bool { return time.Since(made) >= w.Lag }

// page returns the items from a token on, and the next token if there are more.
func page[T any](w *Weather, items []T, token string) ([]T, string) {
	start, _ := strconv.Atoi(token) // the first page has none
	items = items[min(start, len(items)):]
	if w.PageSize == 0 || len(items) <= w.PageSize {
		return items, ""
	}
	return items[:w.PageSize], strconv.Itoa(start + w.PageSize)
}

// Wire carries a client's requests to a handler with no socket between them, so that a test can run on a clock of its own.
type Wire struct {
	To http.Handler
	// Life, if set, is the call after which the client dies: the cloud has taken it, and hears of the client no more.
	Life int32
	Kill func()

	calls atomic.Int32
}

// Killed reports whether the client came to the end of its Life.
func (w *Wire) Killed() bool { return w.Life > 0 && w.calls.Load() >= w.Life }

var errReset = errors.New("read: connection reset by peer")

// Do is the method that both SDKs ask of an HTTP client.
func (w *Wire) Do(r *http.Request) (response *http.Response, err error) {
	n := w.calls.Add(1)
	if w.Life > 0 && n > w.Life {
		return nil, errReset
	}
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body) // a short one is refused for its length
	}
	served := r.Clone(r.Context())
	served.Body, served.Host = io.NopCloser(bytes.NewReader(body)), r.URL.Host
	defer func() {
		aborted := recover()
		if cause, _ := aborted.(error); aborted != nil && !errors.Is(cause, http.ErrAbortHandler) {
			panic(aborted)
		}
		if n == w.Life {
			w.Kill()
		}
		if aborted != nil || n == w.Life {
			response, err = nil, errReset
		}
	}()
	recorder := httptest.NewRecorder()
	w.To.ServeHTTP(recorder, served)
	response = recorder.Result()
	response.Request = r
	return response, nil
}

// Environment points both SDKs at these servers, with explicit credentials, so that neither falls back on a metadata service.
func Environment(awsURL, azureURL, proxyURL, rootFile string) []string {
	return []string{
		"AWS_ENDPOINT_URL=" + awsURL, "AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey,
		"AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null", "AWS_PROFILE=", "AWS_REGION=",
		"NODEKILN_ARM_ENDPOINT=" + azureURL, "AZURE_AUTHORITY_HOST=" + azureURL, "AZURE_TOKEN_CREDENTIALS=EnvironmentCredential",
		"AZURE_ENVIRONMENT=",
		"AZURE_TENANT_ID=" + Tenant, "AZURE_CLIENT_ID=" + Tenant, "AZURE_CLIENT_SECRET=" + SecretKey,
		"AZURE_SUBSCRIPTION_ID=" + Subscription,
		"SSL_CERT_FILE=" + rootFile, "HTTP_PROXY=" + proxyURL, "HTTPS_PROXY=" + proxyURL, "NO_PROXY=127.0.0.1,192.0.2.0/24",
	}
}
