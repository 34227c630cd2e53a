package ami

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/internal/cloud/awsapi"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/progress"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// Result maps each region to its ids.
type Result struct {
	Name         string            `json:"name"`
	Digest       string            `json:"digest"`
	Architecture string            `json:"architecture"`
	BootMode     string            `json:"bootMode"`
	Images       map[string]string `json:"images"`
	Snapshots    map[string]string `json:"snapshots"`
	// UploadedBytes counts this run alone.
	UploadedBytes int64 `json:"uploadedBytes"`
}

const (
	rootDevice = "/dev/xvda"
	// rootSize, in GiB, is for a launch that names none. The disk alone has no room for a pod's images.
	rootSize  = 20
	seeDryRun = "--dry-run lists the permissions that it needs"
)

// Publish leaves one available image of the disk in each region. What succeeded stays, and a rerun does the rest.
func Publish(ctx context.Context, settings aws.Config, d *publish.Disk, o Options) (Result, error) {
	j, err := newJob(d, o, settings.Region)
	if err != nil {
		return Result{}, err
	}
	var targets []*target
	for _, name := range j.regions {
		t := &target{job: j, region: newRegion(settings, name)}
		targets = append(targets, t)
		if err := t.survey(ctx, targets[0]); err != nil {
			return Result{}, t.explain(err, seeDryRun)
		}
	}
	home := targets[0]
	if err := home.register(ctx); err != nil {
		return Result{}, home.explain(err, seeDryRun)
	}
	errs := make([]error, len(targets))
	if len(targets) > 1 {
		err = progress.Run(o.Progress, "copying to "+strings.Join(j.regions[1:], ", "), func(*progress.Step) error {
			var copies sync.WaitGroup
			for i, t := range targets[1:] {
				copies.Go(func() { errs[i] = t.explain(t.copyFrom(ctx, home), seeDryRun) })
			}
			copies.Wait()
			return errors.Join(errs...)
		})
	}
	r := Result{
		Name: j.name, Digest: d.Digest, Architecture: string(j.architecture()), BootMode: string(j.bootMode()),
		Images: map[string]string{}, Snapshots: map[string]string{}, UploadedBytes: int64(home.sent) * blockSize,
	}
	for _, t := range targets {
		if t.image != nil {
			r.Images[t.region.name], r.Snapshots[t.region.name] = aws.ToString(t.image.ImageId), snapshotOf(*t.image)
		}
	}
	return r, err
}

func (t *target) register(ctx context.Context) error {
	// A failed image holds the name.
	if err := t.dropBroken(ctx); err != nil {
		return err
	}
	by := slices.Concat(filter("name", t.job.name), filter("tag:"+publish.DigestTag, t.disk.Digest))
	if t.image != nil {
		by = filter("image-id", aws.ToString(t.image.ImageId))
	} else {
		snapshot, err := t.snapshot(ctx)
		if err != nil {
			return err
		}
		made, err := t.ec2.RegisterImage(ctx, &ec2.RegisterImageInput{
			Name: &t.job.name, Description: t.description(), Architecture: t.architecture(), BootMode: t.bootMode(),
			VirtualizationType: new("hvm"), EnaSupport: new(true), ImdsSupport: types.ImdsSupportValuesV20, RootDeviceName: new(rootDevice),
			BlockDeviceMappings: []types.BlockDeviceMapping{{DeviceName: new(rootDevice), Ebs: &types.EbsBlockDevice{
				SnapshotId: snapshot.SnapshotId, VolumeType: types.VolumeTypeGp3, DeleteOnTermination: new(true),
				VolumeSize: new(max(rootSize, aws.ToInt32(snapshot.VolumeSize))),
			}}},
			TagSpecifications: []types.TagSpecification{{ResourceType: types.ResourceTypeImage, Tags: ec2Tags(t.tags)}},
		})
		// The name was free a moment ago, so its image is an earlier run's that EC2 did not list yet.
		if err == nil {
			by = filter("image-id", aws.ToString(made.ImageId))
		} else if !awsapi.Is(err, "InvalidAMIName.Duplicate") {
			return fmt.Errorf("registering the image: %w", err)
		}
	}
	return progress.Run(t.Progress, "registering "+t.job.name, func(*progress.Step) error {
		if err := t.await(ctx, by); errors.Is(err, errSpent) {
			return fmt.Errorf("EC2 does not list the image %q", t.job.name)
		} else if err != nil {
			return err
		}
		return t.finishImage(ctx)
	})
}

