package ami

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/internal/cloud/awsapi"
)

// Cloud is a publish.Cloud that makes AMIs.
type Cloud struct {
	Options Options

	settings aws.Config
}

// Platform is aws.
func (*Cloud) Platform() api.Platform { return api.AWS }

// Connect reads the SDK's settings.
func (c *Cloud) Connect(ctx context.Context) (err error) {
	c.settings, err = awsapi.Load(ctx)
	return err
}

// Plan reads the settings too, for their region.
func (c *Cloud) Plan(ctx context.Context, disk *publish.Disk) (publish.Plan, error) {
	if err := c.Connect(ctx); err != nil {
		return publish.Plan{}, err
	}
	return DryRun(ctx, disk, c.Options, c.settings.Region)
}

// Publish registers an AMI in each region.
func (c *Cloud) Publish(ctx context.Context, disk *publish.Disk) (Result, error) {
	return Publish(ctx, c.settings, disk, c.Options)
}

// Pruner is a publish.Pruner.
type Pruner struct{ Regions []string }

// Prune removes AMIs and their snapshots.
func (p Pruner) Prune(ctx context.Context, keep publish.Keep) ([]publish.Item, error) {
	settings, err := awsapi.Load(ctx)
	if err != nil {
		return nil, err
	}
	return Prune(ctx, settings, p.Regions, keep)
}
