package store

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

// Import adds a component from programs that the machine has, by their names and their paths on the node, and returns its digest.
// One that is published as an archive has no file to take that from, so its digest covers the names and theirs.
func (s Store) Import(name api.ComponentName, programs map[string]string) (digest string, err error) {
	sums, listing := map[string]string{}, []byte(name)
	for _, program := range slices.Sorted(maps.Keys(programs)) {
		if digest, err = fetch.Digest(s.Path(programs[program])); err != nil {
			return "", fmt.Errorf("reading %s: %w", program, err)
		}
		sums[program], listing = digest, fmt.Appendf(listing, "\n%s %s", digest, program)
	}
	if shapeOf(name).archive {
		digest = fetch.Sum(listing)
	}
	err = s.publish(ComponentDir(name, digest), func(dir string) error {
		for program, path := range programs {
			file, err := os.Open(s.Path(path))
			if err != nil {
				return err
			}
			if err := errors.Join(writeFile(filepath.Join(dir, program), fetch.Verify(file, sums[program]), 0o755),
				file.Close()); err != nil {
				return err
			}
		}
		if !shapeOf(name).archive {
			return nil
		}
		return s.recordSums(SumsFile(name, digest), dir)
	})
	if err != nil {
		return "", fmt.Errorf("copying %s into the store: %w", name, err)
	}
	return digest, nil
}