func (t *target) copyFrom(ctx context.Context, home *target) error {
	err := errSpent
	if t.image != nil {
		err = t.await(ctx, filter("image-id", aws.ToString(t.image.ImageId)))
	}
	for attempt := 0; errors.Is(err, errSpent) && attempt < maxTokens; attempt++ {
		ours := ec2Tags(map[string]string{publish.DigestTag: t.disk.Digest, publish.ImageTag: t.disk.Image.Name})
		input := &ec2.CopyImageInput{
			Name: &t.job.name, Description: t.description(), SourceImageId: home.image.ImageId, SourceRegion: &home.region.name,
			ClientToken: t.token(attempt, aws.ToString(home.image.ImageId)),
			TagSpecifications: []types.TagSpecification{
				{ResourceType: types.ResourceTypeImage, Tags: ours}, {ResourceType: types.ResourceTypeSnapshot, Tags: ours},
			},
		}
		if t.encrypt {
			input.Encrypted, input.KmsKeyId = new(true), t.keyOrNil()
		}
		made, errCopy := t.ec2.CopyImage(ctx, input)
		if errCopy != nil {
			return fmt.Errorf("copying the image: %w", errCopy)
		}
		if id := aws.ToString(made.ImageId); !slices.Contains(t.broken, id) {
			err = t.await(ctx, filter("image-id", id))
		}
	}
	if err != nil {
		return err
	}
	// Only now, since a token whose image is gone takes minutes to be told from a new one.
	if err := t.dropBroken(ctx); err != nil {
		return err
	}
	return t.finishImage(ctx)
}

// await sets image once that is available. It returns errSpent if EC2 never lists it.
func (t *target) await(ctx context.Context, by []types.Filter) error {
	start := time.Now()
	t.image = nil
	err := publish.Await(ctx, slowest, func() (bool, error) {
		found, err := t.images(ctx, by)
		switch {
		case err != nil:
			return false, err
		case len(found) == 0 && time.Since(start) > lag:
			return false, errSpent
		case len(found) == 0:
		case failed(found[0]):
			reason := cmp.Or(found[0].StateReason, &types.StateReason{})
			return false, fmt.Errorf("%s has failed: %s", aws.ToString(found[0].ImageId), aws.ToString(reason.Message))
		case found[0].State == types.ImageStateAvailable:
			t.image = &found[0]
		}
		return t.image != nil, nil
	})
	if errors.Is(err, retry.ErrTimeout) {
		return fmt.Errorf("waiting for the image: %w", err)
	}
	return err
}

func (t *target) dropBroken(ctx context.Context) error {
	for _, id := range t.broken {
		if err := t.deregister(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

// finishImage reads an available image back, tags and shares it, and removes the snapshots of attempts that led nowhere.
func (t *target) finishImage(ctx context.Context) error {
	image := *t.image
	if err := t.readBack(image); err != nil {
		return err
	}
	_, err := t.ec2.CreateTags(ctx,
		&ec2.CreateTagsInput{Resources: []string{aws.ToString(image.ImageId), snapshotOf(image)}, Tags: ec2Tags(t.tags)})
	if err != nil {
		return fmt.Errorf("tagging the image: %w", err)
	}
	if len(t.ShareWith) > 0 {
		grant := &types.LaunchPermissionModifications{}
		for _, account := range t.ShareWith {
			grant.Add = append(grant.Add, types.LaunchPermission{UserId: new(strings.TrimSpace(account))})
		}
		if _, err := t.ec2.ModifyImageAttribute(ctx,
			&ec2.ModifyImageAttributeInput{ImageId: image.ImageId, LaunchPermission: grant}); err != nil {
			return fmt.Errorf("sharing %s: %w", aws.ToString(image.ImageId), err)
		}
	}
	ours, err := t.snapshots(ctx, filter("tag:"+publish.DigestTag, t.disk.Digest))
	for _, s := range ours {
		if id := aws.ToString(s.SnapshotId); id != snapshotOf(image) && isOurs(s) {
			if err := t.deleteSnapshot(ctx, id); err != nil && !errors.Is(err, errInUse) {
				return err
			}
		}
	}
	return err
}

// hasOurDescription tells what we made from the copies that others take of it, which may inherit the tags.
func hasOurDescription(description *string, tags []types.Tag) bool {
	text, digest := aws.ToString(description), tagOf(tags, publish.DigestTag)
	return digest != "" && strings.HasSuffix(text, "by nodekiln from sha256:"+digest) && !strings.HasPrefix(text, "[")
}

// isOurs also takes the snapshot of a copy, which EC2 describes itself.
func isOurs(s types.Snapshot) bool {
	return hasOurDescription(s.Description, s.Tags) || strings.HasPrefix(aws.ToString(s.Description), "Copied for DestinationAmi ")
}

func (t *target) readBack(image types.Image) error {
	var wrong []string
	for _, field := range []struct{ name, got, want string }{
		{"architecture", string(image.Architecture), string(t.architecture())},
		{"boot mode", string(image.BootMode), string(t.bootMode())},
		{"virtualization", string(image.VirtualizationType), "hvm"},
		{"ENA support", fmt.Sprint(aws.ToBool(image.EnaSupport)), "true"},
		{"IMDS support", string(image.ImdsSupport), string(types.ImdsSupportValuesV20)},
	} {
		if field.got != field.want {
			wrong = append(wrong, fmt.Sprintf("%s %q in place of %q", field.name, field.got, field.want))
		}
	}
	if wrong != nil {
		return exit.Report("%s reads back with %s; deregister it, and publish again", aws.ToString(image.ImageId),
			strings.Join(wrong, ", "))
	}
	return nil
}
