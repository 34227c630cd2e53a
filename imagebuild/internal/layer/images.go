package layer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/ext4"
	"github.com/nodekiln/nodekiln/imagebuild/internal/pull"
	"github.com/nodekiln/nodekiln/internal/fetch"
	"github.com/nodekiln/nodekiln/internal/oci"
	"github.com/nodekiln/nodekiln/internal/progress"
	"github.com/nodekiln/nodekiln/internal/store"
)

func (l *Layer) addImages(ctx context.Context, step *progress.Step) error {
	var entries []ext4.Entry
	for _, image := range l.lock.Images {
		step.Note(image.Source)
		file, err := l.archiveOf(ctx, image, step)
		if err != nil {
			return err
		}
		digest, errDigest := fetch.Digest(file)
		names, errNames := oci.Names(file)
		if err := errors.Join(errDigest, errNames); err != nil {
			return fmt.Errorf("reading %s: %w", image.Source, err)
		}
		if want := image.SHA256[l.target.Arch]; api.IsImageArchive(image.Source) && digest != want {
			return fmt.Errorf("%s changed during the build: %w; build again", file, &fetch.MismatchError{Got: digest, Want: want})
		}
		if slices.ContainsFunc(l.Image.Archives, func(a store.Archive) bool { return a.SHA256 == digest }) {
			continue
		}
		archive := store.Archive{SHA256: digest, Names: names}
		l.Image.Archives = append(l.Image.Archives, archive)
		entries = append(entries, ext4.Entry{Path: archive.Path(), Source: file, Mode: 0o644})
	}
	l.groups = append(l.groups, entries)
	return nil
}

func (l *Layer) archiveOf(ctx context.Context, image api.LockedImage, step *progress.Step) (string, error) {
	if api.IsImageArchive(image.Source) {
		return l.project.LocalArchive(image.Source, l.target.Arch), nil
	}
	file, err := os.CreateTemp(l.stage.Root, "image")
	if err != nil {
		return "", err
	}
	err = pull.Archive(ctx, file, image.Source, image.SHA256[l.target.Arch], l.project.Blobs, step)
	return file.Name(), errors.Join(err, file.Close())
}
