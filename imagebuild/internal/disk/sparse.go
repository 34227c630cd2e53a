package disk

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// copySparse copies a file into dst at offset, leaves its holes unwritten, and returns its size.
func copySparse(dst *os.File, offset int64, from string) (int64, error) {
	src, err := os.Open(from)
	if err != nil {
		return 0, err
	}
	defer src.Close()
	for at := int64(0); ; {
		start, err := src.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return src.Seek(0, io.SeekEnd)
		} else if err != nil {
			return 0, err
		}
		if at, err = src.Seek(start, unix.SEEK_HOLE); err != nil {
			return 0, err
		}
		_, errSrc := src.Seek(start, io.SeekStart)
		_, errDst := dst.Seek(offset+start, io.SeekStart)
		if err := errors.Join(errSrc, errDst); err != nil {
			return 0, err
		}
		if _, err := io.CopyN(dst, src, at-start); err != nil {
			return 0, err
		}
	}
}
