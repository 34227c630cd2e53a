package layer

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"

	"github.com/nodekiln/nodekiln/imagebuild/internal/apt"
	"github.com/nodekiln/nodekiln/imagebuild/internal/custom"
	"github.com/nodekiln/nodekiln/imagebuild/internal/ext4"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// addFiles adds the small files, as the last group: any change touches them.
func (l *Layer) addFiles(ctx context.Context, progress io.Writer) error {
	sources, err := l.aptSources(ctx)
	if err != nil {
		return err
	}
	stored, err := l.storeFiles()
	if err != nil {
		return fmt.Errorf("staging files: %w", err)
	}
	l.groups = append(l.groups, ext4.Group{Entries: slices.Concat(stored, l.target.Recipe.Files, sources)})
	l.Files, err = l.project.Files(ctx, progress)
	return err
}

// Complete adds what depends on the system that the layer goes into. For a vendor's disk, root is nil.
// baseKey tells that system from any other.
func (l *Layer) Complete(root fs.FS, baseKey string) error {
	own, err := custom.Entries(l.project, l.target.Recipe, l.Files, root)
	if err != nil {
		return err
	}
	l.add(len(l.groups)-1, own...)
	return l.describe(baseKey)
}

func (l *Layer) aptSources(ctx context.Context) ([]filetree.Entry, error) {
	if len(l.project.Image.Repositories) == 0 {
		return nil, nil
	}
	mirrors, err := apt.MirrorsOf(ctx, l.project, l.target)
	if err != nil {
		return nil, err
	}
	return apt.Sources(l.project, l.target.Recipe.Apt, mirrors)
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
	return append(entries,
		filetree.Link(store.Current, path.Join("sets", id)),
		// cloud-init sets a file's mode only after it has written the token.
		filetree.Folder(path.Dir(spec.NodeConfigPath), 0o700),
	), nil
}
