// Package base builds the distro's layer of a disk, and caches it by the digest of its inputs.
package base

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/uuid"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/apt"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/imagebuild/internal/scratch"
	"github.com/nodekiln/nodekiln/internal/fetch"
	"github.com/nodekiln/nodekiln/internal/progress"
	"github.com/nodekiln/nodekiln/internal/tool"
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

// UUID derives an id from the key, so no input of the node layer changes it.
func (b Base) UUID(purpose string) string {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte("nodekiln.dev/"+b.Key+"/"+purpose)).String()
}

// Get returns the base for these packages, and builds it if the cache has none.
func Get(ctx context.Context, p *project.Project, target project.Target, packages []api.Package) (Base, error) {
	key, err := cacheKey(ctx, p, target, packages)
	if err != nil {
		return Base{}, fmt.Errorf("computing the base's cache key: %w", err)
	}
	b := Base{Key: key, Dir: filepath.Join(p.CacheDir, "bases", key)}
	if b.exists() {
		return b, nil
	}
	work, err := scratch.Claim(ctx, b.Dir, p.Progress)
	if err != nil {
		return b, fmt.Errorf("%w; set NODEKILN_CACHE to a folder that you can write", err)
	}
	defer work.Release()
	if b.exists() {
		return b, nil // another build made it while this one waited
	}
	if err := b.build(ctx, p, target, packages, work.Dir); err != nil {
		return b, err
	}
	if err := errors.Join(os.RemoveAll(b.Dir), os.Rename(filepath.Join(work.Dir, "out"), b.Dir)); err != nil {
		return b, fmt.Errorf("caching the base: %w", err)
	}
	return b, nil
}

func (b Base) exists() bool {
	_, errRoot := os.Stat(b.Root())
	_, errESP := os.Stat(b.ESP())
	return errRoot == nil && errESP == nil
}

func (b Base) build(ctx context.Context, p *project.Project, target project.Target, packages []api.Package, dir string) error {
	recipe := target.Recipe.Apt
	mirrors, err := apt.FindMirrors(ctx, recipe.Suite, p.Image.Archive)
	if err != nil {
		return err
	}
	var epoch int64
	err = progress.Run(p.Progress, fmt.Sprintf("fetching %d packages", len(packages)), func(step *progress.Step) (err error) {
		epoch, err = apt.Repo(ctx, filepath.Join(dir, "repo"), packages, mirrors, p.Blobs, step)
		return err
	})
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "recipe.sh"), []byte(recipe.Script), 0o644); err != nil {
		return err
	}
	names := make([]string, len(packages))
	for i, pkg := range packages {
		names[i] = pkg.Name
	}
	serial := strings.ToUpper(b.UUID("esp"))
	return progress.Run(p.Progress, "installing the base", func(step *progress.Step) error {
		return install(ctx, dir, step, []string{
			"ARCH=" + string(target.Arch), "PACKAGES=" + strings.Join(names, ","),
			"SUITE=" + recipe.Suite, "MIRROR=" + mirrors.Main, "SECURITY_MIRROR=" + mirrors.Security,
			"ROOT_UUID=" + b.UUID("root"), "HASH_SEED=" + b.UUID("hash"), "ESP_UUID=" + serial[:4] + "-" + serial[4:8],
			fmt.Sprint("SOURCE_DATE_EPOCH=", epoch), fmt.Sprint("E2FSPROGS_FAKE_TIME=", epoch),
		})
	})
}

func cacheKey(ctx context.Context, p *project.Project, target project.Target, packages []api.Package) (string, error) {
	inputs := []string{script, target.Recipe.Apt.Script, target.String(), p.Image.Archive.URL, p.Image.Archive.SecurityURL}
	for _, pkg := range packages {
		inputs = append(inputs, pkg.SHA256)
	}
	for _, command := range [][]string{{"mmdebstrap", "--version"}, {"mke2fs", "-V"}, {"mcopy", "--version"}} {
		out, err := tool.Command(ctx, command[0], command[1:]...).CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("asking %s for its version: %w", command[0], err)
		}
		inputs = append(inputs, string(out))
	}
	text, err := json.Marshal(inputs)
	return fetch.Sum(text), err
}
