package output

import (
	"encoding/json"
	"errors"
	"os"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
)

// The file is as 0.1.0 wrote it, with its packages and files cut to a few.
func TestTheReleasesManifestOpensWhole(t *testing.T) {
	stored, errRead := os.ReadFile("testdata/0.1.0/manifest.json")
	manifest, errOpen := ReadManifest("testdata/0.1.0")
	read, errEncode := json.Marshal(manifest)
	if err := errors.Join(errRead, errOpen, errEncode); err != nil || !jsonpatch.Equal(stored, read) {
		t.Errorf("%v; it was read as %s", err, read)
	}
}
