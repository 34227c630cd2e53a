package containerd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/opencontainers/image-spec/identity"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// handingOver is held while layers change hands, since archives may share them.
var handingOver sync.Mutex

// importOutline makes an archive's images ready to run, and reads none of their layers. CompleteImages does that later.
func importOutline(ctx context.Context, m *machine.Machine, client *containerd.Client, a store.Archive) error {
	outline, err := os.Open(m.Path(a.Outline()))
	if err != nil {
		return err
	}
	defer outline.Close()
	// Until the image refers to its layers, only the lease keeps them.
	ctx, release, err := client.WithLease(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = release(ctx) }() // it also runs out by itself
	return importImages(ctx, client, outline, a, func(image containerd.Image) error {
		if err := handOver(ctx, m, client.SnapshotService(snapshotter), image); err != nil {
			return err
		}
		return image.Unpack(ctx, snapshotter)
	})
}

// handOver makes a snapshot of each layer that containerd lacks, by moving its folder into place.
func handOver(ctx context.Context, m *machine.Machine, service snapshots.Snapshotter, image containerd.Image) error {
	layers, err := image.RootFS(ctx)
	if err != nil {
		return err
	}
	handingOver.Lock()
	defer handingOver.Unlock()
	var parent string
	for _, chain := range identity.ChainIDs(layers) {
		if _, err := service.Stat(ctx, chain.String()); err != nil {
			if err := commitFolder(ctx, service, m.Path(store.UnpackedLayer(chain.Encoded())), chain.String(), parent); err != nil {
				return err
			}
		}
		parent = chain.String()
	}
	return nil
}

func commitFolder(ctx context.Context, service snapshots.Snapshotter, folder, name, parent string) error {
	key := "nodekiln " + name
	_ = service.Remove(ctx, key) // there is one only after a try that was cut short
	mounts, err := service.Prepare(ctx, key, parent)
	if err != nil {
		return err
	}
	// Package os refuses to replace a folder, though it is empty.
	if err = syscall.Rename(folder, writableFolder(mounts)); err == nil {
		err = service.Commit(ctx, name, key)
	}
	if err != nil {
		return errors.Join(err, service.Remove(ctx, key))
	}
	return nil
}

// writableFolder is empty for mounts that overlayfs's snapshotter would not return.
func writableFolder(mounts []mount.Mount) string {
	if len(mounts) != 1 {
		return ""
	}
	if mounts[0].Type == "bind" {
		return mounts[0].Source
	}
	for _, option := range mounts[0].Options {
		if folder, isUpper := strings.CutPrefix(option, "upperdir="); isUpper {
			return folder
		}
	}
	return ""
}

// CompleteImages gives containerd the packed layers that it has done without. Pods do not need them, but an export, Spegel and
// another snapshotter do. It then removes what the build has unpacked, and containerd has not taken.
func CompleteImages(ctx context.Context, m *machine.Machine, archives []store.Archive) error {
	if _, err := os.Stat(m.Path(store.UnpackedDir)); err != nil {
		return nil // it is done, or the image has none
	}
	daemon, err := Connect(m)
	if err != nil {
		return err
	}
	defer daemon.Close()
	client, err := containerd.NewWithConn(daemon.ClientConn)
	if err != nil {
		return err
	}
	ctx = namespaces.WithNamespace(ctx, "k8s.io")
	for _, a := range archives {
		if err := complete(ctx, m, client, a); err != nil {
			return fmt.Errorf("completing the import of %s: %w", a.Names[0], err)
		}
	}
	return m.Quiet().RemoveAll(store.UnpackedDir)
}

func complete(ctx context.Context, m *machine.Machine, client *containerd.Client, a store.Archive) error {
	if _, err := os.Stat(m.Path(a.Outline())); err != nil {
		return nil // it was imported whole
	}
	if !hasArchive(ctx, client, a) {
		return errors.New("containerd does not list it yet")
	}
	ctx, release, err := client.WithLease(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = release(ctx) }() // it also runs out by itself
	// This touches no name, since a pod may have pulled one anew.
	err = readArchive(m.Path(a.Path()), a, func(plain io.Reader) error {
		_, err := archive.ImportIndex(ctx, client.ContentStore(), plain)
		return err
	})
	if err != nil {
		return err
	}
	return m.Quiet().Remove(a.Outline())
}
