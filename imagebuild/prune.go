package imagebuild

import (
	"context"

	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/imagebuild/internal/publish/ami"
	"github.com/nodekiln/nodekiln/imagebuild/internal/publish/gallery"
	"github.com/nodekiln/nodekiln/internal/cloud/awsapi"
	"github.com/nodekiln/nodekiln/internal/cloud/azureapi"
)

type (
	// PruneOptions are the flags of `nodekiln prune` on either cloud.
	PruneOptions = publish.Keep
	// Pruned is one of our resources, and why it was kept if it was.
	Pruned = publish.Item
	// AzurePlace names a gallery and its storage account.
	AzurePlace = gallery.Place
)

// PruneAWS removes the unused images that PublishAWS made. After an error it returns what it has done.
func PruneAWS(ctx context.Context, regions []string, o PruneOptions) ([]Pruned, error) {
	if err := o.Check(); err != nil {
		return nil, err
	}
	settings, err := awsapi.Load(ctx)
	if err != nil {
		return nil, err
	}
	return ami.Prune(ctx, settings, regions, o)
}

// PruneAzure does the same for PublishAzure. It also looks for users in the other subscriptions.
func PruneAzure(ctx context.Context, place AzurePlace, others []string, o PruneOptions) ([]Pruned, error) {
	if err := o.Check(); err != nil {
		return nil, err
	}
	connection, err := azureapi.Connect()
	if err != nil {
		return nil, err
	}
	return gallery.Prune(ctx, connection, place, others, o)
}
