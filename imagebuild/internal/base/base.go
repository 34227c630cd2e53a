// Package base builds the distro's layer of a disk, and caches it by the digest of its inputs.
package base

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/custom"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/imagebuild/internal/scratch"
	"github.com/nodekiln/nodekiln/imagebuild/internal/signed"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/progress"
)

// Base is a finished base in the cache. Its files are never written again.
type Base struct {
	Key string
	Dir string
}

// Root returns the path of the root file system.
func (b Base) Root() string { return filepath.Join(b.Dir, "root.ext4") }

// ESP returns the path of the EFI system partition.
func (b Base) ESP() string { return filepath.Join(b.Dir, "esp.vfat") }

// Disk returns the path of a vendor's whole disk. Such a base has no Root or ESP.
func (b Base) Disk() string { return filepath.Join(b.Dir, "disk") }

// UUID derives an id from the key, so no input of the node layer changes it.
func (b Base) UUID(purpose string) string {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte("nodekiln.dev/"+b.Key+"/"+purpose)).String()
}

// Get returns the base for these pins, and builds it if the cache has none. Of the Image's files, it takes those for the initramfs.
func Get(ctx context.Context, p *project.Project, target project.Target, pins api.Base, own []project.File) (Base, error) {
	if (pins.Disk == nil) != (target.Recipe.Vendor == nil) {
		return Base{}, exit.Refuse("%s pins another kind of base than %s has; delete it, and lock again", p.LockPath(), p.Image.Distro)
	}
	if pins.Disk != nil {
		b := at(p, pins.Disk.SHA256)
		return b, b.fill(ctx, p, []string{b.Disk()}, func(dir string) error {
			return progress.Run(p.Progress, "fetching and unpacking the vendor's disk", func(step *progress.Step) error {
				return signed.Unpack(ctx, p, target, *pins.Disk, filepath.Join(dir, "out", "disk"), step)
			})
		})
	}
	hasModules := slices.ContainsFunc(pins.Packages, func(pkg api.Package) bool { return distros.IsDKMSModule(pkg.Name) })
	files, errFiles := earlyFiles(p, target)
	setup, errSetup := custom.Setup(p, own, hasModules)
	if err := cmp.Or(errFiles, errSetup); err != nil {
		return Base{}, err
	}
	key, err := cacheKey(ctx, p, target, pins.Packages, files, setup)
	if err != nil {
		return Base{}, fmt.Errorf("computing the base's cache key: %w", err)
	}
	b := at(p, key)
	return b, b.fill(ctx, p, []string{b.Root(), b.ESP()}, func(dir string) error {
		if err := custom.WriteSetup(filepath.Join(dir, "setup"), setup); err != nil {
			return err
		}
		return b.build(ctx, p, target, pins.Packages, files, dir)
	})
}

func at(p *project.Project, key string) Base {
	return Base{Key: key, Dir: filepath.Join(p.CacheDir, "bases", key)}
}

// fill has build write the files to the folder "out" of a working folder, unless they are cached.
func (b Base) fill(ctx context.Context, p *project.Project, files []string, build func(dir string) error) error {
	cached := func() bool {
		return !slices.ContainsFunc(files, func(file string) bool {
			_, err := os.Stat(file)
			return err != nil
		})
	}
	if cached() {
		fetch.MarkUsed(b.Dir)
		return nil
	}
	work, err := scratch.Claim(ctx, b.Dir, p.Progress)
	if err != nil {
		return fmt.Errorf("%w; set NODEKILN_CACHE to a folder that you can write", err)
	}
	defer work.Release()
	if cached() {
		return nil // another build made it while this one waited
	}
	out := filepath.Join(work.Dir, "out")
	if err := os.Mkdir(out, 0o755); err != nil {
		return err
	}
	if err := build(work.Dir); err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(b.Dir), os.Rename(out, b.Dir)); err != nil {
		return fmt.Errorf("caching the base: %w", err)
	}
	return nil
}
