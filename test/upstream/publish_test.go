//go:build lab

package upstream

import (
	"os"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// TestPublishRoundTrip uses real accounts, and costs a few cents.
func TestPublishRoundTrip(t *testing.T) {
	for platform, variable := range map[api.Platform]string{api.AWS: "NODEKILN_TEST_AWS", api.Azure: "NODEKILN_TEST_AZURE"} {
		t.Run(string(platform), func(t *testing.T) {
			place := strings.Fields(os.Getenv(variable))
			if len(place) == 0 {
				t.Fatalf("%s is not set; see docs/testing.md, or choose other tests with RUN", variable)
			}
			p := lab.NewProject(t)
			lab.RoundTrip(t, p, platform, func(args ...string) lab.Result {
				cmd := p.Online(args...)
				// Credentials come from the environment alone, never from the machine that runs the test.
				cmd.Env = append(cmd.Env, "AWS_EC2_METADATA_DISABLED=true", "AZURE_TOKEN_CREDENTIALS=EnvironmentCredential")
				return lab.Finish(cmd)
			}, place, func(r lab.Published) { t.Logf("published %+v", r) })
		})
	}
}
