package oci

import (
	"encoding/json"
	"fmt"
	"io"
	"path"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// fromDocker gives each image of `docker save` the manifest that containerd's import would, so that its digest is the same.
func (l *Layout) fromDocker() (*Layout, error) {
	var images tarball.Manifest
	if err := json.Unmarshal(l.docs["manifest.json"], &images); err != nil {
		return nil, fmt.Errorf("manifest.json: %w", err)
	}
	next := &Layout{documents{"oci-layout": []byte(layoutVersion)}, map[string]*io.SectionReader{}}
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}}
	for _, image := range images {
		manifest := ocispec.Manifest{
			Versioned: index.Versioned, MediaType: string(types.DockerManifestSchema2),
			Config: next.addDocument(types.DockerConfigJSON, l.docs[path.Clean(image.Config)]),
		}
		for _, name := range image.Layers {
			layer, err := next.addLayer(l.blobs[path.Clean(name)])
			if err != nil {
				return nil, fmt.Errorf("reading the layer %s: %w", name, err)
			}
			manifest.Layers = append(manifest.Layers, layer)
		}
		text, err := json.Marshal(manifest)
		if err != nil {
			return nil, err
		}
		for _, tag := range image.RepoTags {
			entry := next.addDocument(types.DockerManifestSchema2, text)
			if tag, err = Normalize(tag); err != nil {
				return nil, err
			}
			entry.Annotations = map[string]string{nameAnnotation: tag}
			index.Manifests = append(index.Manifests, entry)
		}
	}
	text, err := json.Marshal(index)
	next.docs["index.json"] = text
	return next, err
}

func pathOf(d digest.Digest) string { return blobPath(v1.Hash{Algorithm: "sha256", Hex: d.Encoded()}) }

func (l *Layout) addDocument(kind types.MediaType, text []byte) ocispec.Descriptor {
	d := ocispec.Descriptor{MediaType: string(kind), Digest: digest.FromBytes(text), Size: int64(len(text))}
	l.docs[pathOf(d.Digest)] = text
	return d
}

func (l *Layout) addLayer(blob *io.SectionReader) (d ocispec.Descriptor, err error) {
	if blob == nil {
		return d, io.ErrUnexpectedEOF
	}
	d = ocispec.Descriptor{MediaType: string(types.DockerLayer), Size: blob.Size()}
	start := make([]byte, 10)
	_, _ = blob.ReadAt(start, 0) // it is read whole below
	if compression.DetectCompression(start) == compression.Uncompressed {
		d.MediaType = string(types.DockerUncompressedLayer)
	}
	if d.Digest, err = digest.FromReader(io.NewSectionReader(blob, 0, blob.Size())); err != nil {
		return d, err
	}
	l.blobs[pathOf(d.Digest)] = blob
	return d, nil
}
