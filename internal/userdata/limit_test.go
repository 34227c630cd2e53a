package userdata

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
)

// padded returns options whose output has exactly size bytes.
func padded(t *testing.T, o Options, size int) Options {
	t.Helper()
	sample := "#!/bin/sh\n#%s\n"
	if o.Format == Ignition {
		sample = ignitionWith("3.4.0", `"storage": {"files": [{"path": "/a%s"}]}`)
	}
	o.Merge = save(t, fmt.Sprintf(sample, ""))
	o.Merge = save(t, fmt.Sprintf(sample, strings.Repeat("a", size-len(render(t, o).Text))))
	return o
}

func TestExactlyTheLimitPasses(t *testing.T) {
	row := regexp.MustCompile(`(?m)^  (wrapping|NodeConfig|SSH keys|stock bootstrap|merged file) +(\d+)$`)
	for _, c := range []struct {
		Options
		limit, parts int
	}{
		{Options{Platform: api.AWS, Config: &api.NodeConfig{Cloud: "none"}}, 16384, 3},
		{Options{Config: &api.NodeConfig{Cloud: "aws"}, Format: Ignition}, 16384, 3},
		{Options{Config: &api.NodeConfig{Cloud: "azure"}, KeyFiles: []string{save(t, ed25519Key)}}, 65536, 4},
		{Options{Stock: newStock(CloudInit, api.QEMU, api.Azure, api.AWS)}, 16384, 4},
		{
			Options{
				Stock: newStock(Ignition, api.AWS), Format: Ignition, Platform: api.Azure, KeyFiles: []string{save(t, ed25519Key)}}, 65536,
			5,
		},
	} {
		if result := render(t, padded(t, c.Options, c.limit)); len(result.Text) != c.limit || result.Warnings != nil {
			t.Errorf("%d bytes, %q", len(result.Text), result.Warnings)
		}
		message := refused(t, padded(t, c.Options, c.limit+1), fmt.Sprintf("is %d bytes, 1 over", c.limit+1))
		sum, parts := 0, 0
		for _, match := range row.FindAllStringSubmatch(message, -1) {
			size, _ := strconv.Atoi(match[2])
			sum, parts = sum+size, parts+min(size, 1)
		}
		if sum != c.limit+1 || parts != c.parts || !strings.Contains(message, "bake the merged file") {
			t.Errorf("%d parts add up to %d in\n%s", parts, sum, message)
		}
	}
}

func TestOnlyAnUnknownCloudGetsAWarning(t *testing.T) {
	for _, c := range []struct {
		Options
		size, warnings int
	}{
		{Options{}, 16384, 0},
		{Options{}, 16385, 1},
		{Options{Config: &api.NodeConfig{Cloud: "none"}}, 70000, 1},
		{Options{Platform: api.QEMU}, 70000, 0},
		{Options{Stock: newStock(CloudInit, api.QEMU)}, 70000, 0},
	} {
		if got := render(t, padded(t, c.Options, c.size)).Warnings; len(got) != c.warnings {
			t.Errorf("%+v: %q", c, got)
		}
	}
}
