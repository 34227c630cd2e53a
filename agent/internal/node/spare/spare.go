// Package spare keeps a second copy of the current set's programs, so that a node can put one back with no network.
package spare

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

const (
	// dir holds each copy under its SHA-256.
	dir = machine.Cache + "/spare"
	// reserve is the space that no copy may take.
	reserve = 1 << 30
)

// programs maps the set's programs to their digests, as far as those are known.
func programs(m *machine.Machine, set store.Set) map[string]string {
	all := map[string]string{}
	for name, release := range set.Components {
		sums, _ := m.Store().Sums(name, release.SHA256) // Keep records those that are missing
		maps.Copy(all, sums)
	}
	return all
}

// Kept reports whether there are copies yet.
func Kept(m *machine.Machine) bool {
	_, err := os.Stat(m.Path(dir))
	return err == nil
}

// Keep copies each program that is as it was unpacked, and removes the copies of all others.
func Keep(m *machine.Machine, set store.Set) error {
	s := m.Store()
	var errs []error
	for name, release := range set.Components {
		if _, err := s.Sums(name, release.SHA256); err != nil {
			errs = append(errs, s.RecordSums(name, release.SHA256))
		}
	}
	wanted, quiet := programs(m, set), m.Quiet()
	copies, _ := os.ReadDir(m.Path(dir)) // there are none at first
	for _, file := range copies {
		if !slices.Contains(slices.Collect(maps.Values(wanted)), file.Name()) {
			errs = append(errs, quiet.Remove(path.Join(dir, file.Name())))
		}
	}
	for program, sum := range wanted {
		if _, err := os.Stat(m.Path(path.Join(dir, sum))); err != nil && hasRoom(m) && m.IsProgram(program, sum) {
			errs = append(errs, copyFile(quiet, program, path.Join(dir, sum), sum, 0o600))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("keeping spare copies: %w", err)
	}
	return nil
}

func hasRoom(m *machine.Machine) bool {
	var usage unix.Statfs_t
	return unix.Statfs(m.Path(path.Dir(machine.Cache)), &usage) != nil || usage.Bavail*uint64(usage.Bsize) > reserve
}

func copyFile(m *machine.Machine, from, to, sum string, mode fs.FileMode) error {
	source, err := os.Open(m.Path(from))
	if err != nil {
		return err
	}
	defer source.Close()
	return m.Replace(to, fetch.Verify(source, sum), mode)
}

// Untouched reports whether no program has been written since it was copied. Unlike Restore it reads none, and so misses a disk's fault.
func Untouched(m *machine.Machine, set store.Set) bool {
	for program, sum := range programs(m, set) {
		if !m.UnchangedSince(program, path.Join(dir, sum)) {
			return false
		}
	}
	return true
}

// Restore puts back each program that has changed. For those that it has no good copy of, it returns a warning each.
func Restore(m *machine.Machine, set store.Set) (warnings []string, err error) {
	wanted := programs(m, set)
	for _, program := range slices.Sorted(maps.Keys(wanted)) {
		sum := wanted[program]
		if m.IsProgram(program, sum) {
			continue
		}
		if found, _ := fetch.Digest(m.Path(path.Join(dir, sum))); found != sum {
			warnings = append(warnings, program+" has changed, and there is no copy of it; replace the node")
		} else {
			err = errors.Join(err, copyFile(m, path.Join(dir, sum), program, sum, 0o755))
		}
	}
	return warnings, err
}
