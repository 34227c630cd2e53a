package imagebuild

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/output"
	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/imagebuild/internal/publish/ami"
	"github.com/nodekiln/nodekiln/imagebuild/internal/publish/gallery"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

type (
	// AWS publishes AMIs. Its options are the flags of `nodekiln publish aws`.
	AWS = ami.Cloud
	// Azure publishes to a compute gallery. Its options are the flags of `nodekiln publish azure`.
	Azure = gallery.Cloud
	// AWSResult names the AMIs that were published.
	AWSResult = ami.Result
	// AzureResult names the image version that was published.
	AzureResult = gallery.Result
	// Cloud is one that takes images, and answers with an R.
	Cloud[R any] = publish.Cloud[R]
	// PublishPlan lists what a publish would make, and the permissions for that.
	PublishPlan = publish.Plan
)

// Publish makes an image of the disk in a folder that Build wrote.
func Publish[R any](ctx context.Context, cloud publish.Cloud[R], dir string, progress io.Writer) (result R, err error) {
	if err := cloud.Connect(ctx); err != nil {
		return result, err
	}
	return withDisk(ctx, dir, cloud.Platform(), progress, cloud.Publish)
}

// PlanPublish is the dry run of Publish.
func PlanPublish[R any](ctx context.Context, cloud publish.Cloud[R], dir string, progress io.Writer) (PublishPlan, error) {
	return withDisk(ctx, dir, cloud.Platform(), progress, cloud.Plan)
}

// withDisk opens the disk before it is verified, so that what is sent is what was checked.
func withDisk[R any](
	ctx context.Context, dir string, platform api.Platform, w io.Writer, use func(context.Context, *publish.Disk) (R, error),
) (r R, err error) {
	manifest, err := output.Read(dir)
	if err != nil {
		return r, err
	} else if manifest.Platform != platform {
		return r, exit.Refuse("%s is a disk for %s; add %s to the Image's platforms, and publish the folder %[3]s-%s", dir,
			manifest.Platform, platform, manifest.Image.Arch)
	}
	recipe, err := recipeOf(manifest)
	if err != nil {
		return r, err
	}
	file, err := os.Open(filepath.Join(dir, manifest.Disk.Name))
	if err != nil {
		return r, fmt.Errorf("opening the disk: %w", err)
	}
	defer file.Close()
	d := &publish.Disk{Image: manifest.Image, Digest: manifest.Disk.SHA256, Size: manifest.Disk.Size, Content: file}
	if d.Unchanged, err = publish.Watch(file); err != nil {
		return r, fmt.Errorf("opening the disk: %w", err)
	}
	result, err := verifyFolder(ctx, dir, manifest, recipe, w)
	if err != nil {
		return r, err
	} else if !result.OK {
		return r, exit.Report("the disk failed verification, and was not published: %s", result.Faults())
	}
	if err := d.Survey(ctx, file.Name(), recipe); err != nil {
		return r, fmt.Errorf("inspecting the disk: %w", err)
	}
	return use(ctx, d)
}
