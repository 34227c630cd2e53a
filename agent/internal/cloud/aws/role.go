package aws

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
)

// role is that of the instance's profile, with its present keys.
type role struct {
	name string
	keys sdk.Credentials
}

// readRole returns nil if the instance has none.
func readRole(ctx context.Context, s *session) (*role, error) {
	const roles = "/latest/meta-data/iam/security-credentials/"
	name, err := s.get(ctx, roles, optional)
	if name == "" {
		return nil, err
	}
	keys, err := getJSON[struct {
		AccessKeyID, SecretAccessKey, Token string
		Expiration                          time.Time
	}](ctx, s, roles+url.PathEscape(name))
	if err != nil || keys.AccessKeyID == "" {
		return nil, err // EC2 gives no keys for a role that it may not assume
	}
	return &role{name, sdk.Credentials{
		AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.Token, Expires: keys.Expiration,
	}}, nil
}

// presign returns the URL of a call to STS that names the role. It serves only whoever sends it with that header.
func (r *role) presign(ctx context.Context, region, header, value string, now time.Time) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet,
		"https://"+proof.STSHost(region)+"/?Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Expires=900", nil)
	if err != nil {
		return "", err
	}
	request.Header.Set(header, value)
	signed, _, err := v4.NewSigner().PresignHTTP(ctx, r.keys, request, fetch.Sum(nil), "sts", region, now)
	if err != nil {
		return "", fmt.Errorf("signing: %w", err)
	}
	return signed, nil
}
