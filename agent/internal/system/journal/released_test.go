package journal

import (
	"encoding/json"
	"errors"
	"os"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
)

func TestTheReleasesJournalOpensWhole(t *testing.T) {
	stored, errRead := os.ReadFile("testdata/0.1.0/journal.json")
	j, errOpen := open(t, string(stored), "28bb71d0-678a-4d3b-b54d-99fbfc1e1319")
	read, errEncode := json.Marshal(j)
	if err := errors.Join(errRead, errOpen, errEncode); err != nil || !jsonpatch.Equal(stored, read) {
		t.Errorf("%v; it was read as %s", err, read)
	}
}
