package scratch

import (
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"
)

func TestOneBuildAtATimeGetsAnEmptyFolder(t *testing.T) {
	parent := t.TempDir()
	if err := os.MkdirAll(filepath.Join(parent, ".result.partial", "claimed"), 0o755); err != nil { // left by a killed build
		t.Fatal(err)
	}
	var builds sync.WaitGroup
	for range 4 {
		builds.Go(func() {
			folder, err := Claim(t.Context(), filepath.Join(parent, "result"), io.Discard)
			if err != nil {
				t.Error(err)
				return
			}
			defer folder.Release()
			mine := filepath.Join(folder.Dir, "claimed")
			errMake := os.Mkdir(mine, 0o755)
			time.Sleep(20 * time.Millisecond)
			if _, errKept := os.Stat(mine); errMake != nil || errKept != nil {
				t.Errorf("the folder was shared: %v, %v", errMake, errKept)
			}
		})
	}
	builds.Wait()
	if left, _ := os.ReadDir(parent); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}
