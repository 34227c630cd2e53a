package imagebuild

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/compat"
	"github.com/nodekiln/nodekiln/imagebuild/internal/custom"
	"github.com/nodekiln/nodekiln/imagebuild/internal/layer"
	"github.com/nodekiln/nodekiln/imagebuild/internal/leftover"
	"github.com/nodekiln/nodekiln/imagebuild/internal/live"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/imagebuild/internal/verify"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/progress"
)

// BakeOptions are the arguments of `nodekiln bake`.
type BakeOptions struct {
	Spec string
	// Agents are tried as in Build.
	Agents []string
	// Confirm is asked once every input has been checked, and before the machine changes.
	Confirm  func() error
	Progress io.Writer
}

var unfitForBake = []compat.Unfit{
	{
		Field: "repositories", Cause: "bake takes packages from the machine's own sources",
		Remedy: "add the source to the machine before you bake it, or use `nodekiln build`",
	},
	{Field: "kernel.package", Cause: "bake keeps the vendor's kernel", Remedy: "start from an image that has it, or use `nodekiln build`"},
	{Field: "kernel.signingKey", Cause: "the key would lie on the disk that becomes the image", Remedy: "use `nodekiln build`"},
	{Field: "hardening", Cause: "bake leaves the vendor's own settings as they are", Remedy: "use `nodekiln build`"},
}

// Bake writes an Image's node layer to the running machine, generalizes it, and checks it for leftovers.
func Bake(ctx context.Context, o BakeOptions) (result checks.Result, err error) {
	if runtime.GOOS != "linux" {
		return result, exit.Refuse("bake changes the machine that it runs on, which must be Linux; have Packer run it there")
	}
	// A cache would end up in the image.
	dir, err := os.MkdirTemp("/var/tmp", "nodekiln-bake-")
	if err != nil {
		return result, fmt.Errorf("making a working folder: %w", err)
	}
	defer os.RemoveAll(dir)
	p, err := project.Load(o.Spec, o.Progress)
	if err != nil {
		return result, err
	}
	p.Blobs.Dir = filepath.Join(dir, "blobs")
	target, ok := p.TargetFor(api.Arch(runtime.GOARCH))
	if !ok {
		return result, exit.Refuse("this machine is %s, and the Image is for %v; add it to `archs`, or bake another machine",
			runtime.GOARCH, p.Image.Archs)
	}
	if problems := compat.Refuse(p.Image, p.Doc, unfitForBake...); problems != nil {
		return result, problems
	}
	packages, err := packagesToBake(p, target.Arch, dir)
	if err != nil {
		return result, err
	}
	if err := live.Check(target.Recipe); err != nil {
		return result, err
	}
	agent, err := layer.FindAgent(o.Agents, target)
	if err != nil {
		return result, err
	}
	pins, err := layerPins(ctx, p)
	if err != nil {
		return result, err
	}
	nodeLayer, err := layer.Stage(ctx, p, pins, target, pins.Release, agent, filepath.Join(dir, "stage"))
	if err != nil {
		return result, err
	}
	if o.Confirm != nil {
		if err := o.Confirm(); err != nil {
			return result, err
		}
	}
	var files map[string]string
	// A file's time is from a coarser clock.
	began := time.Now().Add(-time.Second)
	err = progress.Run(o.Progress, "baking", func(step *progress.Step) error {
		if err := live.Prepare(ctx, target.Recipe, packages, p.Image.Kernel.Args, step); err != nil {
			return err
		}
		if files, err = bakeLayer(ctx, p, target, nodeLayer, filepath.Join(dir, "setup"), step); err != nil {
			return err
		}
		return live.Generalize(ctx, target.Recipe, files)
	})
	if err != nil {
		return result, err
	}
	verify.Leftovers(&result, os.DirFS("/"), files)
	if target.Recipe.Vendor == nil {
		search := leftover.NewSearch(files, p.Image.AllowShared)
		err = live.Search(ctx, target.Recipe, began, search)
		verify.Generated(&result, search, err)
	}
	return result, ctx.Err()
}

// bakeLayer runs the Image's setup from dir, writes the layer, and returns its contents.
func bakeLayer(
	ctx context.Context, p *project.Project, target project.Target, nodeLayer *layer.Layer, dir string, step *progress.Step,
) (map[string]string, error) {
	var root fs.FS
	if target.Recipe.Vendor == nil {
		root = os.DirFS("/")
		setup, err := custom.Setup(p, nodeLayer.Files, slices.ContainsFunc(p.Image.Packages, distros.IsDKMSModule))
		if err == nil && setup != nil {
			if err = custom.WriteSetup(dir, setup); err == nil {
				err = live.RunSetup(ctx, dir, step)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	// Only the time tells two vendor's images apart for certain, and a bake never gives the same bytes twice.
	if err := nodeLayer.Complete(root, time.Now().UTC().Format(time.RFC3339Nano)); err != nil {
		return nil, err
	}
	if err := nodeLayer.Apply(); err != nil {
		return nil, err
	}
	return nodeLayer.Contents()
}

// packagesToBake links each file under a plain name in dir, since the recipe's script splits its list at spaces.
func packagesToBake(p *project.Project, arch api.Arch, dir string) ([]string, error) {
	packages := slices.DeleteFunc(slices.Clone(p.Image.Packages), api.IsPackageFile)
	for i, file := range p.PackageFiles(arch) {
		link := filepath.Join(dir, fmt.Sprint(i, ".deb"))
		file, err := filepath.Abs(file)
		if err == nil {
			err = os.Symlink(file, link)
		}
		if err != nil {
			return nil, fmt.Errorf("preparing a package: %w", err)
		}
		packages = append(packages, link)
	}
	return packages, nil
}
