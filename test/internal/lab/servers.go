package lab

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/nodekiln/nodekiln/internal/artifact/oci"
)

// StartRegistry serves the workload under one tag, over HTTP. It returns HOST:PORT and the image's digest.
func StartRegistry(t T, host, tag string) (address, digest string) {
	t.Helper()
	address = strings.TrimPrefix(serve(t, host, registry.New(registry.Logger(log.New(io.Discard, "", 0)))), "http://")
	return address, PushWorkload(t, address+"/"+tag)
}

// PushWorkload returns the image's digest.
func PushWorkload(t T, reference string) string {
	t.Helper()
	image, errImage := oci.FromProgram(work("bin/workload"), "amd64")
	ref, errRef := name.ParseReference(reference, name.Insecure)
	Must(t, errors.Join(errImage, errRef))
	// With another config it is another image than the preloaded one.
	image, err := mutate.CreatedAt(image, v1.Time{Time: time.Unix(1, 0)})
	Must(t, err)
	hash, err := image.Digest()
	Must(t, errors.Join(err, remote.Write(ref, image)))
	return hash.String()
}

// ServeFolder serves files to the builder and to nodes, and returns their URL.
func ServeFolder(t T, dir string) string {
	t.Helper()
	return serve(t, Gateway, http.FileServer(http.Dir(dir)))
}

// Serve serves HTTP to the builder and to nodes, and returns its URL.
func Serve(t T, handler http.Handler) string {
	t.Helper()
	return serve(t, Gateway, handler)
}

// ServeLocally serves HTTP to the builder alone, which takes a registry at that address to have no TLS.
func ServeLocally(t T, handler http.Handler) string {
	t.Helper()
	return serve(t, "127.0.0.1", handler)
}

// ServeTLS serves the builder and nodes over HTTPS. Port 0 is any.
func ServeTLS(t T, port string, certificate tls.Certificate, handler http.Handler) string {
	t.Helper()
	server := newServer(t, Gateway+":"+port, handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	return server.URL
}

func serve(t T, host string, handler http.Handler) string {
	t.Helper()
	server := newServer(t, host+":0", handler)
	server.Start()
	return server.URL
}

func newServer(t T, address string, handler http.Handler) *httptest.Server {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	Must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}}
	t.Cleanup(server.Close)
	return server
}
