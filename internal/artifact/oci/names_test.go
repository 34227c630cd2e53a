package oci

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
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
		images, err := Images(file)
		if err == nil && len(images) == 0 {
			t.Error("there is no name, and no error")
		}
		for _, image := range images {
			if again, err := Normalize(image.Name); again != image.Name {
				t.Errorf("%q is spelled %q: %v", image.Name, again, err)
			}
		}
	})
}

func TestAnArchiveTellsItsArchitecture(t *testing.T) {
	dir := t.TempDir()
	program, saved, layout := filepath.Join(dir, "program"), filepath.Join(dir, "saved.tar"), &bytes.Buffer{}
	errs := []error{os.WriteFile(program, []byte("program"), 0o600), Pack(saved, "a.example/app:1", program, "arm64")}
	image, err := FromProgram(program, "arm64")
	if err != nil {
		t.Fatal(err)
	}
	manifest, errManifest := image.RawManifest()
	config, errConfig := image.RawConfigFile()
	id, errID := image.ConfigName()
	errs = append(errs, errManifest, errConfig, errID,
		Write(layout, "a.example/app:1", manifest, func(digest v1.Hash) (io.ReadCloser, error) {
			if digest == id {
				return io.NopCloser(bytes.NewReader(config)), nil
			}
			layer, err := image.LayerByDigest(digest)
			if err != nil {
				return nil, err
			}
			return layer.Compressed()
		}))
	if err := errors.Join(append(errs, os.WriteFile(saved+".oci", layout.Bytes(), 0o600))...); err != nil {
		t.Fatal(err)
	}
	for _, file := range []string{saved, saved + ".oci"} {
		images, err := Images(file)
		if err != nil || len(images) != 1 {
			t.Fatalf("%s holds %v: %v", file, images, err)
		}
		got, err := images[0].IDFor("arm64")
		if _, wrong := images[0].IDFor("amd64"); got != id.Hex || !strings.Contains(fmt.Sprint(wrong), "for arm64, and not for amd64") {
			t.Errorf("%s: got %s, %v; for amd64, %v", file, got, err, wrong)
		}
	}
}
