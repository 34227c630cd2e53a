package oci

import (
	"archive/tar"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/distribution/reference"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const maxIndex = 4 << 20

// Names lists the images in an OCI or Docker archive, under the names that containerd gives them on import.
func Names(file string) ([]string, error) {
	index, manifest, err := readIndexes(file)
	if err != nil {
		return nil, fmt.Errorf("reading it as a tar archive: %w", err)
	}
	var names []string
	if index != nil {
		for _, m := range index.Manifests {
			// A bare tag in ref.name names no repository, so no pod could use it.
			name := cmp.Or(m.Annotations[nameAnnotation], m.Annotations["org.opencontainers.image.ref.name"])
			if strings.ContainsAny(name, "/:") {
				names = append(names, name)
			}
		}
	} else {
		for _, m := range manifest {
			names = append(names, m.RepoTags...)
		}
	}
	if len(names) == 0 {
		return nil, errors.New("it holds no image with a name")
	}
	for i, name := range names {
		if names[i], err = Normalize(name); err != nil {
			return nil, err
		}
	}
	return names, nil
}

// Normalize spells a reference as CRI does: "pause" is docker.io/library/pause:latest.
func Normalize(name string) (string, error) {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return "", fmt.Errorf("image name %q: %w", name, err)
	}
	return ref.String(), nil
}

func readIndexes(name string) (index *v1.IndexManifest, manifest tarball.Manifest, err error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	plain, err := compression.DecompressStream(file)
	if err != nil {
		return nil, nil, err
	}
	defer plain.Close()
	for archive := tar.NewReader(plain); ; {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return index, manifest, nil
		} else if err != nil {
			return nil, nil, err
		}
		switch content := io.LimitReader(archive, maxIndex); path.Clean(entry.Name) {
		case "index.json":
			index, err = v1.ParseIndexManifest(content)
		case "manifest.json":
			err = json.NewDecoder(content).Decode(&manifest)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", entry.Name, err)
		}
	}
}
