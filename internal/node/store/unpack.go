package store

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"

	"github.com/klauspost/compress/gzip"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

const (
	maxUnpacked = 2 << 30
	maxEntries  = 1024
)

// shape says how a component is published, and which programs it must hold.
type shape struct {
	archive  bool
	programs []string
}

// shapeOf counts a runtime as an archive, since it is stored as one even if it came as a lone program.
func shapeOf(name api.ComponentName) shape {
	if name.IsRuntime() {
		return shape{archive: true}
	}
	return shapes[name]
}

var shapes = map[api.ComponentName]shape{
	api.Containerd: {true, []string{"containerd", "containerd-shim-runc-v2"}},
	api.CNI:        {true, []string{"loopback"}},
	api.Runc:       {false, []string{"runc"}},
	api.Kubelet:    {false, []string{"kubelet"}},
	api.Kubeadm:    {false, []string{"kubeadm"}},
	api.Agent:      {false, []string{"nodekiln-agent"}},
}

// ShapeError says that the pinned file itself is of no use.
type ShapeError struct{ Err error }

func (e *ShapeError) Error() string {
	return e.Err.Error() + "; use a .tar.gz shaped like the official release"
}

// Has reports whether a component is unpacked.
func (s Store) Has(name api.ComponentName, digest string) bool {
	_, err := os.Stat(s.Path(ComponentDir(name, digest)))
	return err == nil
}

// DropDamaged removes a component that has lost one of its programs, so that it can be unpacked again.
func (s Store) DropDamaged(name api.ComponentName, digest string) error {
	dir := s.Path(ComponentDir(name, digest))
	for _, program := range shapeOf(name).programs {
		if _, err := os.Stat(filepath.Join(dir, program)); errors.Is(err, fs.ErrNotExist) && s.Has(name, digest) {
			return discard(dir)
		}
	}
	return nil
}

// Unpack adds a component from its file as downloaded. Unless that has the digest, nothing is added.
func (s Store) Unpack(name api.ComponentName, digest string, file io.Reader) error {
	shape := shapeOf(name)
	file = fetch.Verify(http.MaxBytesReader(nil, io.NopCloser(file), maxUnpacked), digest)
	err := s.publish(ComponentDir(name, digest), func(dir string) error {
		if !shape.archive {
			return writeFile(filepath.Join(dir, shape.programs[0]), file, 0o755)
		}
		var failed error
		if name.IsRuntime() {
			failed = extractRuntime(dir, name.Handler(), file)
		} else {
			failed = extractPrograms(dir, file)
		}
		// The digest is checked at the end of the stream, and explains any other failure best.
		if _, err := io.Copy(io.Discard, file); err != nil {
			return err
		}
		if failed != nil {
			if _, disk := errors.AsType[*fs.PathError](failed); disk && !errors.Is(failed, fs.ErrExist) {
				return failed
			}
			return &ShapeError{failed}
		}
		for _, program := range shape.programs {
			if _, err := os.Stat(filepath.Join(dir, program)); err != nil {
				return &ShapeError{fmt.Errorf("the archive has no executable %s", program)}
			}
		}
		return s.recordSums(SumsFile(name, digest), dir)
	})
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		err = &ShapeError{errors.New("the file is over 2 GiB")}
	}
	if err != nil {
		return fmt.Errorf("unpacking %s: %w", name, err)
	}
	return nil
}

// extractRuntime gives a lone program the name of its handler. A pin does not say which of the two forms its file has.
func extractRuntime(dir, handler string, r io.Reader) error {
	buffered := bufio.NewReader(r)
	if start, _ := buffered.Peek(2); string(start) == "\x1f\x8b" {
		return extractPrograms(dir, buffered)
	}
	return writeFile(filepath.Join(dir, handler), buffered, 0o755)
}

// extractPrograms writes each executable under its last path element, so no entry can leave dir.
func extractPrograms(dir string, r io.Reader) error {
	unzipped, err := gzip.NewReader(r)
	if err != nil {
		return err
	}
	archive := tar.NewReader(unzipped)
	var size int64
	for range maxEntries {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if entry.Size > maxUnpacked-size {
			return errors.New("the archive unpacks to over 2 GiB")
		}
		size += entry.Size
		switch {
		case !filepath.IsLocal(entry.Name):
			return fmt.Errorf("entry %q leaves the archive's folder", entry.Name)
		case entry.Typeflag == tar.TypeSymlink || entry.Typeflag == tar.TypeLink:
			return fmt.Errorf("entry %q is a link", entry.Name)
		case entry.Typeflag == tar.TypeReg && entry.Mode&0o111 != 0:
			if err := writeFile(filepath.Join(dir, path.Base(entry.Name)), archive, 0o755); err != nil {
				return err
			}
		}
	}
	return errors.New("the archive has 1024 entries or more")
}
