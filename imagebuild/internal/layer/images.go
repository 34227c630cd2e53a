package layer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/ext4"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/imagebuild/internal/pull"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/oci"
	"github.com/nodekiln/nodekiln/internal/command/progress"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// archive is a file on this machine, with the ids of the images that a node takes from it.
type archive struct {
	store.Archive

	file, source string
	ids          []string
}

func (l *Layer) addImages(ctx context.Context, step *progress.Step) error {
	var entries []filetree.Entry
	claims := map[string]claim{}
	for i, image := range l.lock.Images {
		step.Note(image.Source)
		file, err := l.archiveOf(ctx, image, step)
		if err != nil {
			return err
		}
		digest, errDigest := fetch.Digest(file)
		held, errNames := oci.Images(file)
		if err := errors.Join(errDigest, errNames); err != nil {
			return fmt.Errorf("reading %s: %w", image.Source, err)
		}
		if want := image.SHA256[l.target.Arch]; api.IsImageArchive(image.Source) && digest != want {
			return fmt.Errorf("%s changed during the build: %w; build again", file, &fetch.MismatchError{Got: digest, Want: want})
		}
		if slices.ContainsFunc(l.Image.Archives, func(a store.Archive) bool { return a.SHA256 == digest }) {
			continue
		}
		a := archive{Archive: store.Archive{SHA256: digest}, file: file, source: image.Source}
		for _, one := range held {
			if err := l.claim(claims, one, i); err != nil {
				return err
			}
			a.Names, a.ids = append(a.Names, one.Name), append(a.ids, claims[one.Name].id)
		}
		l.Image.Archives, l.archives = append(l.Image.Archives, a.Archive), append(l.archives, a)
		entries = append(entries, filetree.Entry{Path: a.Path(), Source: file, Mode: 0o644})
	}
	l.imageGroup = len(l.groups)
	l.groups = append(l.groups, ext4.Group{Entries: entries})
	return nil
}

// claim is the image that has a name, and the source that it came from.
type claim struct{ id, source string }

// claim refuses a second image under one name, since a node would keep only one of them. i counts the lock's images.
func (l *Layer) claim(claims map[string]claim, image oci.Image, i int) error {
	refuse := func(cause, remedy string) error {
		return api.Problems{l.project.Doc.Problem(project.ImageField(i), cause, remedy)}
	}
	id, err := image.IDFor(string(l.target.Arch))
	if err != nil {
		return refuse(err.Error(), "name an image that is built for that architecture")
	}
	if first, taken := claims[image.Name]; taken && first.id != id {
		return refuse(fmt.Sprintf("holds %s, and %s holds another image of that name", image.Name, first.source),
			"give one of them another tag, or remove it")
	}
	claims[image.Name] = claim{id, l.lock.Images[i].Source}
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
