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
	"github.com/nodekiln/nodekiln/internal/cloud/awsapi"
	"github.com/nodekiln/nodekiln/internal/cloud/azureapi"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

type (
	// AWSOptions are the flags of `nodekiln publish aws`.
	AWSOptions = ami.Options
	// AzureOptions are the flags of `nodekiln publish azure`.
	AzureOptions = gallery.Options
	// PublishPlan lists what a publish would make, and the permissions for that.
	PublishPlan = publish.Plan
)

// PublishAWS makes AMIs of the disk in a folder that Build wrote.
func PublishAWS(ctx context.Context, dir string, o AWSOptions) (ami.Result, error) {
	settings, err := awsapi.Load(ctx)
	if err != nil {
		return ami.Result{}, err
	}
	return withDisk(ctx, dir, api.AWS, o.Progress, func(d *publish.Disk) (ami.Result, error) { return ami.Publish(ctx, settings, d, o) })
}

// PlanAWS is the dry run of PublishAWS.
func PlanAWS(ctx context.Context, dir string, o AWSOptions) (PublishPlan, error) {
	settings, err := awsapi.Load(ctx)
	if err != nil {
		return PublishPlan{}, err
	}
	return withDisk(ctx, dir, api.AWS, o.Progress, func(d *publish.Disk) (PublishPlan, error) { return ami.DryRun(ctx, d, o, settings.Region) })
}

// PublishAzure makes a gallery's version of the disk in a folder that Build wrote.
func PublishAzure(ctx context.Context, dir string, o AzureOptions) (gallery.Result, error) {
	connection, err := azureapi.Connect()
	if err != nil {
		return gallery.Result{}, err
	}
	return withDisk(ctx, dir, api.Azure, o.Progress, func(d *publish.Disk) (gallery.Result, error) { return gallery.Publish(ctx, connection, d, o) })
}

// PlanAzure is the dry run of PublishAzure.
func PlanAzure(ctx context.Context, dir string, o AzureOptions) (PublishPlan, error) {
	return withDisk(ctx, dir, api.Azure, o.Progress, func(d *publish.Disk) (PublishPlan, error) { return gallery.DryRun(ctx, d, o) })
}

// withDisk opens the disk before it is verified, so that what is sent is what was checked.
func withDisk[R ami.Result | gallery.Result | PublishPlan](ctx context.Context, dir string, platform api.Platform, w io.Writer, use func(*publish.Disk) (R, error)) (r R, err error) {
	manifest, err := output.Read(dir)
	if err != nil {
		return r, err
	} else if manifest.Platform != platform {
		return r, exit.Refuse("%s is a disk for %s; add %s to the Image's platforms, and publish the folder %[3]s-%s", dir, manifest.Platform, platform, manifest.Image.Arch)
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
		return r, exit.Report("the disk failed verification, and was not published: %s", result.Failures())
	}
	if err := d.Survey(ctx, file.Name(), recipe); err != nil {
		return r, fmt.Errorf("inspecting the disk: %w", err)
	}
	return use(d)
}
