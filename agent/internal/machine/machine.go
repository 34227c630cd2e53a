// Package machine changes files and kernel settings, only where they differ, and lists what it changed.
package machine

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/nodekiln/nodekiln/internal/store"
)

// Machine is the file system at Root, and the kernel of the current namespaces.
type Machine struct {
	Root    string
	Changes []string
}

// Path turns a node's path into one under Root.
func (m *Machine) Path(name string) string { return filepath.Join(m.Root, name) }

// Changed records a change.
func (m *Machine) Changed(what string) { m.Changes = append(m.Changes, what) }

// ReadFile returns a file's content, which is empty if there is no such file.
func (m *Machine) ReadFile(name string) ([]byte, error) {
	content, err := os.ReadFile(m.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return content, err
}

// WriteFile replaces a file in one step, unless it already has that content and mode.
func (m *Machine) WriteFile(name string, content []byte, mode fs.FileMode) error {
	path := m.Path(name)
	if info, err := os.Stat(path); err == nil && info.Mode() == mode && info.Size() == int64(len(content)) {
		if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
			return nil
		}
	}
	return m.replace(name, func() error {
		file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
		if err != nil {
			return err
		}
		if _, err := file.Write(content); err != nil {
			return errors.Join(err, file.Cleanup())
		}
		return errors.Join(file.CloseAtomicallyReplace(), file.Cleanup())
	})
}

// Symlink replaces a link in one step.
func (m *Machine) Symlink(target, name string) error {
	return m.replace(name, func() error { return renameio.Symlink(target, m.Path(name)) })
}

// replace syncs the folder too, so that changes reach the disk in the order they were made.
func (m *Machine) replace(name string, write func() error) error {
	dir := filepath.Dir(m.Path(name))
	err := os.MkdirAll(dir, 0o755)
	if err == nil {
		err = write()
	}
	if err == nil {
		err = store.SyncDir(dir)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", name, err)
	}
	m.Changed("wrote " + name)
	return nil
}

// Remove deletes a file, if there is one.
func (m *Machine) Remove(name string) error {
	if err := os.Remove(m.Path(name)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("removing %s: %w", name, err)
	}
	m.Changed("removed " + name)
	return nil
}

// Sysctl sets a key that is written with slashes, since a link's name may hold dots.
// A key that the kernel lacks gives an error that is fs.ErrNotExist.
func (m *Machine) Sysctl(key, value string) error {
	path := filepath.Join("/proc/sys", key)
	old, err := os.ReadFile(path)
	if err == nil && strings.TrimSpace(string(old)) != value {
		if err = os.WriteFile(path, []byte(value), 0o644); err == nil {
			m.Changed("set " + key + " to " + value)
		}
	}
	if err != nil {
		return fmt.Errorf("setting %s: %w", key, err)
	}
	return nil
}
