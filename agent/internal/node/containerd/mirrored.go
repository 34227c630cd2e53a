package containerd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/mirror"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

const maxManifest = 4 << 20

// copyFromMirror puts an image together from its files, so a mirror need not be a registry, and containerd never gets its credentials.
func copyFromMirror(ctx context.Context, client *containerd.Client, archive store.Archive, config *api.NodeConfig) error {
	var text []byte
	err := mirror.Download(ctx, config, "", archive.SHA256, func(body io.Reader) (err error) {
		text, err = io.ReadAll(fetch.Verify(io.LimitReader(body, maxManifest), archive.SHA256))
		return err
	})
	if err != nil {
		return err
	}
	var manifest oci.Manifest
	if err := json.Unmarshal(text, &manifest); err != nil {
		return fmt.Errorf("reading its manifest: %w", err)
	}
	// Until the image refers to them, the lease keeps its files from being collected.
	ctx, release, err := client.WithLease(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = release(ctx) }() // it also expires
	references := map[string]string{}
	for i, blob := range append(manifest.Layers, manifest.Config) {
		references[fmt.Sprint("containerd.io/gc.ref.content.", i)] = blob.Digest.String()
		if err := blob.Digest.Validate(); err != nil {
			return fmt.Errorf("reading its manifest: %w", err)
		}
		err := mirror.Download(ctx, config, "", blob.Digest.Encoded(), func(body io.Reader) error {
			return content.WriteBlob(ctx, client.ContentStore(), blob.Digest.String(), body, blob)
		})
		if err != nil {
			return err
		}
	}
	target := oci.Descriptor{
		MediaType: cmp.Or(manifest.MediaType, oci.MediaTypeImageManifest), Digest: digest.FromBytes(text), Size: int64(len(text)),
	}
	if err := content.WriteBlob(ctx, client.ContentStore(), target.Digest.String(), bytes.NewReader(text), target,
		content.WithLabels(references)); err != nil {
		return err
	}
	image := images.Image{Name: archive.Names[0], Target: target}
	if err := containerd.NewImage(client, image).Unpack(ctx, "overlayfs"); err != nil {
		return err
	}
	return pin(ctx, client, image, image.Name, archive)
}
