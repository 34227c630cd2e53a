//go:build lab

package e2e

import (
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// scrape returns the status line and the body that the controller on a node answers with.
func scrape(t *testing.T, node *lab.Container, token string) string {
	t.Helper()
	// The controller signs its own certificate.
	scraper := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+node.Address+":10471/metrics", nil)
	lab.Must(t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := scraper.Do(request)
	lab.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	lab.Must(t, err)
	return response.Status + "\n" + string(body)
}

// newScraper returns the token of an account that may read metrics.
func newScraper(t *testing.T, c *lab.Cluster) string {
	t.Helper()
	c.Kubectl("create", "serviceaccount", "scraper").Out(t)
	c.Kubectl("create", "clusterrolebinding", "scraper", "--clusterrole", "nodekiln:metrics-reader", "--serviceaccount",
		"default:scraper").Out(t)
	return c.Kubectl("create", "token", "scraper").Out(t)
}

func (p pool) metrics(t *testing.T) {
	token := newScraper(t, p.Cluster)
	lab.Contains(t, scrape(t, p.cp, ""), "401 ")
	lab.Contains(t, scrape(t, p.cp, p.Kubectl("create", "token", "default").Out(t)), "403 ")
	lab.Contains(t, scrape(t, p.cp, token), "200 ", `nodekiln_pool_nodes{pool="web",ready="true"}`,
		`nodekiln_admissions_total{decision="Approved",pool="web"}`)
}

// exports waits for the samples. All that the example alerts read must be there too.
func (f fleet) exports(t *testing.T, samples ...string) {
	t.Helper()
	var text string
	lab.Eventually(t, "the metrics", func() error {
		text = scrape(t, f.cp, f.scraper)
		for _, sample := range samples {
			if !strings.Contains(text, sample+"\n") {
				return errors.New("there is no " + sample)
			}
		}
		return nil
	})
	alerts := lab.ReadFile(t, lab.Repository(t, "examples/alerts.yaml"))
	for _, read := range regexp.MustCompile(`(nodekiln_\w+)(?:\{(.*?)\})?`).FindAllStringSubmatch(alerts, -1) {
		if !regexp.MustCompile(`(?m)^` + read[1] + `\{.*` + regexp.QuoteMeta(read[2])).MatchString(text) {
			t.Errorf("an alert reads %s, which is not exported", read[0])
		}
	}
}
