package cloud

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	metadataURL = "http://169.254.169.254"
	// joinPatience outlasts the 70 seconds for which Azure may answer 410.
	joinPatience = 80 * time.Second
	// rebootPatience is short, since a node that has joined can do without an answer.
	rebootPatience = 5 * time.Second
	maxAnswer      = 1 << 20
)

// service is one cloud's metadata service.
type service struct {
	platform api.Platform
	url      string
	client   *http.Client
	patience time.Duration
	// token is the session of IMDSv2.
	token string
}

func newService(platform api.Platform, config *api.NodeConfig) *service {
	return &service{
		platform: platform, url: strings.TrimRight(cmp.Or(config.MetadataURL, metadataURL), "/"), patience: joinPatience,
		client: &http.Client{
			// A Transport of its own has no proxy.
			Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 3 * time.Second,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
}

// presence says what a 404 means.
type presence bool

const (
	// required keys can be missing for the first seconds of a boot.
	required presence = true
	optional presence = false
)

// get returns "" for an optional key that is not there.
func (s *service) get(ctx context.Context, path string, key presence) (string, error) {
	pace := retry.Backoff{Next: 250 * time.Millisecond, Most: 4 * time.Second}
	for start := time.Now(); ; {
		text, err := s.try(ctx, path, key)
		if err == nil {
			return text, nil
		}
		if hasStatus(err, http.StatusForbidden) || hasStatus(err, http.StatusBadRequest) || time.Since(start) > s.patience || pace.Sleep(ctx) != nil {
			name, _, _ := strings.Cut(path, "?")
			return "", fmt.Errorf("reading %s%s: %w", s.url, name, cmp.Or(ctx.Err(), err))
		}
	}
}

func (s *service) try(ctx context.Context, path string, key presence) (text string, err error) {
	if s.platform == api.Azure {
		return s.call(ctx, http.MethodGet, path, "Metadata", "true")
	}
	if s.token == "" {
		if s.token, err = s.call(ctx, http.MethodPut, "/latest/api/token", "X-aws-ec2-metadata-token-ttl-seconds", "300"); err != nil {
			return "", fmt.Errorf("starting a session: %w", err)
		}
	}
	switch text, err = s.call(ctx, http.MethodGet, path, "X-aws-ec2-metadata-token", s.token); {
	case hasStatus(err, http.StatusUnauthorized):
		s.token = ""
	case hasStatus(err, http.StatusNotFound) && key == optional:
		return "", nil
	}
	return text, err
}

func (s *service) call(ctx context.Context, method, path, header, value string) (string, error) {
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

func hasStatus(err error, code int) bool {
	status, ok := errors.AsType[*fetch.StatusError](err)
	return ok && status.Code == code
}

func getJSON[T any](ctx context.Context, s *service, path string) (value T, err error) {
	text, err := s.get(ctx, path, required)
	if err == nil && json.Unmarshal([]byte(text), &value) != nil {
		err = fmt.Errorf("%s%s is not the JSON of %s's metadata service", s.url, path, s.platform)
	}
	return value, err
}
