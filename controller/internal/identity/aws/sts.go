package aws

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/controller/internal/identity"
	"github.com/nodekiln/nodekiln/internal/cloud/awsapi"
	"github.com/nodekiln/nodekiln/internal/cloud/proof"
)

// fixed holds every parameter of a proof, and its value where only one will do.
var fixed = map[string]string{
	"Action": "GetCallerIdentity", "Version": "2011-06-15", "X-Amz-Algorithm": "AWS4-HMAC-SHA256",
	"X-Amz-SignedHeaders": "host;" + proof.Header,
	"X-Amz-Credential":    "", "X-Amz-Date": "", "X-Amz-Expires": "", "X-Amz-Security-Token": "", "X-Amz-Signature": "",
}

// readQuery lets through one call alone, and only if its signature covers the binding.
func readQuery(p proof.AWS) (url.Values, error) {
	query, err := url.ParseQuery(p.Query)
	ok := err == nil && awsapi.Region.MatchString(p.Region) &&
		slices.Equal(slices.Sorted(maps.Keys(query)), slices.Sorted(maps.Keys(fixed)))
	for name, values := range query {
		ok = ok && len(values) == 1 && (fixed[name] == "" || fixed[name] == values[0])
	}
	made, err := time.Parse("20060102T150405Z", query.Get("X-Amz-Date"))
	if !ok || err != nil {
		return nil, identity.Refuse("the proof is no signed GetCallerIdentity of a role; let nodekiln-agent make the request")
	}
	return query, identity.CheckAge(made)
}

type stsAnswer struct {
	XMLName xml.Name
	Caller  string `xml:"GetCallerIdentityResult>Arn"`
	Code    string `xml:"Error>Code"`
	Message string `xml:"Error>Message"`
}

// askSTS returns the ARN of whoever signed the query over this binding. Only the controller's own settings can name another endpoint.
func askSTS(ctx context.Context, endpoint, region string, query url.Values, binding string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimRight(endpoint, "/")+"/?"+query.Encode(), nil)
	if err != nil {
		return "", fmt.Errorf("asking STS: %w", err)
	}
	request.Host = proof.STSHost(region)
	request.Header.Set(proof.Header, binding)
	response, err := identity.Client.Do(request)
	if err != nil {
		return "", fmt.Errorf("asking STS at %s: %w", endpoint, errors.Unwrap(err))
	}
	defer response.Body.Close()
	var answer stsAnswer
	err = xml.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&answer)
	switch {
	case err != nil:
	case response.StatusCode == http.StatusOK && answer.XMLName.Local == "GetCallerIdentityResponse":
		return answer.Caller, nil
	// New keys take a moment to be known, and STS has a clock of its own.
	case slices.Contains([]string{"ExpiredToken", "InvalidClientTokenId", "RequestExpired"}, answer.Code),
		strings.HasPrefix(answer.Message, "Signature expired"), strings.HasPrefix(answer.Message, "Signature not yet current"):
		return "", identity.AskAgain(
			"STS does not take the proof's keys or date: %s; if that lasts, check the instance profile and the clock", answer.Code)
	case answer.Code == "SignatureDoesNotMatch", answer.Code == "IncompleteSignature":
		return "", identity.Refuse("the proof was not signed for this key and cluster; let nodekiln-agent make the request")
	}
	return "", fmt.Errorf("STS answers %s %.100s", response.Status, answer.Code)
}
