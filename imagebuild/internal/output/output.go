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
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/exit"
	"github.com/nodekiln/nodekiln/internal/store"
)

// DiskFile names the disk in the folder.
const DiskFile = "disk.raw"

const (
	manifestFile = "manifest.json"
	format       = 1
)

// Manifest says what a disk is. A folder that has one is complete.
type Manifest struct {
	Format     int                               `json:"format"`
	Image      api.BootImage                     `json:"image"`
	Platform   api.Platform                      `json:"platform"`
	Disk       File                              `json:"disk"`
	Base       string                            `json:"base"`
	Components map[api.ComponentName]api.Release `json:"components"`
	Images     []store.Archive                   `json:"images"`
	Packages   []api.Package                     `json:"packages"`
}

// File describes the disk.
type File struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// Publish completes the manifest from the disk in the folder from, and moves both to dir.
func (m *Manifest) Publish(ctx context.Context, from, dir string, progress io.Writer) error {
	var err error
	m.Format = format
	if m.Disk, err = seal(ctx, filepath.Join(from, DiskFile), progress); err != nil {
		return fmt.Errorf("reading back the disk: %w", err)
	}
	text, err := json.MarshalIndent(m, "", "  ")
	if err == nil {
		err = renameio.WriteFile(filepath.Join(from, manifestFile), append(text, '\n'), 0o644)
	}
	if err == nil {
		err = move(from, dir)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", dir, err)
	}
	return nil
}

// seal hashes a file while it is flushed.
func seal(ctx context.Context, path string, progress io.Writer) (File, error) {
	disk, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer disk.Close()
	defer context.AfterFunc(ctx, func() { disk.Close() })()
	var flush errgroup.Group
	flush.Go(disk.Sync)
	sum := sha256.New()
	size, err := io.Copy(io.MultiWriter(sum, progress), disk)
	return File{filepath.Base(path), size, hex.EncodeToString(sum.Sum(nil))}, errors.Join(err, flush.Wait())
}

// move leaves the user's own files in dir alone. At no moment is there a manifest beside another's disk.
func move(from, dir string) error {
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return os.Rename(from, dir)
	}
	if err := os.Remove(filepath.Join(dir, manifestFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, name := range []string{DiskFile, manifestFile} {
		if err := os.Rename(filepath.Join(from, name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// Read loads the manifest of a build's folder.
func Read(dir string) (Manifest, error) {
	var m Manifest
	text, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err == nil {
		err = json.Unmarshal(text, &m)
	}
	if err == nil {
		_, err = os.Stat(filepath.Join(dir, m.Disk.Name))
	}
	switch {
	case err != nil:
		return m, exit.Refuse("%s is not a finished build: %w; name a folder that `nodekiln build` wrote, such as out/qemu-amd64", dir, err)
	case m.Format != format:
		return m, exit.Refuse("%s has a manifest of format %d; use the nodekiln that built it", dir, m.Format)
	}
	return m, nil
}
