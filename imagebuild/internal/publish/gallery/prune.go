package gallery

import (
	"context"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/internal/cloud/azureapi"
)

// Prune removes our versions that nothing uses, in the gallery's subscription or in others. Given a storage
// account, it also removes the blobs that unfinished runs left. After an error it returns what it has done.
func Prune(
	ctx context.Context, connection azureapi.Connection, p Place, others []string, keep publish.Keep,
) (done []publish.Item, err error) {
	if err := p.check(false); err != nil {
		return nil, err
	}
	for _, other := range others {
		if err := match("used-in", other, subscriptionForm, "a subscription's UUID"); err != nil {
			return nil, err
		}
	}
	c, err := open(ctx, connection, p)
	if err == nil {
		done, err = c.prune(ctx, append([]string{p.Subscription}, others...), keep)
	}
	return done, explain(err, "the manual's page on publishing lists the permissions that it needs")
}

// candidates holds items, and how to remove each.
type candidates struct {
	items  []publish.Item
	remove map[string]func() error
}

func (c *client) prune(ctx context.Context, subscriptions []string, keep publish.Keep) ([]publish.Item, error) {
	all := &candidates{remove: map[string]func() error{}}
	if err := c.addVersions(ctx, all, subscriptions, keep); err != nil {
		return nil, err
	}
	if c.StorageAccount != "" {
		if err := c.addBlobs(ctx, all); err != nil {
			return nil, err
		}
	}
	items := keep.Apply(all.items)
	if err := keep.ConfirmRemoval(items); err != nil {
		return nil, err
	}
	for i, item := range items {
		if item.Kept == "" && !keep.DryRun {
			if err := all.remove[item.ID](); err != nil {
				return items[:i], err
			}
		}
	}
	return items, nil
}

func (c *client) addVersions(ctx context.Context, all *candidates, subscriptions []string, keep publish.Keep) error {
	definitions, err := collect(ctx, "the definitions", c.definitions.NewListByGalleryPager(c.ResourceGroup, c.Gallery, nil),
		func(page armcompute.GalleryImagesClientListByGalleryResponse) []*armcompute.GalleryImage {
			return page.Value
		})
	if err != nil {
		return err
	}
	users, err := c.users(ctx, subscriptions)
	if err != nil {
		return err
	}
	for _, definition := range definitions {
		name := value(definition.Name)
		versions, err := c.versionsOf(ctx, name)
		if err != nil {
			return err
		}
		for _, v := range versions {
			if value(v.Tags[publish.DigestTag]) == "" {
				continue
			}
			item := publish.Item{
				ID: value(v.ID), Region: c.location, Image: value(v.Tags[publish.ImageTag]), Created: value(profile(v).PublishedDate),
			}
			if state(v) == armcompute.GalleryProvisioningStateSucceeded {
				item.Family = name
			}
			switch exact, follower := users[strings.ToLower(item.ID)], users[strings.ToLower(value(definition.ID))]; {
			case exact != "":
				item.Kept = "is used by " + exact
			case follower != "" && mayBeLatest(v, versions):
				item.Kept = "is the latest, which is used by " + follower
			case busy(state(v)):
				item.Kept = "is " + strings.ToLower(string(state(v)))
			case c.shared && !keep.IncludeShared:
				item.Kept = "is shared, so its users are out of sight"
			}
			all.items, all.remove[item.ID] = append(all.items, item), func() error { return c.deleteVersion(ctx, name, value(v.Name)) }
		}
	}
	return nil
}

// mayBeLatest reports whether some region of v has no higher version to offer.
func mayBeLatest(v *armcompute.GalleryImageVersion, all []*armcompute.GalleryImageVersion) bool {
	return slices.ContainsFunc(regionsOf(v), func(region string) bool {
		return !slices.ContainsFunc(all, func(other *armcompute.GalleryImageVersion) bool {
			return state(other) == armcompute.GalleryProvisioningStateSucceeded && !value(profile(other).ExcludeFromLatest) &&
				slices.Compare(parseVersion(value(other.Name)), parseVersion(value(v.Name))) > 0 &&
				slices.ContainsFunc(profile(other).TargetRegions, func(r *armcompute.TargetRegion) bool {
					return regionName(value(r.Name)) == region && !value(r.ExcludeFromLatest)
				})
		})
	})
}

func (c *client) addBlobs(ctx context.Context, all *candidates) error {
	store, err := c.openContainer(ctx)
	if err != nil {
		return err
	}
	pager := store.NewListBlobsFlatPager(&container.ListBlobsFlatOptions{
		Prefix: new(strings.ToLower(c.Gallery) + "/"), Include: container.ListBlobsInclude{Metadata: true},
	})
	blobs, err := collect(ctx, "the blobs", pager,
		func(page container.ListBlobsFlatResponse) []*container.BlobItem { return value(page.Segment).BlobItems })
	if azureapi.Missing(err) {
		return nil
	}
	for _, b := range blobs {
		if metadata(b.Metadata, versionKey) != "" {
			item := publish.Item{
				ID: c.Container + "/" + value(b.Name), Region: c.location, Image: metadata(b.Metadata, imageKey),
				Created: value(value(b.Properties).LastModified),
			}
			all.items, all.remove[item.ID] = append(all.items, item), func() error {
				return deleteBlob(ctx, store.NewBlobClient(value(b.Name)))
			}
		}
	}
	return err
}
