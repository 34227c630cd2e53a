package disk

import (
	"errors"
	"io"
	"os"

	"github.com/nodekiln/nodekiln/imagebuild/internal/sparse"
)

// Copy makes a sparse copy of a disk.
func Copy(path, from string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	size, err := copySparse(file, 0, from)
	return errors.Join(err, file.Truncate(size), file.Close())
}

// Overwrite puts a file system's image into a partition.
func Overwrite(path string, partition Partition, image string) error {
	file, errFile := os.OpenFile(path, os.O_WRONLY, 0)
	content, errContent := os.ReadFile(image)
	if err := errors.Join(errFile, errContent); err != nil {
		return err
	}
	_, err := file.WriteAt(content[:min(int64(len(content)), partition.Size)], partition.Offset)
	return errors.Join(err, file.Close())
}

// copySparse copies a file into dst at offset, leaves its holes unwritten, and returns its size.
func copySparse(dst *os.File, offset int64, from string) (int64, error) {
	src, err := os.Open(from)
	if err != nil {
		return 0, err
	}
	defer src.Close()
	return sparse.Each(src, func(start, end int64) error {
		if _, err := dst.Seek(offset+start, io.SeekStart); err != nil {
			return err
		}
		_, err := io.CopyN(dst, src, end-start)
		return err
	})
}
