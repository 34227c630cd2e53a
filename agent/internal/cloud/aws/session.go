package aws

import (
	"context"
	"fmt"
	"net/http"

	"github.com/nodekiln/nodekiln/agent/internal/cloud/metadata"
	"github.com/nodekiln/nodekiln/api"
)

// session speaks IMDSv2.
type session struct {
	*metadata.Service

	token string
}

// presence says what a 404 means.
type presence bool

const (
	// required keys can be missing for the first seconds of a boot.
	required presence = true
	optional presence = false
)

// get returns "" for an optional key that is not there.
func (s *session) get(ctx context.Context, path string, key presence) (string, error) {
	return s.Retry(ctx, path, func() (text string, err error) {
		if s.token == "" {
			if s.token, err = s.Call(ctx, http.MethodPut, "/latest/api/token", "X-aws-ec2-metadata-token-ttl-seconds", "300"); err != nil {
				return "", fmt.Errorf("starting a session: %w", err)
			}
		}
		text, err = s.Call(ctx, http.MethodGet, path, "X-aws-ec2-metadata-token", s.token)
		switch {
		case metadata.HasStatus(err, http.StatusUnauthorized):
			s.token = ""
		case metadata.HasStatus(err, http.StatusNotFound) && key == optional:
			return "", nil
		}
		return text, err
	})
}

func getJSON[T any](ctx context.Context, s *session, path string) (value T, err error) {
	text, err := s.get(ctx, path, required)
	if err != nil {
		return value, err
	}
	return metadata.Decode[T](s.Service, api.CloudAWS, path, text)
}
