package oci

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Layout is an archive in the OCI layout, whose layers can be read in any order.
type Layout struct {
	docs  documents
	blobs map[string]*io.SectionReader
}

// Layer is one of an image's.
type Layer struct {
	// DiffID is the digest of its tar, without compression.
	DiffID v1.Hash

	blob *io.SectionReader
}

// Open returns its tar.
func (l Layer) Open() (io.ReadCloser, error) {
	return compression.DecompressStream(io.NewSectionReader(l.blob, 0, l.blob.Size()))
}

// ReadLayout takes an OCI or Docker archive that is not compressed. The file must stay open while its layers are read.
func ReadLayout(file *os.File) (*Layout, error) {
	docs, err := readDocuments(file.Name())
	if err != nil {
		return nil, err
	}
	layout, links := &Layout{docs, map[string]*io.SectionReader{}}, map[string]string{}
	for archive := tar.NewReader(file); ; {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		start, err := file.Seek(0, io.SeekCurrent)
		if err != nil {
			return nil, err
		}
		layout.blobs[path.Clean(entry.Name)] = io.NewSectionReader(file, start, entry.Size)
		if entry.Typeflag == tar.TypeSymlink {
			links[path.Clean(entry.Name)] = path.Join(path.Dir(entry.Name), entry.Linkname)
		}
	}
	for name, target := range links {
		layout.blobs[name] = layout.blobs[target]
	}
	if docs["oci-layout"] == nil {
		return layout.fromDocker()
	}
	return layout, nil
}

// Layers returns those of the image with that id, the lowest first.
func (l *Layout) Layers(id string) ([]Layer, error) {
	config, err := v1.ParseConfigFile(bytes.NewReader(l.docs[blobPath(v1.Hash{Algorithm: "sha256", Hex: id})]))
	if err != nil {
		return nil, fmt.Errorf("reading the config %s: %w", id, err)
	}
	for _, name := range slices.Sorted(maps.Keys(l.docs)) {
		manifest, err := v1.ParseManifest(bytes.NewReader(l.docs[name]))
		if err != nil || manifest.Config.Digest.Hex != id || len(manifest.Layers) != len(config.RootFS.DiffIDs) {
			continue
		}
		layers := make([]Layer, len(manifest.Layers))
		for i, layer := range manifest.Layers {
			layers[i] = Layer{config.RootFS.DiffIDs[i], l.blobs[blobPath(layer.Digest)]}
			if layers[i].blob == nil {
				return nil, fmt.Errorf("it lacks the layer %s", layer.Digest)
			}
		}
		return layers, nil
	}
	return nil, fmt.Errorf("no manifest fits the config %s", id)
}

// Outline returns the archive without its layers.
func (l *Layout) Outline() ([]byte, error) {
	var outline bytes.Buffer
	archive := tar.NewWriter(&outline)
	for _, name := range slices.Sorted(maps.Keys(l.docs)) {
		if err := add(archive, name, int64(len(l.docs[name])), bytes.NewReader(l.docs[name])); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return outline.Bytes(), err
}
