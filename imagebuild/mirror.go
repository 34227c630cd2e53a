package imagebuild

import (
	"context"
	"io"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/apt"
	"github.com/nodekiln/nodekiln/imagebuild/internal/lock"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/imagebuild/internal/pull"
	"github.com/nodekiln/nodekiln/imagebuild/internal/signed"
	"github.com/nodekiln/nodekiln/internal/artifact/mirror/fill"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Pinned lists all that a build of a spec would download, for every disk. Local files stay beside the spec.
func Pinned(ctx context.Context, spec string, progress io.Writer) ([]fill.File, error) {
	p, err := project.Load(spec, progress)
	if err != nil {
		return nil, err
	}
	p.Blobs.Mirror = nil // a mirror is filled from the origins
	plan, err := lock.NewPlan(p, nil)
	if err != nil {
		return nil, err
	} else if plan.Old.Kind == "" {
		return nil, exit.Refuse("there is no %s; run `nodekiln lock %s` first", p.LockPath(), p.Path)
	} else if stale := plan.Stale(); stale != nil {
		return nil, stale
	}
	files := fill.Components(plan.Next.Components, p.Blobs)
	for _, file := range p.Image.Files {
		if file.URL != "" {
			files = append(files, fill.FromURL(file.URL, file.SHA256, p.Blobs))
		}
	}
	for _, image := range plan.Next.Images {
		for _, arch := range p.Image.Archs {
			if api.IsImageArchive(image.Source) {
				continue
			}
			parts, err := pull.Files(ctx, image.Source, image.SHA256[arch], p.Blobs)
			if err != nil {
				return nil, err
			}
			files = append(files, parts...)
		}
	}
	for _, target := range p.Targets {
		base, err := baseFiles(ctx, p, target, lock.BaseOf(plan.Next, target))
		if err != nil {
			return nil, err
		}
		files = append(files, base...)
	}
	return files, nil
}

func baseFiles(ctx context.Context, p *project.Project, target project.Target, base api.Base) (files []fill.File, err error) {
	if base.Disk != nil {
		return signed.Files(p, target, base.Disk), nil
	}
	if err := tool.Require(apt.Needs...); err != nil {
		return nil, err
	}
	mirrors, err := apt.MirrorsOf(ctx, p, target)
	for _, pkg := range base.Packages {
		if pkg.Archive != api.LocalArchive {
			files = append(files, mirrors.File(pkg, p.Blobs))
		}
	}
	return files, err
}
