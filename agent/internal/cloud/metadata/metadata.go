// Package metadata is the client that each cloud's package uses to ask its metadata service.
package metadata

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/network"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	defaultURL = "http://169.254.169.254"
	// joinPatience outlasts the 70 seconds for which Azure may answer 410.
	joinPatience  = 80 * time.Second
	briefPatience = 5 * time.Second
	maxAnswer     = 1 << 20
)

// Service is the machine's metadata service.
type Service struct {
	// Patience is how long each request is retried.
	Patience time.Duration
	Clock    retry.Clock

	url    string
	client *http.Client
}

// New contacts nothing. The service is never reached through a proxy, and no redirect is followed.
func New(m *machine.Machine, config *api.NodeConfig) *Service {
	return &Service{
		Patience: joinPatience, Clock: m.Clock, url: strings.TrimRight(cmp.Or(config.MetadataURL, defaultURL), "/"),
		client: &http.Client{
			Transport: network.Direct(m.Network), Timeout: 3 * time.Second,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
}

// Briefly is New for a node that has joined, and so can do without an answer or ask again.
func Briefly(m *machine.Machine, config *api.NodeConfig) *Service {
	s := New(m, config)
	s.Patience = briefPatience
	return s
}

// Address returns the service's, or nil if its URL has a name in place of that.
func (s *Service) Address() net.IP {
	parsed, err := url.Parse(s.url)
	if err != nil {
		return nil
	}
	return net.ParseIP(parsed.Hostname())
}

// Retry calls try, which reads a path, until that succeeds or is refused for good.
func (s *Service) Retry(ctx context.Context, path string, try func() (string, error)) (text string, err error) {
	// The last error of try says more than the poll's.
	_ = retry.Poll(ctx, s.Clock, retry.Growing(250*time.Millisecond, 4*time.Second), s.Patience, func() (bool, error) {
		text, err = try()
		return err == nil || HasStatus(err, http.StatusForbidden) || HasStatus(err, http.StatusBadRequest), nil
	})
	if err != nil {
		name, _, _ := strings.Cut(path, "?")
		return "", fmt.Errorf("reading %s%s: %w", s.url, name, cmp.Or(ctx.Err(), err))
	}
	return text, nil
}

// Call makes one request, with one header.
func (s *Service) Call(ctx context.Context, method, path, header, value string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, s.url+path, nil)
	if err != nil {
		return "", err
	}
	request.Header.Set(header, value)
	response, err := s.client.Do(request)
	if err != nil {
		return "", errors.Unwrap(err) // the wrapper only repeats the URL
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", &fetch.StatusError{Code: response.StatusCode}
	}
	text, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxAnswer))
	return strings.TrimSpace(string(text)), err
}

// HasStatus reports whether the service has answered with that code.
func HasStatus(err error, code int) bool {
	status, ok := errors.AsType[*fetch.StatusError](err)
	return ok && status.Code == code
}

// Decode reads the answer for a path as a cloud's JSON.
func Decode[T any](s *Service, cloud api.Cloud, path, text string) (value T, err error) {
	if json.Unmarshal([]byte(text), &value) != nil {
		err = fmt.Errorf("%s%s is not the JSON of %s's metadata service", s.url, path, cloud)
	}
	return value, err
}
