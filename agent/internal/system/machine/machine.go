// Package machine changes files and kernel settings, only where they differ, and lists what it changed.
package machine

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/nodekiln/nodekiln/internal/node/place"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// Machine is the file system at Root, and the parts that run on it. It serves one goroutine.
type Machine struct {
	Parts

	Root string
	// KernelRoot, if set, is where sysctls and the kernel's routes are found in place of Root.
	KernelRoot string

	Changes []string
	// DryRun has every change listed, and none made.
	DryRun bool
	// Repairing is true while the config is the one that was applied, so a file that differs was edited by someone else.
	Repairing bool

	// unwritten is what a dry run would have left in files.
	unwritten map[string][]byte
	edits     map[string]time.Time
	digests   map[string]digest
}

// Path turns a node's path into one under Root.
func (m *Machine) Path(name string) string { return filepath.Join(m.Root, name) }

// KernelPath is Path for a file of /proc/sys or /proc/net.
func (m *Machine) KernelPath(name string) string {
	return filepath.Join(cmp.Or(m.KernelRoot, m.Root), name)
}

// Store returns the machine's components and sets.
func (m *Machine) Store() store.Store { return store.Store{Root: m.Root} }

// Copy returns the same machine with a list of changes of its own, for another goroutine.
func (m *Machine) Copy() *Machine {
	return &Machine{Parts: m.Parts, Root: m.Root, KernelRoot: m.KernelRoot, DryRun: m.DryRun}
}

// Quiet is Copy, for changes that are not worth listing.
func (m *Machine) Quiet() *Machine { return m.Copy() }

// Dry returns a copy that changes nothing.
func (m *Machine) Dry() *Machine {
	dry := m.Copy()
	dry.DryRun = true
	return dry
}

// DoQuietly makes a change that is not worth listing.
func (m *Machine) DoQuietly(change func() error) error {
	if m.DryRun {
		return nil
	}
	return change()
}

// Changed records a change.
func (m *Machine) Changed(what string) { m.Changes = append(m.Changes, what) }

// Do makes a change, and records it if that succeeds.
func (m *Machine) Do(what string, change func() error) error {
	if !m.DryRun {
		if err := change(); err != nil {
			return err
		}
	}
	m.Changed(what)
	return nil
}

// Flush returns the changes so far, and forgets them.
func (m *Machine) Flush() (changes []string) {
	changes, m.Changes = m.Changes, nil
	return changes
}

// ReadFile returns a file's content, which is empty if there is no such file.
func (m *Machine) ReadFile(name string) ([]byte, error) {
	if content, ok := m.unwritten[name]; ok {
		return content, nil
	}
	content, err := os.ReadFile(m.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return content, err
}

// BootID returns the kernel's name for this boot.
func (m *Machine) BootID() (string, error) {
	id, err := m.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", fmt.Errorf("reading the boot's id: %w", err)
	}
	return string(bytes.TrimSpace(id)), nil
}

func (m *Machine) rememberDryWrite(name string, content []byte) {
	if m.unwritten == nil {
		m.unwritten = map[string][]byte{}
	}
	if m.DryRun {
		m.unwritten[name] = content
	}
}

// WriteFile replaces a file in one step, unless it already has that content and mode.
func (m *Machine) WriteFile(name string, content []byte, mode fs.FileMode) error {
	if foretold := m.unwritten[name]; foretold != nil && bytes.Equal(foretold, content) {
		return nil
	}
	if info, err := os.Stat(m.Path(name)); err == nil && info.Mode() == mode && info.Size() == int64(len(content)) {
		if old, err := os.ReadFile(m.Path(name)); err == nil && bytes.Equal(old, content) {
			return nil
		}
	}
	m.rememberDryWrite(name, content)
	return m.Replace(name, bytes.NewReader(content), mode)
}

// Replace writes a file in one step.
func (m *Machine) Replace(name string, content io.Reader, mode fs.FileMode) error {
	return m.replace(name, func(path string) error { return place.File(path, content, uint32(mode)) })
}

// Put writes a file or a link, unless it is there already.
func (m *Machine) Put(entry filetree.Entry) error {
	if entry.Target != "" {
		return m.Symlink(entry.Target, entry.Path)
	}
	return m.WriteFile(entry.Path, entry.Content, fs.FileMode(entry.Mode))
}

// Symlink replaces a link in one step, unless it already has that target.
func (m *Machine) Symlink(target, name string) error {
	if old, _ := os.Readlink(m.Path(name)); old == target {
		return nil
	}
	return m.replace(name, func(path string) error { return place.Link(path, target) })
}

func (m *Machine) replace(name string, write func(path string) error) error {
	m.noteEdit(name)
	err := m.Do("wrote "+name, func() error { return write(m.Path(name)) })
	if errors.Is(err, syscall.ENOSPC) {
		// Without the temporary file's name, each try fails in the same words, and is logged once.
		return fmt.Errorf("writing %s: %w; free some, or grow the disk", name, syscall.ENOSPC)
	} else if err != nil {
		return fmt.Errorf("writing %s: %w", name, err)
	}
	return nil
}

// Remove deletes a file, if there is one.
func (m *Machine) Remove(name string) error { return m.remove(name, os.Remove) }

// RemoveAll deletes a file or folder, if there is one.
func (m *Machine) RemoveAll(name string) error { return m.remove(name, os.RemoveAll) }

func (m *Machine) remove(name string, remove func(string) error) error {
	if _, err := os.Lstat(m.Path(name)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	m.rememberDryWrite(name, nil)
	if err := m.Do("removed "+name, func() error { return remove(m.Path(name)) }); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("removing %s: %w", name, err)
	}
	return nil
}
