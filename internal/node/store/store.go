// Package store keeps a node's components and the sets that combine them.
// Nothing in it changes once written, except the links that pick sets.
package store

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/place"
)

// Paths as a node sees them.
const (
	Dir     = "/opt/nodekiln"
	Current = Dir + "/current"
	// Baked is the image's own set. It appears before the first switch to a pool's.
	Baked = Dir + "/baked"
	// Previous is the set from before the latest switch, and Staged the one for the next.
	Previous = Dir + "/previous"
	Staged   = Dir + "/staged"
	// Unedited and Edited are the same for an edit of the NodeConfig. They last only while that is tried.
	Unedited = Dir + "/unedited"
	Edited   = Dir + "/edited"
)

// partial starts the name of a folder that is being filled or removed.
const partial = ".partial-"

// Store is the store of the file system at Root.
type Store struct{ Root string }

// ComponentDir returns the folder of one component, as a node sees it.
func ComponentDir(name api.ComponentName, digest string) string {
	return path.Join(Dir, "components", string(name), digest)
}

// Path turns a node's path into one under Root.
func (s Store) Path(onNode string) string { return filepath.Join(s.Root, onNode) }

// publish makes a folder appear whole or not at all. One that exists is kept.
func (s Store) publish(onNode string, fill func(dir string) error) error {
	final := s.Path(onNode)
	if _, err := os.Stat(final); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(final)
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(parent, partial)
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := fill(dir); err != nil {
		return err
	}
	if err := errors.Join(os.Chmod(dir, 0o755), place.Sync(dir)); err != nil {
		return err
	}
	if err := os.Rename(dir, final); err != nil {
		return err
	}
	return place.Sync(parent)
}

func writeFile(name string, r io.Reader, mode fs.FileMode) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if _, err := io.Copy(file, r); err != nil {
		return errors.Join(err, file.Close())
	}
	return errors.Join(file.Chmod(mode), file.Sync(), file.Close())
}
