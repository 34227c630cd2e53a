// Package pull brings container images from registries into the cache.
package pull

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/fetch"
	"github.com/nodekiln/nodekiln/internal/oci"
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
	if _, ok := blobs.Lookup(digest); !ok {
		found, err := remote.Get(ref.Context().Digest("sha256:"+digest), options(ctx)...)
		if err != nil {
			return err
		}
		if _, err := blobs.Put(bytes.NewReader(found.Manifest), digest); err != nil {
			return err
		}
	}
	manifest, err := os.ReadFile(filepath.Join(blobs.Dir, digest))
	if err != nil {
		return err
	}
	normal, err := oci.Normalize(source)
	if err != nil {
		return err
	}
	return oci.Write(w, normal, manifest, func(blob v1.Hash) (io.ReadCloser, error) {
		path, ok := blobs.Lookup(blob.Hex)
		if !ok {
			if err := download(ctx, ref.Context().Digest(blob.String()), blob, blobs, progress); err != nil {
				return nil, err
			}
		}
		return os.Open(path)
	})
}

func download(ctx context.Context, ref name.Digest, blob v1.Hash, blobs fetch.Cache, progress io.Writer) error {
	layer, err := remote.Layer(ref, options(ctx)...)
	if err != nil {
		return err
	}
	content, err := layer.Compressed()
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = blobs.Put(io.TeeReader(content, progress), blob.Hex)
	return err
}

func options(ctx context.Context) []remote.Option {
	return []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)}
}
