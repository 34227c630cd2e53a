// Package custom turns what an Image says of the system into files for the node layer, and into a script for the base.
package custom

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// system is an image as it will be: some new entries over a root.
type system struct {
	project *project.Project
	// root is nil where the vendor's files cannot be read, as on Flatcar and for a stock image.
	root     fs.FS
	byPath   map[string]filetree.Entry
	added    []filetree.Entry
	problems api.Problems
}

// The files that hold the Image's kernel settings.
const (
	modulesFile = "/etc/modules-load.d/nodekiln-image.conf"
	blockedFile = "/etc/modprobe.d/nodekiln-image.conf"
	sysctlsFile = "/etc/sysctl.d/95-nodekiln-image.conf"
)

// Entries returns the Image's files with their owners, and the files that its other fields ask for.
// They are to lie over the recipe's, and those over root, which may be nil.
func Entries(p *project.Project, recipe distros.Recipe, files []project.File, root fs.FS) ([]filetree.Entry, error) {
	s := &system{project: p, root: root, byPath: map[string]filetree.Entry{}}
	for _, entry := range recipe.Files {
		s.byPath[entry.Path] = entry
	}
	if _, pinned := p.Image.Components[api.Kubeadm]; pinned {
		s.add(recipe.KubeadmFiles()...)
	}
	s.addLogins()
	s.addKernelFiles()
	s.addFiles(files)
	s.addUnits()
	if err := s.addCAs(); err != nil {
		return nil, fmt.Errorf("adding trustedCAs: %w", err)
	}
	if s.problems != nil {
		return nil, slices.Compact(s.problems)
	}
	return s.added, nil
}

func (s *system) add(entries ...filetree.Entry) {
	for _, entry := range entries {
		s.added, s.byPath[entry.Path] = append(s.added, entry), entry
	}
}

func (s *system) refuse(field, cause, remedy string) {
	s.problems = append(s.problems, s.project.Doc.Problem(field, cause, remedy))
}

// target returns where a link leads, or "" for anything else.
func (s *system) target(name string) string {
	if entry, isNew := s.byPath[name]; isNew || s.root == nil {
		return entry.Target
	}
	target, _ := fs.ReadLink(s.root, name[1:]) // it is no link
	return target
}

func (s *system) read(name string) ([]byte, error) {
	if target := s.byPath[name].Target; path.IsAbs(target) {
		name = target
	} else if target != "" {
		name = path.Join(path.Dir(name), target)
	}
	entry, isNew := s.byPath[name]
	switch {
	case isNew && entry.Source != "":
		return os.ReadFile(entry.Source)
	case isNew:
		return entry.Content, nil
	case s.root == nil:
		return nil, fs.ErrNotExist
	}
	return fs.ReadFile(s.root, name[1:])
}
