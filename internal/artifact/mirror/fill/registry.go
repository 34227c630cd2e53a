package fill

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/nodekiln/nodekiln/internal/artifact/mirror"
)

// registry keeps each file as the one layer of a tagged artifact, since a registry collects blobs that nothing refers to.
type registry struct {
	repository name.Repository
	puller     *remote.Puller
	pusher     *remote.Pusher
}

func openRegistry(ctx context.Context, address mirror.Address) (r registry, err error) {
	text, plain := address.Repository()
	var options []name.Option
	if plain {
		options = append(options, name.Insecure)
	}
	if r.repository, err = name.NewRepository(text, options...); err != nil {
		return r, err
	}
	login := []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)}
	if r.puller, err = remote.NewPuller(login...); err != nil {
		return r, err
	}
	r.pusher, err = remote.NewPusher(login...)
	return r, err
}

// tag avoids sha256-DIGEST, which registries keep for what refers to a manifest.
func (r registry) tag(digest string) name.Tag { return r.repository.Tag("file-" + digest) }

func (r registry) has(ctx context.Context, digest string) (bool, error) {
	_, err := r.puller.Head(ctx, r.tag(digest))
	// Some registries forbid a look at a repository that the first push would make.
	if refusal, ok := errors.AsType[*transport.Error](err); ok &&
		(refusal.StatusCode == http.StatusNotFound || refusal.StatusCode == http.StatusForbidden) {
		return false, nil
	}
	return err == nil, err
}

// put leaves the check of the digest to the registry, which the protocol demands of it.
func (r registry) put(ctx context.Context, file File, path string) error {
	artifact, err := mutate.Append(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1),
		"application/vnd.nodekiln.file.config.v1+json"),
		mutate.Addendum{
			Layer:       blob{path, v1.Hash{Algorithm: "sha256", Hex: file.SHA256}},
			Annotations: map[string]string{"org.opencontainers.image.description": file.Name},
		})
	if err != nil {
		return err
	}
	return r.pusher.Push(ctx, r.tag(file.SHA256), artifact)
}

// blob is a file as a layer, byte for byte. The library's own would compress it, or hold it in memory.
type blob struct {
	path   string
	digest v1.Hash
}

func (b blob) Digest() (v1.Hash, error)             { return b.digest, nil }
func (b blob) DiffID() (v1.Hash, error)             { return b.digest, nil }
func (b blob) Compressed() (io.ReadCloser, error)   { return os.Open(b.path) }
func (b blob) Uncompressed() (io.ReadCloser, error) { return os.Open(b.path) }
func (b blob) MediaType() (types.MediaType, error)  { return "application/octet-stream", nil }

func (b blob) Size() (int64, error) {
	info, err := os.Stat(b.path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
