package aws

import (
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/internal/cloud/proof"
)

// Anyone with a token writes the query, and the controller sends it.
func FuzzAProofAsksSTSForNothingElse(f *testing.F) {
	const query = "Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Algorithm=AWS4-HMAC-SHA256" +
		"&X-Amz-Credential=a&X-Amz-Date=20300101T000000Z" +
		"&X-Amz-Expires=900&X-Amz-Security-Token=a&X-Amz-Signature=a&X-Amz-SignedHeaders=host%3B" + proof.Header
	f.Add("eu-west-1", query)
	f.Add("eu-west-1.evil.example/", query)
	f.Add("eu-west-1", query+"&Action=AssumeRole")
	f.Fuzz(func(t *testing.T, region, query string) {
		// A stale proof is returned beside its refusal.
		values, _ := readQuery(proof.AWS{Region: region, Query: query})
		if sent := values.Encode(); values != nil && (strings.ContainsAny(region, "./:@?#") ||
			!strings.HasPrefix(sent, "Action=GetCallerIdentity&Version=") || strings.Count(sent, "=") != len(fixed)) {
			t.Errorf("it would ask %q for %s", region, sent)
		}
	})
}
