// Package oci reads and writes archives of container images.
package oci

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const (
	nameAnnotation = "io.containerd.image.name"
	layoutVersion  = `{"imageLayoutVersion":"1.0.0"}`
)

// Write makes an OCI layout archive of one image. It keeps the manifest byte
// for byte, so the image's digest holds, and one input always gives one output.
func Write(w io.Writer, name string, manifest []byte, open func(v1.Hash) (io.ReadCloser, error)) error {
	parsed, err := v1.ParseManifest(bytes.NewReader(manifest))
	if err != nil {
		return fmt.Errorf("reading the manifest of %s: %w", name, err)
	}
	digest, size, err := v1.SHA256(bytes.NewReader(manifest))
	if err != nil {
		return err
	}
	entry := v1.Descriptor{MediaType: parsed.MediaType, Digest: digest, Size: size, Annotations: map[string]string{nameAnnotation: name}}
	if entry.MediaType == "" {
		entry.MediaType = types.OCIManifestSchema1
	}
	index, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{entry}})
	if err != nil {
		return err
	}

	archive := tar.NewWriter(w)
	for _, file := range []struct {
		name    string
		content []byte
	}{{"oci-layout", []byte(layoutVersion)}, {"index.json", index}, {blobPath(digest), manifest}} {
		if err := add(archive, file.name, int64(len(file.content)), bytes.NewReader(file.content)); err != nil {
			return err
		}
	}
	written := map[v1.Hash]bool{}
	for _, blob := range append([]v1.Descriptor{parsed.Config}, parsed.Layers...) {
		if written[blob.Digest] {
			continue
		}
		written[blob.Digest] = true
		content, err := open(blob.Digest)
		if err != nil {
			return fmt.Errorf("reading blob %s: %w", blob.Digest, err)
		}
		err = add(archive, blobPath(blob.Digest), blob.Size, content)
		content.Close()
		if err != nil {
			return err
		}
	}
	return archive.Close()
}

func blobPath(digest v1.Hash) string { return "blobs/" + digest.Algorithm + "/" + digest.Hex }

func add(archive *tar.Writer, name string, size int64, content io.Reader) error {
	err := archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644})
	if err == nil {
		_, err = io.Copy(archive, content)
	}
	if err != nil {
		return fmt.Errorf("archiving %s: %w", name, err)
	}
	return nil
}
