package fetch

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
)

const content = "the pinned bytes"

func serve(t *testing.T, handle func(call int32, w http.ResponseWriter)) (Cache, string, *atomic.Int32) {
	t.Helper()
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { handle(calls.Add(1), w) }))
	t.Cleanup(server.Close)
	return Cache{Dir: t.TempDir(), Client: server.Client()}, server.URL, &calls
}

func TestGetRetriesPassingErrorsAndMendsTheCache(t *testing.T) {
	cache, url, calls := serve(t, func(call int32, w http.ResponseWriter) {
		switch call {
		case 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 2:
			w.Header().Set("Content-Length", "1000")
			_, _ = io.WriteString(w, "cut short")
		default:
			w.Header().Set("Content-Encoding", "gzip") // as some servers label a .tar.gz
			_, _ = io.WriteString(w, content)
		}
	})
	get := func(wantCalls int32) string {
		t.Helper()
		path, err := cache.Get(t.Context(), url, Sum([]byte(content)), io.Discard)
		if got, _ := os.ReadFile(path); err != nil || string(got) != content || calls.Load() != wantCalls {
			t.Fatalf("got %q after %d calls, want %d: %v", got, calls.Load(), wantCalls, err)
		}
		return path
	}
	get(3)
	if err := os.WriteFile(get(3), []byte("damaged"), 0o644); err != nil {
		t.Fatal(err)
	}
	get(4)
}

func TestWrongBytesAreNeitherRetriedNorKept(t *testing.T) {
	cache, url, calls := serve(t, func(_ int32, w http.ResponseWriter) { _, _ = io.WriteString(w, "other") })
	_, err := cache.Get(t.Context(), url, Sum([]byte(content)), io.Discard)
	left, _ := os.ReadDir(cache.Dir)
	if _, ok := errors.AsType[*MismatchError](err); !ok || calls.Load() != 1 || len(left) > 0 {
		t.Errorf("got %v after %d calls, and the cache holds %v", err, calls.Load(), left)
	}
}
