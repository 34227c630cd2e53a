package imagebuild

import (
	"context"

	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/imagebuild/internal/publish/ami"
	"github.com/nodekiln/nodekiln/imagebuild/internal/publish/gallery"
)

type (
	// PruneOptions are the flags of `nodekiln prune` on either cloud.
	PruneOptions = publish.Keep
	// Pruned is one of our resources, and why it was kept if it was.
	Pruned = publish.Item
	// AzurePlace names a gallery and its storage account.
	AzurePlace = gallery.Place
	// AWSPruner names the regions to prune.
	AWSPruner = ami.Pruner
	// AzurePruner does the same for Azure.
	AzurePruner = gallery.Pruner
)

// Prune removes the unused images that Publish made. After an error it returns what it has done.
func Prune(ctx context.Context, cloud publish.Pruner, o PruneOptions) ([]Pruned, error) {
	if err := o.Check(); err != nil {
		return nil, err
	}
	return cloud.Prune(ctx, o)
}
