package lab

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
)

// Published is the part of what `nodekiln publish -o json` prints that tests read.
type Published struct {
	Images, Snapshots map[string]string
	ID                string
	UploadedBytes     int64
}

// RoundTrip publishes two builds under a name of its own, publishes the second again, and prunes both.
// run starts nodekiln, place holds the flags that publish and prune share, and check may look at each upload.
func RoundTrip(t *testing.T, p Project, platform api.Platform, run func(args ...string) Result, place []string, check func(Published)) {
	t.Helper()
	name := "round-trip-" + strings.ToLower(rand.Text()[:8])
	prune := slices.Concat([]string{"prune", string(platform), "--image", name, "--keep", "0", "--older-than", "0", "--yes", "-o", "json"},
		place)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("cleaning up: %+v", run(prune...))
		}
	})
	publish := slices.Concat([]string{"publish", string(platform), "out/" + string(platform) + "-amd64", "-o", "json"}, place)
	if platform == api.AWS {
		publish = append(publish, "--parent", "latest")
	}
	var results []Published
	for _, runc := range []Part{{api.Runc, "1.1.5", "bookworm/runc"}, NewerRunc} {
		p.Edit(t, func(image *api.Image) {
			image.Name, image.Platforms, image.Components[api.Runc] = name, []api.Platform{platform},
				api.Component{Version: runc.Version, URL: runc.Path()}
		})
		Finish(p.Online("lock", "image.yaml")).Out(t)
		p.Build(t)
		results = append(results, JSON[Published](t, run(publish...)))
		check(results[len(results)-1])
	}
	first, second, again := results[0], results[1], JSON[Published](t, run(publish...))
	t.Logf("the first build sent %d MiB, and the one with another runc %d MiB", first.UploadedBytes>>20, second.UploadedBytes>>20)
	if again.UploadedBytes > 0 || again.ID != second.ID || second.UploadedBytes == 0 ||
		platform == api.AWS && second.UploadedBytes > first.UploadedBytes/10 {
		t.Errorf("got %+v, %+v and %+v", first, second, again)
	}
	var removed int
	// A list may lag.
	Eventually(t, "both images to be pruned", func() error {
		r := run(prune...)
		removed += len(JSON[struct{ Removed []struct{ ID string } }](t, r).Removed)
		if removed != 2 {
			return fmt.Errorf("%d were: %s", removed, r.Stdout)
		}
		return nil
	})
}
