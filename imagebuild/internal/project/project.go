// Package project loads an Image with all that locking and building it have in common.
package project

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/compat"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/mirror"
	"github.com/nodekiln/nodekiln/internal/artifact/mirror/fill"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// Project is an Image that this release can build.
type Project struct {
	Image   *api.Image
	Doc     api.Document
	Path    string
	Targets []Target

	CacheDir string
	Blobs    fetch.Cache
	Progress io.Writer
}

// Target is one disk.
type Target struct {
	Platform api.Platform
	Arch     api.Arch
	Recipe   distros.Recipe
}

func (t Target) String() string { return string(t.Platform) + "-" + string(t.Arch) }

// Load reads a spec, and refuses what no recipe covers. It writes nothing.
func Load(path string, progress io.Writer) (*Project, error) {
	image, doc, err := spec.Load[*api.Image](path)
	if err != nil {
		return nil, err
	}
	p := &Project{Image: image, Doc: doc, Path: path, Progress: progress}
	if p.LockPath() == path {
		return nil, exit.Refuse("%s would be its own lock; give it a name that ends in .yaml", path)
	}
	problems, warnings := compat.Check(image, doc)
	if len(problems) > 0 {
		return nil, problems
	}
	if err := p.findTargets(); err != nil {
		return nil, err
	}
	if problems := slices.Concat(p.checkSignatures(), CheckFiles(image, doc)); len(problems) > 0 {
		return nil, problems
	}
	compat.Warn(progress, warnings)
	if p.CacheDir, err = fetch.CacheDir(); err != nil {
		return nil, err
	}
	p.Blobs = fetch.Blobs(p.CacheDir)
	if image.Mirror != "" {
		address := mirror.Address(image.Mirror)
		if address.IsFolder() {
			address = mirror.Address(p.Local(image.Mirror))
		}
		p.Blobs.Mirror = fill.Source(address).Download
	}
	return p, nil
}

func (p *Project) findTargets() error {
	for _, platform := range p.Image.Platforms {
		for _, arch := range p.Image.Archs {
			recipe, err := distros.For(p.Image.Distro, p.Image.Release, platform, arch)
			if err != nil {
				return err
			}
			p.Targets = append(p.Targets, Target{platform, arch, recipe.Customized(p.Image, arch)})
		}
	}
	return nil
}

// LockPath returns NAME.lock for NAME.yaml.
func (p *Project) LockPath() string {
	return strings.TrimSuffix(p.Path, filepath.Ext(p.Path)) + ".lock"
}

// Local resolves a path that the spec names.
func (p *Project) Local(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(p.Path), path)
}

// LocalArchive resolves the path of an image archive or a package.
func (p *Project) LocalArchive(source string, arch api.Arch) string {
	return p.Local(strings.ReplaceAll(source, "{arch}", string(arch)))
}

// PackageFiles returns the paths of the packages that the Image names as files.
func (p *Project) PackageFiles(arch api.Arch) (files []string) {
	for _, entry := range p.Image.Packages {
		if api.IsPackageFile(entry) {
			files = append(files, p.LocalArchive(entry, arch))
		}
	}
	return files
}

// TargetFor returns a target of that architecture. The node layer is the same on every platform.
func (p *Project) TargetFor(arch api.Arch) (Target, bool) {
	i := slices.IndexFunc(p.Targets, func(t Target) bool { return t.Arch == arch })
	return p.Targets[max(i, 0)], i >= 0
}

// Archive returns the spec's mirrors for one architecture, with no slash at the end.
func (p *Project) Archive(arch api.Arch) api.Archive {
	expand := func(url string) string {
		return strings.TrimRight(strings.ReplaceAll(url, "{arch}", string(arch)), "/")
	}
	return api.Archive{
		URL: expand(p.Image.Archive.URL), SecurityURL: expand(p.Image.Archive.SecurityURL),
		SnapshotURL: expand(p.Image.Archive.SnapshotURL),
	}
}

// ImageField names the spec's field for an index into a lock's images.
func ImageField(i int) string {
	if i == 0 {
		return "sandboxImage"
	}
	return fmt.Sprintf("images[%d]", i-1)
}

// HoldCache keeps a prune from taking a file that this command has looked up.
func (p *Project) HoldCache(ctx context.Context) (release func(), err error) {
	return fetch.Hold(ctx, p.CacheDir, p.Progress)
}
