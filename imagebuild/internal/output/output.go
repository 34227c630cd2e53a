// Package output writes and reads the folder that a build leaves.
package output

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/sparse"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

// DiskFile names a platform's disk in the folder.
func DiskFile(platform api.Platform) string {
	if platform == api.Azure {
		return "disk.vhd"
	}
	return "disk.raw"
}

const (
	// ManifestFile names the manifest in the folder.
	ManifestFile = "manifest.json"

	sbomFile = "sbom.cdx.json"
	lockFile = "image.lock"
	format   = 1
)

// Manifest says what a disk is. A folder that has one is complete.
type Manifest struct {
	Format     int                               `json:"format"`
	Image      api.BootImage                     `json:"image"`
	Platform   api.Platform                      `json:"platform"`
	Disk       File                              `json:"disk"`
	Base       string                            `json:"base"`
	Components map[api.ComponentName]api.Release `json:"components"`
	Providers  map[api.ComponentName]api.Release `json:"credentialProviders,omitempty"`
	Images     []store.Archive                   `json:"images"`
	Packages   []api.Package                     `json:"packages"`
	VendorDisk *api.VendorDisk                   `json:"vendorDisk,omitempty"`
	// Files describes each file and link of the node layer by its path: "sha256:DIGEST" or "-> TARGET".
	Files map[string]string `json:"files,omitempty"`
	// AllowShared is the Image's.
	AllowShared []string `json:"allowShared,omitempty"`
	System      System   `json:"system,omitzero"`
	SBOM        File     `json:"sbom"`
	// Lock is the copy of the one that the disk was built from. A build of 0.1.0 has none.
	Lock File `json:"lock,omitzero"`
}

// File describes a file of the folder.
type File struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// Seal completes the manifest from the disk in the folder dir.
func (m *Manifest) Seal(ctx context.Context, dir string, progress io.Writer) (err error) {
	m.Format = format
	if m.Disk, err = Describe(ctx, filepath.Join(dir, DiskFile(m.Platform)), progress); err != nil {
		return fmt.Errorf("reading back the disk: %w", err)
	}
	return nil
}

// Publish writes the manifest, the SBOM and the lock beside the disk in the folder from, and moves all to dir.
func (m *Manifest) Publish(from, dir string, sbom, lock []byte) error {
	m.Lock = File{lockFile, int64(len(lock)), fetch.Sum(lock)}
	m.SBOM = File{sbomFile, int64(len(sbom)), fetch.Sum(sbom)}
	text, err := json.MarshalIndent(m, "", "  ")
	if err == nil {
		err = errors.Join(
			renameio.WriteFile(filepath.Join(from, sbomFile), sbom, 0o644),
			renameio.WriteFile(filepath.Join(from, lockFile), lock, 0o644),
			renameio.WriteFile(filepath.Join(from, ManifestFile), append(text, '\n'), 0o644),
		)
	}
	if err == nil {
		err = m.move(from, dir)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", dir, err)
	}
	return nil
}

// Describe hashes a file while it is flushed.
func Describe(ctx context.Context, path string, progress io.Writer) (File, error) {
	disk, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer disk.Close()
	defer context.AfterFunc(ctx, func() { disk.Close() })()
	var flush errgroup.Group
	flush.Go(func() error {
		// A read-only file system has nothing to flush.
		if err := disk.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.EROFS) {
			return err
		}
		return nil
	})
	sum := sha256.New()
	size, err := sparse.WriteTo(io.MultiWriter(sum, progress), disk)
	return File{filepath.Base(path), size, hex.EncodeToString(sum.Sum(nil))}, errors.Join(err, flush.Wait())
}

// move leaves the user's own files in dir alone. At no moment is there a manifest beside another's disk.
func (m *Manifest) move(from, dir string) error {
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return os.Rename(from, dir)
	}
	if err := os.Remove(filepath.Join(dir, ManifestFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, name := range []string{m.Disk.Name, sbomFile, lockFile, ManifestFile} {
		if err := os.Rename(filepath.Join(from, name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// Read loads the manifest of a build's folder, which must have its disk.
func Read(dir string) (Manifest, error) {
	m, err := ReadManifest(dir)
	if err != nil {
		return m, err
	}
	if _, err := os.Stat(filepath.Join(dir, m.Disk.Name)); err != nil {
		return m, unfinished(dir, err)
	}
	return m, nil
}

// ReadManifest needs only the manifest.
func ReadManifest(dir string) (Manifest, error) {
	var m Manifest
	text, err := os.ReadFile(filepath.Join(dir, ManifestFile))
	if err == nil {
		err = json.Unmarshal(text, &m)
	}
	switch {
	case err != nil:
		return m, unfinished(dir, err)
	case m.Format != format:
		return m, exit.Refuse("%s has a manifest of format %d; use the nodekiln that built it", dir, m.Format)
	case m.Disk.Name != DiskFile(m.Platform) || m.SBOM.Name != sbomFile:
		return m, unfinished(dir, errors.New("its manifest names other files than a build writes"))
	}
	return m, nil
}

func unfinished(dir string, err error) error {
	return exit.Refuse("%s is not a finished build: %w; name a folder that `nodekiln build` wrote, such as out/qemu-amd64", dir, err)
}

// Pinned returns the components and the credential providers, as a lock lists them.
func (m Manifest) Pinned() map[api.ComponentName]api.Release {
	all := map[api.ComponentName]api.Release{}
	maps.Copy(all, m.Components)
	maps.Copy(all, m.Providers)
	return all
}
