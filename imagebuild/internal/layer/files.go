package layer

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"

	"github.com/nodekiln/nodekiln/imagebuild/internal/ext4"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// addFiles adds the small files, as the last group: any change touches them.
func (l *Layer) addFiles() error {
	var group []ext4.Entry
	for _, list := range []func() ([]ext4.Entry, error){l.storeFiles, l.recipeFiles, l.specFiles} {
		entries, err := list()
		if err != nil {
			return fmt.Errorf("staging files: %w", err)
		}
		group = append(group, entries...)
	}
	l.groups = append(l.groups, group)
	return nil
}

func (l *Layer) storeFiles() ([]ext4.Entry, error) {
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
	image, err := l.file(store.ImageFile, description, 0o644)
	return append(entries, image,
		ext4.Entry{Path: store.Current, Target: path.Join("sets", id)},
		// cloud-init sets a file's mode only after it has written the token.
		ext4.Entry{Path: path.Dir(spec.NodeConfigPath), Mode: 0o700},
	), err
}

func (l *Layer) recipeFiles() ([]ext4.Entry, error) {
	var entries []ext4.Entry
	for _, f := range l.target.Recipe.Files {
		entry := ext4.Entry{Path: f.Path, Target: f.Target}
		if f.Target == "" {
			var err error
			if entry, err = l.file(f.Path, []byte(f.Content), 0o644); err != nil {
				return nil, err
			}
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func (l *Layer) specFiles() ([]ext4.Entry, error) {
	var entries []ext4.Entry
	for _, f := range l.project.Image.Files {
		mode, err := strconv.ParseUint(f.Mode, 8, 12)
		if err != nil {
			return nil, err
		}
		entry := ext4.Entry{Path: f.Path, Source: l.project.Local(f.Source), Mode: uint32(mode)}
		if f.Source == "" {
			if entry, err = l.file(f.Path, []byte(f.Content), entry.Mode); err != nil {
				return nil, err
			}
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func (l *Layer) file(name string, content []byte, mode uint32) (ext4.Entry, error) {
	file, err := os.CreateTemp(l.stage.Root, "file")
	if err != nil {
		return ext4.Entry{}, err
	}
	_, err = file.Write(content)
	return ext4.Entry{Path: name, Source: file.Name(), Mode: mode}, errors.Join(err, file.Close())
}
