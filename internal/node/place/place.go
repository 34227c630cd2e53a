// Package place puts files, links and folders on a running machine, each in one step, whatever the umask.
// It syncs the folder too, so that changes reach the disk in the order they were made.
package place

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/nodekiln/nodekiln/units/filetree"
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
	if err := errors.Join(err, file.Cleanup()); err != nil {
		return err
	}
	return Sync(filepath.Dir(path))
}

// Link replaces a file or link.
func Link(path, target string) error {
	if err := Folder(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := renameio.Symlink(target, path); err != nil {
		return err
	}
	return Sync(filepath.Dir(path))
}

// Folder makes a folder and its parents. One that exists stays as it is.
func Folder(path string, mode uint32) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := Folder(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); errors.Is(err, fs.ErrExist) {
		return nil // another writer has just made it
	} else if err != nil {
		return err
	}
	return syscall.Chmod(path, mode)
}

// Entry puts a file, a link or a folder under root.
func Entry(root string, entry filetree.Entry) error {
	path := filepath.Join(root, entry.Path)
	if entry.Target != "" {
		return Link(path, entry.Target)
	}
	if err := create(path, entry); err != nil {
		return err
	}
	if entry.Owner != nil {
		if err := os.Chown(path, int(entry.Owner.UID), int(entry.Owner.GID)); err != nil {
			return err
		}
	}
	// A change of owner clears the setuid bit.
	if entry.SetsMode || entry.IsFile() && entry.Owner != nil {
		return syscall.Chmod(path, entry.Mode)
	}
	return nil
}

func create(path string, entry filetree.Entry) error {
	if entry.IsFolder {
		return Folder(path, entry.Mode)
	}
	content, err := entry.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	return File(path, content, entry.Mode)
}

// Sync makes a file durable, or the renames in a folder.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("syncing: %w", err)
	}
	return errors.Join(file.Sync(), file.Close())
}
