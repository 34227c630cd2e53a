package lock

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/apt"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/internal/command/progress"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

func (p *Plan) resolvePackages(ctx context.Context, target project.Target, base *api.Base) error {
	keep := slices.DeleteFunc(slices.Clone(base.Packages), func(pkg api.Package) bool {
		return p.updatesBase() || p.updatesPackage(pkg, base.Packages) || p.repositoryMoved(pkg.Archive)
	})
	if len(keep) > 0 && len(keep) == len(base.Packages) && !p.packagesMoved() && !p.keyringMoved() {
		return nil
	}
	if err := tool.Require(Needs(p.project, target)...); err != nil {
		return err
	}
	// The files are read anew.
	keep = slices.DeleteFunc(keep, func(pkg api.Package) bool { return pkg.Archive == api.LocalArchive })
	return progress.Run(p.project.Progress, "locking packages for "+target.String(), func(step *progress.Step) error {
		mirrors, err := apt.MirrorsOf(ctx, p.project, target)
		if err != nil {
			return err
		}
		base.Packages, err = apt.Resolve(ctx, apt.Query{Project: p.project, Target: target, Mirrors: mirrors, Keep: keep}, step)
		return p.locateUnknownPackages(err, target.Arch)
	})
}

// packagesMoved reports whether the Image asks for other packages than the old lock was made for, or from other places.
func (p *Plan) packagesMoved() bool {
	return !slices.Equal(p.Old.Packages, p.Next.Packages) || !reflect.DeepEqual(p.Old.Repositories, p.Next.Repositories) ||
		p.Old.Kernel != p.Next.Kernel || p.Old.Hardening != p.Next.Hardening ||
		slices.ContainsFunc(p.Next.Files, func(file api.LockedFile) bool {
			isKey := slices.ContainsFunc(p.Next.Repositories, func(r api.Repository) bool { return r.Key == file.Source })
			return (isKey || api.IsPackageFile(file.Source)) && !slices.Contains(p.Old.Files, file)
		})
}

// repositoryMoved reports whether an archive of the old lock is gone, or has another URL or suite.
func (p *Plan) repositoryMoved(name string) bool {
	place := func(l *api.Lock) string {
		if i := slices.IndexFunc(l.Repositories, func(r api.Repository) bool { return r.Name == name }); i >= 0 {
			return l.Repositories[i].URL + " " + l.Repositories[i].Suite
		}
		return ""
	}
	return place(p.Old) != place(p.Next)
}

// packageFiles pins the Image's own packages, and the keys of its repositories.
func (p *Plan) packageFiles() {
	for i, entry := range p.project.Image.Packages {
		for _, arch := range p.project.Image.Archs {
			if api.IsPackageFile(entry) {
				p.pinFile(fmt.Sprintf("packages[%d]", i), strings.ReplaceAll(entry, "{arch}", string(arch)))
			}
		}
	}
	for i, r := range p.project.Image.Repositories {
		if r.Key != "" {
			p.pinFile(fmt.Sprintf("repositories[%d].key", i), r.Key)
		}
	}
}

// locateUnknownPackages points at the lines of the spec that name unknown packages.
func (p *Plan) locateUnknownPackages(err error, arch api.Arch) error {
	failure, ok := errors.AsType[*apt.UnknownError](err)
	if !ok {
		return err
	}
	var problems api.Problems
	image := p.project.Image
	for i, entry := range append(slices.Clone(image.Packages), image.Kernel.PackageFor(arch)) {
		field := fmt.Sprintf("packages[%d]", i)
		if i == len(image.Packages) {
			field = "kernel.package"
		}
		unknown, found := failure.Entries[entry]
		cause := fmt.Sprintf("%s %s has no package %q", p.Next.Distro, p.Next.Release, entry)
		remedy := "look up its name with `apt-cache search`, or add its archive or component to `repositories`"
		switch {
		case !found:
			continue
		case len(unknown.Providers) > 0:
			cause, remedy = fmt.Sprintf("%q is a virtual name", entry), "name one of "+strings.Join(unknown.Providers, ", ")
		case len(unknown.Versions) > 0:
			remedy = "name one of the versions " + strings.Join(unknown.Versions, ", ")
		}
		problems = append(problems, p.project.Doc.Problem(field, cause, remedy))
	}
	if problems == nil {
		return fmt.Errorf("%w, which the base needs; check that `archive` names a full mirror", err)
	}
	return problems
}
