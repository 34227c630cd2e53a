package store

import (
	"encoding/json"
	"errors"
	"os"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
)

func TestTheReleasesStoreOpensWhole(t *testing.T) {
	s := Store{Root: t.TempDir()}
	if err := os.CopyFS(s.Path(Dir), os.DirFS("testdata/0.1.0")); err != nil {
		t.Fatal(err)
	}
	stored, errRead := os.ReadFile("testdata/0.1.0/image.json")
	image, errOpen := s.Image()
	read, errEncode := json.Marshal(image)
	if err := errors.Join(errRead, errOpen, errEncode); err != nil || !jsonpatch.Equal(stored, read) {
		t.Errorf("%v; the image was read as %s", err, read)
	}
	// An id is the digest of all that a set holds. The first is an image's own, and the second a patched one.
	for _, id := range []string{"f76f6639495324d0", "951e455820a48799"} {
		errSwitch := s.Switch(id)
		set, _, errOpen := s.Current()
		if err := errors.Join(errSwitch, errOpen); err != nil || set.ID() != id {
			t.Errorf("%v; set %s was read as %+v", err, id, set)
		}
	}
}
