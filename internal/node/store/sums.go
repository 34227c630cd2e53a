package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/node/place"
)

// SumsFile returns where the digests of an archive's programs are, or "" for a component that is one program.
func SumsFile(name api.ComponentName, digest string) string {
	if !shapeOf(name).archive {
		return ""
	}
	return path.Join(Dir, "sums", string(name)+"-"+digest)
}

// Sums maps each program of a component, by its path on the node, to the SHA-256 that it was unpacked with.
// Where that was not recorded, the error is fs.ErrNotExist.
func (s Store) Sums(name api.ComponentName, digest string) (map[string]string, error) {
	dir, file := ComponentDir(name, digest), SumsFile(name, digest)
	if file == "" {
		return map[string]string{path.Join(dir, shapeOf(name).programs[0]): digest}, nil
	}
	var byName map[string]string
	if err := readJSON(s.Path(file), &byName); err != nil {
		return nil, fmt.Errorf("reading the digests of %s: %w", name, err)
	}
	sums := map[string]string{}
	for program, sum := range byName {
		sums[path.Join(dir, path.Base(program))] = path.Base(sum)
	}
	return sums, nil
}

// RecordSums takes a component's programs as they are now for the right ones.
func (s Store) RecordSums(name api.ComponentName, digest string) error {
	return s.recordSums(SumsFile(name, digest), s.Path(ComponentDir(name, digest)))
}

func (s Store) recordSums(file, dir string) error {
	programs, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	sums := map[string]string{}
	for _, program := range programs {
		if sums[program.Name()], err = fetch.Digest(filepath.Join(dir, program.Name())); err != nil {
			return err
		}
	}
	text, err := json.MarshalIndent(sums, "", "  ")
	if err != nil {
		return err
	}
	return place.File(s.Path(file), bytes.NewReader(text), 0o644)
}
