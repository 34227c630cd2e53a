package oci

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func FuzzNamesAreThoseOfCRI(f *testing.F) {
	f.Add("index.json", `{"schemaVersion": 2, "manifests": [{"annotations": {"org.opencontainers.image.ref.name": "a:1"}}]}`)
	f.Add("./manifest.json", `[{"RepoTags": ["pause", "a.example/b:1"]}, null]`)
	f.Fuzz(func(t *testing.T, entry, content string) {
		var archive bytes.Buffer
		w, file := tar.NewWriter(&archive), filepath.Join(t.TempDir(), "image.tar")
		if w.WriteHeader(&tar.Header{Name: entry, Size: int64(len(content))}) == nil {
			_, _ = w.Write([]byte(content)) // a folder's entry takes none
		}
		if err := errors.Join(w.Flush(), os.WriteFile(file, archive.Bytes(), 0o600)); err != nil {
			t.Fatal(err)
		}
		names, err := Names(file)
		if err == nil && len(names) == 0 {
			t.Error("there is no name, and no error")
		}
		for _, name := range names {
			if again, err := Normalize(name); again != name {
				t.Errorf("%q is spelled %q: %v", name, again, err)
			}
		}
	})
}
