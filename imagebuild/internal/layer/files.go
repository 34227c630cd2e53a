package layer

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// addFiles adds the small files, as the last group: any change touches them.
func (l *Layer) addFiles() error {
	stored, errStored := l.storeFiles()
	own, errOwn := l.project.Files()
	if err := errors.Join(errStored, errOwn); err != nil {
		return fmt.Errorf("staging files: %w", err)
	}
	group := slices.Concat(stored, l.target.Recipe.Files, own)
	l.groups = append(l.groups, group)
	return nil
}

func (l *Layer) storeFiles() ([]filetree.Entry, error) {
	id, err := l.stage.Add(l.Set)
	if err != nil {
		return nil, err
	}
	entries, err := l.staged(path.Join(store.Dir, "sets", id))
	if err != nil {
		return nil, err
	}
	description, err := json.MarshalIndent(l.Image, "", "  ")
	if err != nil {
		return nil, err
	}
	return append(entries,
		filetree.File(store.ImageFile, string(description)),
		filetree.Link(store.Current, path.Join("sets", id)),
		// cloud-init sets a file's mode only after it has written the token.
		filetree.Folder(path.Dir(spec.NodeConfigPath), 0o700),
	), nil
}
