// Package place puts files, links and folders on a running machine, each in one step, whatever the umask.
package place

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
)

// File replaces a file or link. The mode is as chmod takes it.
func File(path string, content io.Reader, mode uint32) error {
	if err := Folder(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	if _, err = io.Copy(file, content); err == nil {
		err = syscall.Fchmod(int(file.Fd()), mode)
	}
	if err == nil {
		err = file.CloseAtomicallyReplace()
	}
	return errors.Join(err, file.Cleanup())
}

// Link replaces a file or link.
func Link(path, target string) error {
	if err := Folder(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return renameio.Symlink(target, path)
}

// Folder makes a folder and its parents. One that exists stays as it is.
func Folder(path string, mode uint32) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := Folder(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil {
		return err
	}
	return syscall.Chmod(path, mode)
}
