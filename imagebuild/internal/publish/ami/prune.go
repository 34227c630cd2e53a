package ami

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
)

// Prune removes our unused images in each region, and our snapshots that no image has. After an error it returns what it has done.
func Prune(ctx context.Context, settings aws.Config, regions []string, keep publish.Keep) (done []publish.Item, err error) {
	if len(regions) == 0 {
		regions = []string{settings.Region}
	}
	if regions, err = checkRegions(regions); err != nil {
		return nil, err
	}
	for _, name := range regions {
		r := newRegion(settings, name)
		items, err := r.prune(ctx, keep)
		done = append(done, items...)
		if err != nil {
			return done, r.explain(err, "the manual's page on publishing lists the permissions that it needs")
		}
	}
	return done, nil
}

func (r region) prune(ctx context.Context, keep publish.Keep) ([]publish.Item, error) {
	// Snapshots come first, so that one whose image is registered meanwhile is no orphan.
	snapshots, err := r.snapshots(ctx, filter("tag-key", publish.DigestTag))
	if err != nil {
		return nil, err
	}
	images, err := r.images(ctx, nil)
	if err != nil {
		return nil, err
	}
	users, err := r.users(ctx)
	if err != nil {
		return nil, err
	}
	var items []publish.Item
	behind, held := map[string]string{}, map[string]bool{}
	for _, image := range images {
		id := aws.ToString(image.ImageId)
		behind[id], held[snapshotOf(image)] = snapshotOf(image), true
		if !hasOurDescription(image.Description, image.Tags) {
			continue
		}
		item, err := r.pruneItem(ctx, image, users[id], keep)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	snapshots = slices.DeleteFunc(snapshots, func(s types.Snapshot) bool { return !isOurs(s) })
	for _, s := range snapshots {
		if id := aws.ToString(s.SnapshotId); !held[id] && s.State != types.SnapshotStatePending {
			items = append(items,
				publish.Item{ID: id, Region: r.name, Image: tagOf(s.Tags, publish.ImageTag), Created: aws.ToTime(s.StartTime)})
		}
	}
	items = keep.Apply(items)
	if err := keep.ConfirmRemoval(items); err != nil {
		return nil, err
	}
	for i, item := range items {
		if item.Kept != "" || keep.DryRun {
			continue
		}
		snapshot, isImage := behind[item.ID]
		if !isImage {
			snapshot = item.ID
		} else if err := r.deregister(ctx, item.ID); err != nil {
			return items[:i], err
		}
		if !slices.ContainsFunc(snapshots, func(s types.Snapshot) bool { return aws.ToString(s.SnapshotId) == snapshot }) {
			continue
		}
		if err := r.deleteSnapshot(ctx, snapshot); errors.Is(err, errInUse) && !isImage {
			items[i].Kept = "is behind an image"
		} else if err != nil && !errors.Is(err, errInUse) {
			return items[:i], err
		}
	}
	return items, nil
}

func (r region) pruneItem(ctx context.Context, image types.Image, user string, keep publish.Keep) (publish.Item, error) {
	created, _ := time.Parse(time.RFC3339, aws.ToString(image.CreationDate)) // without a date it is kept
	item := publish.Item{ID: aws.ToString(image.ImageId), Region: r.name, Image: tagOf(image.Tags, publish.ImageTag), Created: created}
	if image.State == types.ImageStateAvailable {
		item.Family = item.Image + " " + string(image.Architecture)
	}
	launched, _ := time.Parse(time.RFC3339, aws.ToString(image.LastLaunchedTime)) // one that was never launched has none
	switch {
	case user != "":
		item.Kept = "is used by " + user
	case time.Since(launched) < keep.LaunchedWithin:
		// Karpenter, an EC2 Fleet or another account may name it, and none of those can be seen from here.
		item.Kept = "was last launched on " + launched.Format(time.DateOnly)
	case strings.HasPrefix(aws.ToString(image.DeregistrationProtection), "enabled"),
		strings.HasPrefix(aws.ToString(image.DeregistrationProtection), "disabled-until"):
		item.Kept = "is protected from deregistration"
	case image.State == types.ImageStatePending:
		item.Kept = "is pending"
	case image.State == types.ImageStateAvailable && !keep.IncludeShared:
		grants, err := r.ec2.DescribeImageAttribute(ctx,
			&ec2.DescribeImageAttributeInput{ImageId: image.ImageId, Attribute: types.ImageAttributeNameLaunchPermission})
		if err != nil {
			return item, fmt.Errorf("reading who may launch %s: %w", item.ID, err)
		} else if len(grants.LaunchPermissions) > 0 {
			item.Kept = "is shared, so its users are out of sight"
		}
	}
	return item, nil
}
