package ami

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	kmstypes "github.com/aws/aws-sdk-go-v2/service/kms/types"

	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/internal/cloud/awsapi"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// target is a job in one region.
type target struct {
	*job
	region

	// image is the disk's own, if there is one that has not failed.
	image  *types.Image
	broken []string
	parent types.Snapshot

	encrypt bool
	// key is an ARN, or empty for the account's default.
	key  string
	sent int
}

// survey finds what is there, and every choice that would fail at a later step. It changes nothing.
func (t *target) survey(ctx context.Context, home *target) error {
	ours, err := t.images(ctx, filter("tag:"+publish.DigestTag, t.disk.Digest))
	if err != nil {
		return err
	}
	// Of several, as when someone has copied ours, every run takes the oldest.
	slices.SortFunc(ours, newestFirst)
	for _, image := range ours {
		if failed(image) {
			t.broken = append(t.broken, aws.ToString(image.ImageId))
		} else {
			t.image = &image
		}
	}
	var inherits types.Snapshot
	switch {
	case t.image != nil:
		inherits, err = t.existingSnapshot(ctx, t == home)
	case t == home:
		err = cmp.Or(t.checkName(ctx), t.findParent(ctx))
		inherits = t.parent
	default:
		err = t.checkName(ctx)
	}
	if err == nil {
		err = t.chooseKey(ctx, t.Encrypt || t != home && home.encrypt, inherits)
	}
	switch {
	case err != nil || inherits.SnapshotId == nil || t.fits(inherits):
		return err
	case t.image != nil:
		return exit.Refuse("%s already holds this disk, and is not encrypted as asked; deregister it, or leave its encryption as it is",
			aws.ToString(t.image.ImageId))
	}
	return exit.Refuse("a child takes its parent's encryption, and that of %s is not as asked; leave out --parent once",
		aws.ToString(inherits.SnapshotId))
}

func newestFirst(a, b types.Image) int {
	return cmp.Or(cmp.Compare(aws.ToString(b.CreationDate), aws.ToString(a.CreationDate)),
		cmp.Compare(aws.ToString(a.ImageId), aws.ToString(b.ImageId)))
}

// existingSnapshot returns the snapshot of the image that is there. A copy that has just begun has none yet.
func (t *target) existingSnapshot(ctx context.Context, home bool) (types.Snapshot, error) {
	id, name := aws.ToString(t.image.ImageId), aws.ToString(t.image.Name)
	switch {
	case t.Name != "" && name != t.Name:
		return types.Snapshot{}, exit.Refuse("%s already holds this disk, under the name %q; leave out --name, or deregister it", id, name)
	case t.image.State == types.ImageStateDisabled:
		return types.Snapshot{}, exit.Refuse("%s already holds this disk, and is disabled; enable or deregister it", id)
	case home:
		t.job.name = name
	}
	return t.snapshotBehind(ctx, *t.image)
}

func (t *target) snapshotBehind(ctx context.Context, image types.Image) (types.Snapshot, error) {
	if snapshotOf(image) == "" {
		return types.Snapshot{}, nil
	}
	found, err := t.snapshots(ctx, filter("snapshot-id", snapshotOf(image)))
	if len(found) == 0 {
		return types.Snapshot{}, err
	}
	return found[0], nil
}

func (t *target) checkName(ctx context.Context) error {
	named, err := t.images(ctx, filter("name", t.job.name))
	for _, image := range named {
		if tagOf(image.Tags, publish.DigestTag) != t.disk.Digest {
			return exit.Refuse("%s has the name %q, and holds another disk; give another --name", aws.ToString(image.ImageId), t.job.name)
		}
	}
	return err
}

func (t *target) findParent(ctx context.Context) error {
	if t.Parent == "" {
		return nil
	}
	by := filter("image-id", t.Parent)
	if t.Parent == latest {
		by = slices.Concat(filter("tag:"+publish.ImageTag, t.disk.Image.Name), filter("architecture", string(t.architecture())))
	}
	found, err := t.images(ctx, slices.Concat(by, filter("state", "available"), filter("tag-key", publish.DigestTag)))
	if len(found) > 0 {
		t.parent, err = t.snapshotBehind(ctx, slices.MinFunc(found, newestFirst))
	}
	if err == nil && t.parent.SnapshotId == nil && t.Parent != latest {
		return exit.Refuse("--parent %s is no available image that nodekiln published in this account and region; name one, or %s",
			t.Parent, latest)
	}
	return err
}

// chooseKey looks the default key up only for sharing, which an AWS managed key rules out.
func (t *target) chooseKey(ctx context.Context, encrypt bool, inherits types.Snapshot) error {
	key, share := t.keys[t.region.name], len(t.ShareWith) > 0
	t.encrypt = encrypt || key != "" || aws.ToBool(inherits.Encrypted)
	if share && key == "" && inherits.SnapshotId != nil {
		key = aws.ToString(inherits.KmsKeyId)
	} else if share && key == "" {
		always, errAlways := t.ec2.GetEbsEncryptionByDefault(ctx, &ec2.GetEbsEncryptionByDefaultInput{})
		usual, errUsual := t.ec2.GetEbsDefaultKmsKeyId(ctx, &ec2.GetEbsDefaultKmsKeyIdInput{})
		if err := cmp.Or(errAlways, errUsual); err != nil {
			return fmt.Errorf("reading the account's default encryption: %w", err)
		}
		t.encrypt = t.encrypt || aws.ToBool(always.EbsEncryptionByDefault)
		if t.encrypt {
			key = aws.ToString(usual.KmsKeyId)
		}
	}
	if key == "" {
		return nil
	}
	found, err := kms.NewFromConfig(t.settings).DescribeKey(ctx, &kms.DescribeKeyInput{KeyId: &key})
	if awsapi.Is(err, "NotFoundException", "InvalidArnException") {
		return exit.Refuse("there is no KMS key %s; give --kms-key an ARN, an id, or alias/NAME", key)
	} else if err != nil || found.KeyMetadata == nil {
		return fmt.Errorf("looking up the KMS key %s: %w", key, cmp.Or(err, errors.New("the answer is empty")))
	}
	switch about := found.KeyMetadata; {
	case share && about.KeyManager == kmstypes.KeyManagerTypeAws:
		return exit.Refuse("an image under the AWS managed key %s cannot be shared; give --kms-key one of your own, which %s may use", key,
			strings.Join(t.ShareWith, ", "))
	case !about.Enabled || about.KeySpec != kmstypes.KeySpecSymmetricDefault:
		return exit.Refuse("the KMS key %s is not enabled, or not symmetric; give --kms-key one that is", key)
	}
	t.key = aws.ToString(found.KeyMetadata.Arn)
	return nil
}

func (t *target) fits(s types.Snapshot) bool {
	if !aws.ToBool(s.Encrypted) {
		return !t.encrypt
	}
	// To be shared, its key must be one that was checked.
	return t.key == aws.ToString(s.KmsKeyId) || t.key == "" && len(t.ShareWith) == 0
}

func (t *target) keyOrNil() *string {
	if t.key == "" {
		return nil
	}
	return &t.key
}

func (t *target) description() *string {
	image := t.disk.Image
	return new(fmt.Sprintf("%s: %s %s, by nodekiln from sha256:%s", image.Name, image.Distro, image.Release, t.disk.Digest))
}
