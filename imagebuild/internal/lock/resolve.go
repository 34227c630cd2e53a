package lock

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/apt"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/imagebuild/internal/pull"
	"github.com/nodekiln/nodekiln/imagebuild/internal/signed"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/release"
	"github.com/nodekiln/nodekiln/internal/command/progress"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Resolve looks up what the plan left open, and so completes Next.
func (p *Plan) Resolve(ctx context.Context) error {
	if err := p.ResolveLayer(ctx); err != nil {
		return err
	}
	for i, target := range p.project.Targets {
		resolve := p.resolvePackages
		if target.Recipe.Vendor != nil {
			resolve = p.resolveDisk
		}
		if err := resolve(ctx, target, &p.Next.Bases[i]); err != nil {
			return err
		}
	}
	return nil
}

// ResolveLayer looks up the components and images alone.
func (p *Plan) ResolveLayer(ctx context.Context) error {
	for _, arch := range p.project.Image.Archs {
		for _, name := range p.project.Pinned() {
			err := p.fill(p.Next.Components[name].SHA256, arch, string(name), func(step *progress.Step) (string, error) {
				return p.componentDigest(ctx, name, arch, step)
			})
			if err != nil {
				return err
			}
		}
		for _, image := range p.Next.Images {
			err := p.fill(image.SHA256, arch, image.Source, func(*progress.Step) (string, error) {
				return pull.Digest(ctx, image.Source, arch)
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Plan) fill(digests api.Digests, arch api.Arch, name string, find func(*progress.Step) (string, error)) error {
	if digests[arch] != "" {
		return nil
	}
	return progress.Run(p.project.Progress, "locking "+name, func(step *progress.Step) (err error) {
		digests[arch], err = find(step)
		return err
	})
}

func (p *Plan) componentDigest(ctx context.Context, name api.ComponentName, arch api.Arch, step *progress.Step) (string, error) {
	want := p.project.Pin(name)
	if want.URL == "" && want.SHA256[arch] == "" && release.HasChecksums(name) {
		return release.Digest(ctx, p.project.Blobs.Client, name, want.Version, arch)
	}
	location := release.Location(name, want, arch)
	path, err := p.project.Blobs.Get(ctx, location, want.SHA256[arch], step)
	if mismatch, ok := errors.AsType[*fetch.MismatchError](err); ok {
		return "", api.Problems{p.wrongDigest(name, location, mismatch)}
	} else if err != nil {
		return "", fmt.Errorf("%w; check %s and the network", err, project.PinField(name))
	}
	return filepath.Base(path), nil
}

// resolveDisk gives all disks of a lock one version, also one that is added later.
func (p *Plan) resolveDisk(ctx context.Context, target project.Target, base *api.Base) error {
	// A file that has left the lock may have been the keyring.
	if base.Disk != nil && !p.updatesBase() && !p.keyringMoved() && len(p.Old.Files) <= len(p.Next.Files) {
		return nil
	}
	if p.version == "" && !p.updatesBase() && p.Old.Distro == p.Next.Distro && p.Old.Release == p.Next.Release && len(p.Old.Bases) > 0 &&
		p.Old.Bases[0].Disk != nil {
		p.version = p.Old.Bases[0].Disk.Version
	}
	return progress.Run(p.project.Progress, "locking the disk for "+target.String(), func(step *progress.Step) (err error) {
		if base.Disk, err = signed.Resolve(ctx, p.project, target, p.version, base.Disk, step); err == nil {
			p.version = base.Disk.Version
		}
		return err
	})
}

// Needs lists what locking a target's base takes from the host.
func Needs(p *project.Project, target project.Target) []tool.Need {
	switch recipe := target.Recipe; {
	case recipe.Vendor != nil:
		return nil
	case p.Image.Archive.Keyring != "":
		return apt.Needs
	default:
		return append(slices.Clone(apt.Needs),
			tool.Need{Name: recipe.Apt.Keyring, Package: recipe.Apt.KeyringPackage, Else: "name its keys in archive.keyring"})
	}
}
