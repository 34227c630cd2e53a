package containerd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

const (
	// pinnedLabel keeps the kubelet from collecting an image.
	pinnedLabel  = "io.cri-containerd.pinned"
	archiveLabel = "nodekiln.dev/archive"
	snapshotter  = "overlayfs"
)

// preload imports, unpacks and pins an archive, unless containerd has all its images from it.
func (d *Daemon) preload(ctx context.Context, m *machine.Machine, archive store.Archive, config *api.NodeConfig) error {
	ctx = namespaces.WithNamespace(ctx, "k8s.io")
	client, err := containerd.NewWithConn(d.ClientConn)
	if err != nil {
		return err
	}
	if !hasArchive(ctx, client, archive) {
		err := m.Do("imported "+strings.Join(archive.Names, ", "), func() error {
			if archive.Pull && config.Mirror != nil {
				return copyFromMirror(ctx, client, archive, config)
			} else if archive.Pull {
				return d.pull(ctx, client, archive)
			}
			return importArchive(ctx, m, client, archive)
		})
		if err != nil || m.DryRun {
			return err
		}
	}
	if err := m.DoQuietly(func() error { return keepPinned(ctx, client, archive) }); err != nil {
		return err
	}
	// CRI learns of an image by an event, and the kubelet would try to pull one that CRI lacks.
	service := cri.NewImageServiceClient(d.ClientConn)
	return d.await(ctx, func() error {
		status, err := service.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: archive.Names[0]}})
		if err == nil && status.GetImage() == nil {
			return errors.New("CRI does not list it; check that it is built for this architecture")
		}
		return err
	})
}

// importedLabel marks the namespace. An image's own labels would not do: a pod's pull of its tag replaces them.
func importedLabel(archive store.Archive) string { return archiveLabel + "." + archive.SHA256 }

// hasArchive reports whether the archive was imported whole, and each of its names is still there.
func hasArchive(ctx context.Context, client *containerd.Client, archive store.Archive) bool {
	labels, _ := client.NamespaceService().Labels(ctx, "k8s.io") // it has none before the first import
	return !slices.ContainsFunc(archive.Names, func(name string) bool {
		image, err := client.ImageService().Get(ctx, name)
		return err != nil || labels[importedLabel(archive)] == "" && image.Labels[archiveLabel] != archive.SHA256
	})
}

// keepPinned records an import that is complete, and pins again what a pull has unpinned.
func keepPinned(ctx context.Context, client *containerd.Client, archive store.Archive) error {
	for _, name := range archive.Names {
		image, err := client.ImageService().Get(ctx, name)
		if err == nil && image.Labels[pinnedLabel] != "pinned" {
			image.Labels = map[string]string{pinnedLabel: "pinned"}
			_, err = client.ImageService().Update(ctx, image, "labels."+pinnedLabel)
		}
		if err != nil {
			return fmt.Errorf("pinning %s: %w", name, err)
		}
	}
	labels, err := client.NamespaceService().Labels(ctx, "k8s.io")
	if err != nil || labels[importedLabel(archive)] != "" {
		return err
	}
	return client.NamespaceService().SetLabel(ctx, "k8s.io", importedLabel(archive), "imported")
}

// importArchive takes the layers that the build has unpacked, if it can. It cannot if containerd keeps its own on another file system.
func importArchive(ctx context.Context, m *machine.Machine, client *containerd.Client, archive store.Archive) error {
	if importOutline(ctx, m, client, archive) == nil {
		return nil
	}
	err := readArchive(m.Path(archive.Path()), archive, func(plain io.Reader) error {
		return importImages(ctx, client, plain, archive, func(image containerd.Image) error { return image.Unpack(ctx, snapshotter) })
	})
	if err != nil {
		return err
	}
	return m.Quiet().Remove(archive.Outline())
}

// readArchive hands it over without its compression, once it has checked its digest.
func readArchive(path string, archive store.Archive, use func(plain io.Reader) error) error {
	if digest, err := fetch.Digest(path); err != nil {
		return err
	} else if digest != archive.SHA256 {
		return exit.Refuse("%s is damaged: %w; replace the node", path, &fetch.MismatchError{Got: digest, Want: archive.SHA256})
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	plain, err := compression.DecompressStream(file)
	if err != nil {
		return err
	}
	defer plain.Close()
	return use(plain)
}

func importImages(
	ctx context.Context, client *containerd.Client, plain io.Reader, archive store.Archive, unpack func(containerd.Image) error,
) error {
	imported, err := client.Import(ctx, plain, containerd.WithImageLabels(map[string]string{pinnedLabel: "pinned"}),
		containerd.WithSkipMissing())
	if err != nil {
		return err
	}
	for _, image := range imported {
		ref, err := reference.ParseDockerRef(image.Name)
		if err != nil || !slices.Contains(archive.Names, ref.String()) {
			continue
		}
		if err := unpack(containerd.NewImage(client, image)); err != nil {
			return err
		}
		if err := pin(ctx, client, image, ref.String(), archive); err != nil {
			return err
		}
	}
	return nil
}

// pull goes through CRI, which knows the node's mirrors, and by digest, so a moved tag changes nothing.
func (d *Daemon) pull(ctx context.Context, client *containerd.Client, archive store.Archive) error {
	ref, err := reference.ParseDockerRef(archive.Names[0])
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	exact := ref.Name() + "@sha256:" + archive.SHA256
	if _, err := cri.NewImageServiceClient(d.ClientConn).PullImage(ctx,
		&cri.PullImageRequest{Image: &cri.ImageSpec{Image: exact}}); err != nil {
		return fmt.Errorf("%w; check that the node reaches the registry, or one of containerd.mirrors", err)
	}
	image, err := client.ImageService().Get(ctx, exact)
	if err != nil {
		return err
	}
	return pin(ctx, client, image, archive.Names[0], archive)
}

// pin comes last, so an import or a pull that was cut short is repeated.
func pin(ctx context.Context, client *containerd.Client, image images.Image, name string, archive store.Archive) error {
	image.Name, image.Labels = name, map[string]string{pinnedLabel: "pinned", archiveLabel: archive.SHA256}
	_, err := client.ImageService().Update(ctx, image, "target", "labels."+pinnedLabel, "labels."+archiveLabel)
	if errdefs.IsNotFound(err) {
		_, err = client.ImageService().Create(ctx, image)
	}
	return err
}
