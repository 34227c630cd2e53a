package imagebuild

import (
	"context"
	"io"

	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/output"
	"github.com/nodekiln/nodekiln/imagebuild/internal/verify"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/progress"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Verify reads the disk in a folder that Build wrote, and returns every check.
func Verify(ctx context.Context, dir string, w io.Writer) (result checks.Result, err error) {
	manifest, err := output.Read(dir)
	if err != nil {
		return result, err
	}
	recipe, err := recipeOf(manifest)
	if err != nil {
		return result, err
	}
	return verifyFolder(ctx, dir, manifest, recipe, w)
}

func verifyFolder(
	ctx context.Context, dir string, manifest output.Manifest, recipe distros.Recipe, w io.Writer,
) (result checks.Result, err error) {
	if err := tool.Require(verify.Needs...); err != nil {
		return result, err
	}
	err = progress.Run(w, "verifying the disk", func(step *progress.Step) error {
		result = verify.Folder(ctx, dir, manifest, recipe, step)
		return ctx.Err()
	})
	return result, err
}

func recipeOf(m output.Manifest) (distros.Recipe, error) {
	recipe, err := distros.For(m.Image.Distro, m.Image.Release, m.Platform, m.Image.Arch)
	if err != nil {
		return recipe, exit.Refuse("%w; use the nodekiln that built this disk", err)
	}
	return recipe, nil
}
