// Package pull brings container images from registries into the cache.
package pull

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/mirror/fill"
	"github.com/nodekiln/nodekiln/internal/artifact/oci"
)

const remedy = "check the name and `docker login`, or name an image archive in its place"

// Digest returns the SHA-256 of the manifest that a reference has for one architecture.
func Digest(ctx context.Context, source string, arch api.Arch) (string, error) {
	digest, err := resolve(ctx, source, arch)
	if err != nil {
		return "", fmt.Errorf("looking up %s: %w; %s", source, err, remedy)
	}
	return digest.Hex, nil
}

func resolve(ctx context.Context, source string, arch api.Arch) (v1.Hash, error) {
	ref, err := name.ParseReference(source)
	if err != nil {
		return v1.Hash{}, err
	}
	image, err := remote.Image(ref, append(options(ctx), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: string(arch)}))...)
	if err != nil {
		return v1.Hash{}, err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return v1.Hash{}, err
	}
	if config.Architecture != string(arch) {
		return v1.Hash{}, fmt.Errorf("it is built for %s, not %s", config.Architecture, arch)
	}
	return image.Digest()
}

// Archive writes the image with that manifest to w. It asks the registry only for what the cache lacks.
func Archive(ctx context.Context, w io.Writer, source, digest string, blobs fetch.Cache, progress io.Writer) error {
	if err := archive(ctx, w, source, digest, blobs, progress); err != nil {
		return fmt.Errorf("pulling %s: %w; %s", source, err, remedy)
	}
	return nil
}

func archive(ctx context.Context, w io.Writer, source, digest string, blobs fetch.Cache, progress io.Writer) error {
	ref, err := name.ParseReference(source)
	if err != nil {
		return err
	}
	manifest, err := readManifest(ctx, ref, digest, blobs)
	if err != nil {
		return err
	}
	normal, err := oci.Normalize(source)
	if err != nil {
		return err
	}
	return oci.Write(w, normal, manifest, func(blob v1.Hash) (io.ReadCloser, error) {
		path, err := download(ctx, ref, blob.Hex, blobs, progress)
		if err != nil {
			return nil, err
		}
		return os.Open(path)
	})
}

// Files lists an image's manifest, config and layers, for a mirror.
func Files(ctx context.Context, source, digest string, blobs fetch.Cache) ([]fill.File, error) {
	var (
		text     []byte
		manifest *v1.Manifest
	)
	ref, err := name.ParseReference(source)
	if err == nil {
		text, err = readManifest(ctx, ref, digest, blobs)
	}
	if err == nil {
		manifest, err = v1.ParseManifest(bytes.NewReader(text))
	}
	if err != nil {
		return nil, fmt.Errorf("pulling %s: %w; %s", source, err, remedy)
	}
	var files []fill.File
	for _, blob := range append(manifest.Layers, manifest.Config, v1.Descriptor{Digest: v1.Hash{Hex: digest}}) {
		files = append(files,
			fill.File{Name: source, SHA256: blob.Digest.Hex, Get: func(ctx context.Context, progress io.Writer) (string, error) {
				return download(ctx, ref, blob.Digest.Hex, blobs, progress)
			}})
	}
	return files, nil
}

func readManifest(ctx context.Context, ref name.Reference, digest string, blobs fetch.Cache) (text []byte, err error) {
	path, cached := blobs.Lookup(digest)
	switch {
	case cached:
	case blobs.Mirror != nil:
		_, err = blobs.Get(ctx, "", digest, io.Discard)
	default:
		var found *remote.Descriptor
		if found, err = remote.Get(ref.Context().Digest("sha256:"+digest), options(ctx)...); err == nil {
			_, err = blobs.Put(bytes.NewReader(found.Manifest), digest)
		}
	}
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

// download returns the path of a blob in the cache.
func download(ctx context.Context, ref name.Reference, digest string, blobs fetch.Cache, progress io.Writer) (string, error) {
	if blobs.Mirror != nil {
		return blobs.Get(ctx, "", digest, progress)
	} else if path, cached := blobs.Lookup(digest); cached {
		return path, nil
	}
	layer, err := remote.Layer(ref.Context().Digest("sha256:"+digest), options(ctx)...)
	if err != nil {
		return "", err
	}
	content, err := layer.Compressed()
	if err != nil {
		return "", err
	}
	defer content.Close()
	return blobs.Put(io.TeeReader(content, progress), digest)
}

func options(ctx context.Context) []remote.Option {
	return []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)}
}
