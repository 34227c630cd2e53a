// Package mirror reads files by their SHA-256 from a private store: a folder, a web server that serves one, or an OCI registry.
// Nothing of a mirror is trusted: its readers check each digest.
package mirror

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/containerd/containerd/v2/core/remotes/docker"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/node/proxy"
)

// Address is a valid `mirror` setting.
type Address string

// IsFolder tells a path from a URL.
func (a Address) IsFolder() bool { return !strings.Contains(string(a), "://") }

// Repository returns HOST/PATH for a registry, and whether that speaks plain HTTP. For any other mirror it is empty.
func (a Address) Repository() (name string, plain bool) {
	scheme, rest, _ := strings.Cut(string(a), "://")
	scheme = strings.ToLower(scheme)
	if scheme != "oci" && scheme != "oci+http" {
		return "", false
	}
	return strings.TrimRight(rest, "/"), scheme != "oci"
}

// Locate returns the URL or path of one file.
func (a Address) Locate(digest string) string {
	name, plain := a.Repository()
	if name == "" {
		return strings.TrimRight(string(a), "/") + "/sha256/" + digest
	}
	host, repository, _ := strings.Cut(name, "/")
	host, _ = docker.DefaultHost(host) // it never fails
	scheme := "https://"
	if plain {
		scheme = "http://"
	}
	return scheme + host + "/v2/" + repository + "/blobs/sha256:" + digest
}

// Source reads one mirror.
type Source struct {
	Address Address
	// Login returns the mirror's credentials, or nothing. They go to no other server but the token service that it names.
	Login     func() (username, password string, err error)
	Transport http.RoundTripper
}

// Download hands a file to use. It never turns to the file's origin: in a private network that would only hide what is missing.
func (s Source) Download(ctx context.Context, digest string, use func(io.Reader) error) error {
	err := s.read(ctx, s.Address.Locate(digest), use)
	status, _ := errors.AsType[*fetch.StatusError](err)
	switch {
	case status != nil && status.Code == http.StatusNotFound, errors.Is(err, errAbsent):
		return fmt.Errorf("the mirror %s lacks %s; copy it there with `nodekiln mirror`", s.Address, digest)
	case status != nil && (status.Code == http.StatusUnauthorized || status.Code == http.StatusForbidden):
		return fmt.Errorf("%w; check the credentials for that mirror", err)
	}
	return err
}

var errAbsent = errors.New("there is no such file")

func (s Source) read(ctx context.Context, location string, use func(io.Reader) error) error {
	if s.Address.IsFolder() {
		file, err := os.Open(location)
		if errors.Is(err, fs.ErrNotExist) {
			return errAbsent
		} else if err != nil {
			return err
		}
		defer file.Close()
		return use(file)
	}
	target, err := url.Parse(location)
	if err != nil {
		return err
	}
	authorizer := docker.NewDockerAuthorizer(docker.WithAuthClient(&http.Client{Transport: s.Transport}),
		docker.WithAuthCreds(func(string) (string, string, error) { return s.Login() }))
	return fetch.Download(ctx, &http.Client{Transport: login{s.Transport, authorizer, target}}, location, use)
}

// login answers the mirror's challenge, Basic or Bearer, and no challenge of a server that it redirects to.
type login struct {
	next       http.RoundTripper
	authorizer docker.Authorizer
	mirror     *url.URL
}

func (l login) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := l.next.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusUnauthorized || request.URL.Host != l.mirror.Host ||
		request.URL.Scheme != l.mirror.Scheme {
		return response, err
	}
	response.Body.Close()
	again := request.Clone(request.Context())
	if err = l.authorizer.AddResponses(again.Context(), []*http.Response{response}); err == nil {
		err = l.authorizer.Authorize(again.Context(), again)
	}
	if err != nil {
		return nil, fmt.Errorf("%w, and logging in failed: %w", &fetch.StatusError{Code: response.StatusCode}, err)
	}
	return l.next.RoundTrip(again)
}

// Download gets a pinned file as a node does: from its mirror if it has one, and else from location.
func Download(ctx context.Context, config *api.NodeConfig, location, digest string, use func(io.Reader) error) error {
	transport, err := proxy.Transport(config)
	if err != nil {
		return err
	}
	m := config.Mirror
	if m == nil {
		return fetch.Download(ctx, &http.Client{Transport: transport}, location, use)
	}
	return Source{
		Address(m.URL), func() (string, string, error) { return m.Username, m.Password, nil }, transport,
	}.Download(ctx, digest, use)
}
