// Package publish holds what publishing and pruning have in common on both clouds.
package publish

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/disk"
	"github.com/nodekiln/nodekiln/imagebuild/internal/verify"
)

// Disk has passed verification.
type Disk struct {
	verify.Traits

	Image   api.BootImage
	Digest  string
	Size    int64
	Content io.ReaderAt
	// Unchanged fails if the file is no longer as it was verified.
	Unchanged func() error

	// Root is the ext4 partition, of which Free lists the unused ranges in order. Others holds the rest.
	Root   disk.Partition
	Free   [][2]int64
	Others []disk.Partition
}

// Watch returns a check that a path still holds the file, as it is now.
func Watch(file *os.File) (func() error, error) {
	before, err := file.Stat()
	return func() error {
		after, err := os.Stat(file.Name())
		if err != nil || !os.SameFile(before, after) || !after.ModTime().Equal(before.ModTime()) || after.Size() != before.Size() {
			return fmt.Errorf("%s changed while it was being published; let the build finish, and publish again", file.Name())
		}
		return nil
	}, err
}

// Survey fills in the disk's traits and layout.
func (d *Disk) Survey(ctx context.Context, path string, recipe distros.Recipe) (err error) {
	root, errRoot := disk.Root(path, recipe)
	partitions, errTable := disk.Partitions(path)
	if err := errors.Join(errRoot, errTable); err != nil {
		return err
	}
	for _, p := range partitions {
		if p.Offset == root.Offset {
			d.Root = p
		} else {
			d.Others = append(d.Others, p)
		}
	}
	if d.Free, err = root.Free(ctx); err != nil {
		return fmt.Errorf("listing the free blocks: %w", err)
	}
	d.Traits, err = verify.Inspect(ctx, path, d.Image.Arch, recipe)
	return err
}

// Read fills buffer from an offset, with zeros for what lies past the end.
func (d *Disk) Read(buffer []byte, offset int64) error {
	n, err := d.Content.ReadAt(buffer, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("reading the disk: %w", err)
	}
	clear(buffer[n:])
	return nil
}

// RootUses reports whether the root file system has given out any byte of a range.
func (d *Disk) RootUses(start, end int64) bool {
	start, end = max(start, d.Root.Offset), min(end, d.Root.Offset+d.Root.Size)
	_, free := slices.BinarySearchFunc(d.Free, start, func(span [2]int64, at int64) int {
		switch {
		case span[0] > at:
			return 1
		case span[1] < end:
			return -1
		}
		return 0
	})
	return start < end && !free
}

// IsAllZero reports whether data holds nothing else.
func IsAllZero(data []byte) bool {
	return len(data) == 0 || data[0] == 0 && bytes.Equal(data[1:], data[:len(data)-1])
}
