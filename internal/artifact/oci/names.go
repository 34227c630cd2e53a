package oci

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/distribution/reference"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Each JSON file of an archive is read up to maxIndex, and all together up to maxDocuments.
const maxIndex, maxDocuments = 4 << 20, 64 << 20

// Image is one name in an archive.
type Image struct {
	// Name is the one that containerd gives it on import.
	Name string
	// IDs holds the digest of its config for each architecture that the archive has of it.
	IDs map[string]string
}

// runsOn lists the architectures whose images containerd takes on each of ours, best first. Some images name none.
var runsOn = map[string][]string{"amd64": {"amd64", "386", ""}, "arm64": {"arm64", "arm", ""}}

// IDFor returns the id of what a machine of that architecture would run.
func (i Image) IDFor(arch string) (string, error) {
	for _, fitting := range runsOn[arch] {
		if id := i.IDs[fitting]; id != "" {
			return id, nil
		}
	}
	return "", fmt.Errorf("it holds %s for %s, and not for %s", i.Name,
		cmp.Or(strings.Join(slices.Sorted(maps.Keys(i.IDs)), " and "), "no architecture"), arch)
}

// Images lists those of an OCI or Docker archive.
func Images(file string) ([]Image, error) {
	docs, err := readDocuments(file)
	if err != nil {
		return nil, fmt.Errorf("reading it as a tar archive: %w", err)
	}
	images, err := docs.images()
	if err != nil {
		return nil, err
	} else if len(images) == 0 {
		return nil, errors.New("it holds no image with a name")
	}
	for i := range images {
		if images[i].Name, err = Normalize(images[i].Name); err != nil {
			return nil, err
		}
	}
	return images, nil
}

// Normalize spells a reference as CRI does: "pause" is docker.io/library/pause:latest.
func Normalize(name string) (string, error) {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return "", fmt.Errorf("image name %q: %w", name, err)
	}
	return ref.String(), nil
}

// documents holds an archive's JSON files by their paths.
type documents map[string][]byte

func (d documents) images() (images []Image, err error) {
	if text := d["index.json"]; text != nil {
		index, err := v1.ParseIndexManifest(bytes.NewReader(text))
		if err != nil {
			return nil, fmt.Errorf("index.json: %w", err)
		}
		for _, m := range index.Manifests {
			// A bare tag in ref.name names no repository, so no pod could use it.
			if name := cmp.Or(m.Annotations[nameAnnotation], m.Annotations["org.opencontainers.image.ref.name"]); strings.ContainsAny(name,
				"/:") {
				image := Image{name, map[string]string{}}
				d.follow(blobPath(m.Digest), image.IDs, map[string]bool{})
				images = append(images, image)
			}
		}
		return images, nil
	}
	var manifest tarball.Manifest
	if text := d["manifest.json"]; text != nil {
		if err := json.Unmarshal(text, &manifest); err != nil {
			return nil, fmt.Errorf("manifest.json: %w", err)
		}
	}
	for _, m := range manifest {
		for _, name := range m.RepoTags {
			image := Image{name, map[string]string{}}
			d.addConfig(path.Clean(m.Config), image.IDs)
			images = append(images, image)
		}
	}
	return images, nil
}

// follow goes from an index or a manifest to the configs. An archive may list platforms whose files it leaves out.
func (d documents) follow(blob string, ids map[string]string, seen map[string]bool) {
	var content struct {
		Manifests []v1.Descriptor
		Config    *v1.Descriptor
	}
	if seen[blob] || json.Unmarshal(d[blob], &content) != nil {
		return
	}
	seen[blob] = true
	if content.Config != nil {
		d.addConfig(blobPath(content.Config.Digest), ids)
	}
	for _, m := range content.Manifests {
		d.follow(blobPath(m.Digest), ids, seen)
	}
}

func (d documents) addConfig(name string, ids map[string]string) {
	var config struct{ Architecture string }
	// BuildKit gives its attestations that architecture.
	if json.Unmarshal(d[name], &config) == nil && config.Architecture != "unknown" && ids[config.Architecture] == "" {
		ids[config.Architecture] = fmt.Sprintf("%x", sha256.Sum256(d[name]))
	}
}

// ReadPlain hands an archive to use, without its compression.
func ReadPlain(name string, use func(plain io.Reader, wasCompressed bool) error) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	plain, err := compression.DecompressStream(file)
	if err != nil {
		return err
	}
	defer plain.Close()
	return use(plain, plain.GetCompression() != compression.Uncompressed)
}

func readDocuments(name string) (docs documents, err error) {
	err = ReadPlain(name, func(plain io.Reader, _ bool) (err error) {
		docs, err = documentsIn(plain)
		return err
	})
	return docs, err
}

func documentsIn(plain io.Reader) (documents, error) {
	docs, total := documents{}, 0
	for archive := tar.NewReader(plain); total <= maxDocuments; {
		entry, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return docs, nil
		case err != nil:
			return nil, err
		case entry.Size > maxIndex:
			continue
		}
		content, err := io.ReadAll(archive)
		if err != nil {
			return nil, err
		}
		// A blob's name does not tell a layer from a manifest.
		if path.Ext(entry.Name) == ".json" || json.Valid(content) {
			docs[path.Clean(entry.Name)], total = content, total+len(content)
		}
	}
	return nil, errors.New("its manifests hold over 64 MiB")
}
