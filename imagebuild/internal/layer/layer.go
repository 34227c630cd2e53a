// Package layer gathers all that nodekiln adds to a base: the set, images, units and the spec's files.
package layer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/ext4"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/command/progress"
	"github.com/nodekiln/nodekiln/internal/node/place"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// Layer is staged on the host, checked, and ready to be written.
type Layer struct {
	Set       store.Set
	Image     store.Image
	Providers map[api.ComponentName]api.Release
	// Files are the Image's own, which Complete adds.
	Files []project.File
	// Warnings name the images that UnpackImages has left to the nodes.
	Warnings []string

	project *project.Project
	lock    *api.Lock
	target  project.Target
	stage   store.Store
	groups  []ext4.Group
	// pluginGroup and imageGroup are the places of two of them.
	pluginGroup, imageGroup int
	archives                []archive
}

// Stage fetches and checks every input of the layer into dir. Nodes will report that release.
func Stage(ctx context.Context, p *project.Project, lock *api.Lock, target project.Target, release, agent, dir string) (*Layer, error) {
	l := &Layer{
		Set:       store.Set{Components: map[api.ComponentName]api.Release{}},
		Image:     p.Describe(lock, release, target.Arch),
		Providers: map[api.ComponentName]api.Release{},
		project:   p, lock: lock, target: target, stage: store.Store{Root: dir},
	}
	if problems := p.CheckSigned(lock, target.Arch); problems != nil {
		return nil, problems
	}
	return l, progress.Run(p.Progress, "fetching components and images", func(step *progress.Step) error {
		if err := l.addComponents(ctx, agent, step); err != nil {
			return err
		}
		if err := l.addImages(ctx, step); err != nil {
			return err
		}
		return l.addFiles(ctx, step)
	})
}

// Room returns how many free bytes Write needs, with some left for the first boot.
func (l *Layer) Room() (int64, error) {
	room := int64(len(l.groups))*ext4.Slot + 256<<20
	for _, entry := range l.entries() {
		room += 4096 + int64(len(entry.Content))
		if entry.Source != "" {
			info, err := os.Stat(entry.Source)
			if err != nil {
				return 0, fmt.Errorf("measuring the node layer: %w", err)
			}
			room += info.Size()
		}
	}
	for _, tree := range l.groups[l.imageGroup].Trees {
		room += tree.Room()
	}
	return room, nil
}

func (l *Layer) entries() (all []filetree.Entry) {
	for _, group := range l.groups {
		all = append(all, group.Entries...)
	}
	return all
}

// add puts entries in the group at that place.
func (l *Layer) add(group int, entries ...filetree.Entry) {
	l.groups[group].Entries = append(l.groups[group].Entries, entries...)
}

// Contents describes each file and link by its path: "sha256:DIGEST" or "-> TARGET".
func (l *Layer) Contents() (map[string]string, error) {
	contents := map[string]string{}
	for _, entry := range l.entries() {
		switch {
		case entry.Target != "":
			contents[entry.Path] = "-> " + entry.Target
		case entry.Source != "":
			digest, err := fetch.Digest(entry.Source)
			if err != nil {
				return nil, fmt.Errorf("hashing the node layer: %w", err)
			}
			contents[entry.Path] = "sha256:" + digest
		case entry.IsFile():
			contents[entry.Path] = "sha256:" + fetch.Sum(entry.Content)
		}
	}
	return contents, nil
}

// Apply puts the layer into the running machine.
func (l *Layer) Apply() error {
	for _, entry := range l.entries() {
		if err := place.Entry("/", entry); err != nil {
			return fmt.Errorf("writing %s: %w", entry.Path, err)
		}
	}
	return nil
}

// Write puts the layer into a root file system.
func (l *Layer) Write(ctx context.Context, root ext4.FS) error {
	err := root.Write(ctx, l.groups...)
	if clash, ok := errors.AsType[*ext4.PathError](err); ok {
		if i := slices.IndexFunc(l.Files, func(f project.File) bool { return f.Path == clash.Path }); i >= 0 {
			field := fmt.Sprintf("files[%d].path", l.Files[i].Index)
			return api.Problems{l.project.Doc.Problem(field, "in the image, "+clash.Err.Error(), "choose another path")}
		}
	}
	if err != nil {
		return fmt.Errorf("writing the node layer: %w", err)
	}
	return nil
}

// staged lists the files and links of a folder in the stage.
func (l *Layer) staged(dir string) ([]filetree.Entry, error) {
	found, err := os.ReadDir(l.stage.Path(dir))
	if err != nil {
		return nil, err
	}
	entries := make([]filetree.Entry, len(found))
	for i, file := range found {
		entries[i].Path = filepath.Join(dir, file.Name())
		onHost := l.stage.Path(entries[i].Path)
		info, err := file.Info()
		if err != nil {
			return nil, err
		}
		if info.Mode().IsRegular() {
			entries[i].Source, entries[i].Mode = onHost, uint32(info.Mode().Perm())
		} else if entries[i].Target, err = os.Readlink(onHost); err != nil {
			return nil, err
		}
	}
	return entries, nil
}
