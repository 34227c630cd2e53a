// Package lock brings a Lock up to date with its Image, and moves no pin without a reason.
package lock

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/google/renameio/v2"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// Read loads a lock. One that does not exist yet is empty.
func Read(path string) (*api.Lock, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return &api.Lock{}, nil
	}
	lock, _, err := spec.Load[*api.Lock](path)
	return lock, err
}

// Write replaces a lock in one step.
func Write(path string, lock *api.Lock) error {
	text, err := spec.Encode(lock)
	if err == nil {
		err = renameio.WriteFile(path, append([]byte("# Written by `nodekiln lock`. Commit it beside its spec.\n"), text...), 0o644)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}
