package gallery

import (
	"context"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/internal/cloud/azureapi"
)

// Cloud is a publish.Cloud that makes versions in a compute gallery.
type Cloud struct {
	Options Options

	connection azureapi.Connection
}

// Platform is azure.
func (*Cloud) Platform() api.Platform { return api.Azure }

// Connect finds a credential.
func (c *Cloud) Connect(context.Context) (err error) {
	c.connection, err = azureapi.Connect()
	return err
}

// Plan needs no credential.
func (c *Cloud) Plan(ctx context.Context, disk *publish.Disk) (publish.Plan, error) {
	return DryRun(ctx, disk, c.Options)
}

// Publish uploads the disk, and makes its version.
func (c *Cloud) Publish(ctx context.Context, disk *publish.Disk) (Result, error) {
	return Publish(ctx, c.connection, disk, c.Options)
}

// Pruner is a publish.Pruner.
type Pruner struct {
	Place Place
	// UsedIn lists the other subscriptions whose machines may use the gallery.
	UsedIn []string
}

// Prune removes versions and their blobs.
func (p Pruner) Prune(ctx context.Context, keep publish.Keep) ([]publish.Item, error) {
	connection, err := azureapi.Connect()
	if err != nil {
		return nil, err
	}
	return Prune(ctx, connection, p.Place, p.UsedIn, keep)
}
