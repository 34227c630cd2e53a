package verify

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/cavaliergopher/cpio"
	"github.com/containerd/containerd/v2/pkg/archive/compression"

	"github.com/nodekiln/nodekiln/imagebuild/internal/ext4"
	"github.com/nodekiln/nodekiln/imagebuild/internal/leftover"
)

type entryVisitor func(entry *cpio.Header, content io.Reader) error

func walkInitramfs(root fs.FS, name string, visit entryVisitor) error {
	file, err := root.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := walkArchives(bufio.NewReader(file), visit); err != nil {
		return fmt.Errorf("reading /%s: %w", name, err)
	}
	return nil
}

// walkArchives reads an initramfs: plain cpio archives with zeros between them, and then a compressed one.
func walkArchives(r *bufio.Reader, visit entryVisitor) error {
	for {
		start, err := r.Peek(6)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case start[0] == 0:
			_, err = r.Discard(1)
		case bytes.HasPrefix(start, []byte("07070")):
			err = walkArchive(r, visit)
		default:
			plain, err := compression.DecompressStream(r)
			if err != nil {
				return err
			}
			defer plain.Close()
			return walkArchive(plain, visit)
		}
		if err != nil {
			return err
		}
	}
}

func walkArchive(r io.Reader, visit entryVisitor) error {
	for archive := cpio.NewReader(r); ; {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(entry, archive); err != nil {
			return err
		}
	}
}

// searchDisk looks through the root, and through each initramfs on it.
func searchDisk(ctx context.Context, partition ext4.FS, root fs.FS, search *leftover.Search) error {
	if err := partition.EachFile(ctx, search.Wants, search.Add); err != nil {
		return err
	}
	images, _ := fs.Glob(root, "boot/initrd.img-*") // the pattern is valid
	for _, image := range images {
		err := walkInitramfs(root, image, func(entry *cpio.Header, content io.Reader) error {
			name, mode := leftover.Inside("/"+image, entry.Name), entry.FileInfo().Mode()
			if !mode.IsRegular() || !search.Wants(name, entry.Size) {
				return nil
			}
			text, err := io.ReadAll(content)
			search.Add(name, mode, text)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
