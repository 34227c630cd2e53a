package oci

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	registry "github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/renameio/v2"
)

// FromProgram returns an image that holds one static program and runs it as an unprivileged user.
func FromProgram(program, arch string) (v1.Image, error) {
	content, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	name := filepath.Base(program)
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content)), Mode: 0o755}); err != nil {
		return nil, err
	}
	_, err = archive.Write(content)
	if err := errors.Join(err, archive.Close()); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(files.Bytes())), nil
	}, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	return FromLayer(layer, arch, v1.Config{Entrypoint: []string{"/" + name}, User: "65532:65532"})
}

// FromLayer returns an image of one layer.
func FromLayer(layer v1.Layer, arch string, config v1.Config) (v1.Image, error) {
	base, err := mutate.ConfigFile(empty.Image,
		&v1.ConfigFile{OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"}, Config: config})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// Pack saves FromProgram's image.
func Pack(file, name, program, arch string) error {
	image, err := FromProgram(program, arch)
	if err != nil {
		return fmt.Errorf("making an image of %s: %w", program, err)
	}
	return Save(file, name, image)
}

// Save writes an image to a file in the format of `docker save`, which every tool reads.
func Save(file, name string, image v1.Image) error {
	tag, err := registry.NewTag(name)
	if err != nil {
		return fmt.Errorf("naming the image: %w", err)
	}
	var archive bytes.Buffer
	if err := tarball.Write(tag, image, &archive); err != nil {
		return fmt.Errorf("archiving %s: %w", name, err)
	}
	return renameio.WriteFile(file, archive.Bytes(), 0o644)
}
