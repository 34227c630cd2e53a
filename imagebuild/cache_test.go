package imagebuild

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

func TestAPruneWaitsForABuildAndTakesOnlyOurUnusedFiles(t *testing.T) {
	dir := t.TempDir()
	blobs, past := fetch.Blobs(dir), time.Now().Add(-48*time.Hour)
	old, errOld := blobs.Put(strings.NewReader("old"), "")
	used, errUsed := blobs.Put(strings.NewReader("used"), "")
	base, foreign := filepath.Join(dir, "bases", fetch.Sum(nil)), filepath.Join(blobs.Dir, "notes.txt")
	err := errors.Join(errOld, errUsed, os.MkdirAll(base, 0o755), os.WriteFile(foreign, nil, 0o644))
	for _, path := range []string{old, used, base, foreign} {
		err = errors.Join(err, os.Chtimes(path, past, past))
	}
	release, errHold := fetch.Hold(t.Context(), dir, io.Discard)
	if err := errors.Join(err, errHold); err != nil {
		t.Fatal(err)
	}

	// The build looks a file up only once the prune has said that it waits.
	said, progress := io.Pipe()
	go func() {
		_, _ = bufio.NewReader(said).ReadString('\n')
		blobs.Lookup(filepath.Base(used))
		release()
	}()
	removed, err := PruneCache(t.Context(), CachePruneOptions{Dir: dir, UnusedFor: 24 * time.Hour, Progress: progress})
	left, errLeft := filepath.Glob(dir + "/*/*")
	if want := slices.Sorted(slices.Values([]string{used, foreign})); errors.Join(err, errLeft) != nil || !slices.Equal(left, want) {
		t.Errorf("want %v left, got %v: %v", want, left, err)
	}
	if len(removed.Bases) != 1 || len(removed.Downloads) != 1 || removed.Downloads[0].Bytes == 0 {
		t.Errorf("it lists %+v", removed)
	}
}
