// Package sparse reads files that are mostly holes, without reading the holes.
package sparse

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Each calls data for every range of a file that is no hole, in order, and returns the file's size.
func Each(file *os.File, data func(start, end int64) error) (int64, error) {
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return file.Seek(0, io.SeekEnd)
		} else if err != nil {
			return 0, err
		}
		if end, err = file.Seek(start, unix.SEEK_HOLE); err != nil {
			return 0, err
		}
		if _, err := file.Seek(start, io.SeekStart); err != nil {
			return 0, err
		}
		if err := data(start, end); err != nil {
			return 0, err
		}
	}
}

// WriteTo writes all of a file's bytes. To read a hole would fill the page cache with zeros, which takes longer than hashing them.
func WriteTo(w io.Writer, file *os.File) (int64, error) {
	var at int64
	zeros, buffer := make([]byte, 256<<10), make([]byte, 256<<10)
	fill := func(to int64) error {
		for at < to {
			n, err := w.Write(zeros[:min(to-at, int64(len(zeros)))])
			at += int64(n)
			if err != nil {
				return err
			}
		}
		return nil
	}
	size, err := Each(file, func(start, end int64) error {
		if err := fill(start); err != nil {
			return err
		}
		n, err := io.CopyBuffer(w, io.LimitReader(file, end-start), buffer)
		at += n
		return err
	})
	if err != nil {
		return 0, err
	}
	return size, fill(size)
}
