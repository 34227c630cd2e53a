package ami

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ebs"
	ebstypes "github.com/aws/aws-sdk-go-v2/service/ebs/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/sync/errgroup"

	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/cloud/awsapi"
	"github.com/nodekiln/nodekiln/internal/command/progress"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// parentTag lets a rerun with another --parent finish a snapshot as it was started.
const parentTag = "nodekiln-parent"

// maxTokens bounds the search for a client token that no deleted resource has used.
const maxTokens = 50

// errSpent says that a snapshot or a copy was deleted or has lapsed, so its client token leads nowhere.
var errSpent = errors.New("every client token leads to something that is gone")

// token is the same in each run, so a request that is repeated before EC2 lists its result makes nothing new.
func (t *target) token(attempt int, parts ...string) *string {
	return new(fetch.Sum(fmt.Appendf(nil, "%s %v %s %d %q", t.disk.Digest, t.encrypt, t.key, attempt, parts)))
}

// snapshot returns the disk's completed snapshot. It finishes one that is pending, or else writes one.
func (t *target) snapshot(ctx context.Context) (types.Snapshot, error) {
	ours, err := t.snapshots(ctx, filter("tag:"+publish.DigestTag, t.disk.Digest))
	if err != nil {
		return types.Snapshot{}, err
	}
	ours = slices.DeleteFunc(ours, func(s types.Snapshot) bool { return !t.fits(s) })
	if i := slices.IndexFunc(ours, func(s types.Snapshot) bool { return s.State == types.SnapshotStateCompleted }); i >= 0 {
		return ours[i], nil
	}
	u := &upload{target: t, ebs: ebs.NewFromConfig(t.settings)}
	if err := progress.Run(t.Progress, "reading the disk", func(step *progress.Step) (err error) {
		u.blocks, err = scan(ctx, t.disk, step)
		return err
	}); err != nil {
		return types.Snapshot{}, err
	}
	if i := slices.IndexFunc(ours, func(s types.Snapshot) bool { return s.State == types.SnapshotStatePending }); i >= 0 {
		u.started = aws.ToTime(ours[i].StartTime)
		if done, err := u.finish(ctx, aws.ToString(ours[i].SnapshotId), tagOf(ours[i].Tags, parentTag)); !errors.Is(err, errSpent) {
			return done, err
		}
	}
	for attempt := range maxTokens {
		id, err := u.start(ctx, attempt)
		if err != nil {
			return types.Snapshot{}, fmt.Errorf("starting a snapshot: %w", err)
		}
		if slices.ContainsFunc(ours, func(s types.Snapshot) bool { return aws.ToString(s.SnapshotId) == id }) {
			continue // it has failed or lapsed
		}
		if done, err := u.finish(ctx, id, aws.ToString(t.parent.SnapshotId)); !errors.Is(err, errSpent) {
			return done, err
		}
	}
	return types.Snapshot{}, errSpent
}

type upload struct {
	*target

	ebs    *ebs.Client
	blocks blocks
	// started is when the snapshot at hand was made.
	started time.Time
}

// start gives only our own tags: with others, a rerun's request might not match its token.
func (u *upload) start(ctx context.Context, attempt int) (string, error) {
	parent := aws.ToString(u.parent.SnapshotId)
	input := &ebs.StartSnapshotInput{
		VolumeSize: new(max(gibibytes(u.disk.Size), int64(aws.ToInt32(u.parent.VolumeSize)))), ClientToken: u.token(attempt, parent),
		Description: u.description(), ParentSnapshotId: u.parent.SnapshotId,
		Tags: []ebstypes.Tag{{Key: new(publish.DigestTag), Value: &u.disk.Digest}, {Key: new(publish.ImageTag), Value: &u.disk.Image.Name}},
	}
	// A child takes its parent's key, and EBS refuses to be told one.
	if parent != "" {
		input.Tags = append(input.Tags, ebstypes.Tag{Key: new(parentTag), Value: &parent})
	} else if u.encrypt {
		input.Encrypted, input.KmsKeyArn = new(true), u.keyOrNil()
	}
	started, err := u.ebs.StartSnapshot(ctx, input)
	if err != nil {
		return "", err
	}
	u.started = aws.ToTime(started.StartTime)
	return aws.ToString(started.SnapshotId), nil
}

// retryWhileUnknown repeats a call that fails only because EBS does not know a new snapshot yet. Later, that answer means it was deleted.
func (u *upload) retryWhileUnknown(ctx context.Context, call func() error) (err error) {
	errWait := publish.Await(ctx, lag, func() (bool, error) {
		err = call()
		return !awsapi.Is(err, "ResourceNotFoundException") || time.Since(u.started) > lag, nil
	})
	return cmp.Or(err, errWait)
}

// finish writes every block, also those that an earlier run did: EBS lists none of a pending snapshot's.
func (u *upload) finish(ctx context.Context, id, parent string) (done types.Snapshot, err error) {
	send := u.blocks
	if parent != "" {
		err = progress.Run(u.Progress, "comparing with "+parent, func(*progress.Step) (err error) {
			send, err = u.blocks.changedSince(ctx, u.ebs, parent)
			return err
		})
	}
	var written atomic.Int32
	if err == nil {
		err = progress.Run(u.Progress, "uploading to "+id, func(step *progress.Step) error {
			step.Note(fmt.Sprintf("of %d MiB", len(send)*blockSize>>20))
			return u.write(ctx, id, send, &written, step)
		})
	}
	u.sent += int(written.Load())
	limit, refusal := slowest, error(nil)
	switch n := int(written.Load()); {
	case awsapi.Is(err, "ResourceNotFoundException"):
		return done, errSpent
	case awsapi.Is(err, "ValidationException") && (n == 0 || n == len(send)):
		// EC2 calls a snapshot pending also after it was sealed, as by a run that did not hear the answer.
		limit, refusal = 2*lag, err
	case err != nil:
		return done, err
	}
	err = progress.Run(u.Progress, "waiting for "+id, func(*progress.Step) error {
		return publish.Await(ctx, limit, func() (bool, error) {
			found, err := u.snapshots(ctx, filter("snapshot-id", id))
			if len(found) > 0 {
				done = found[0]
			}
			return len(found) > 0 && done.State != types.SnapshotStatePending, err
		})
	})
	switch {
	case errors.Is(err, retry.ErrTimeout):
		return done, cmp.Or(refusal, fmt.Errorf("waiting for %s: %w", id, err))
	case err != nil || done.State == types.SnapshotStateCompleted:
		return done, err
	case refusal != nil:
		return done, errSpent
	}
	return done, errors.Join(fmt.Errorf("%s ended as %s: %s", id, done.State, aws.ToString(done.StateMessage)), u.deleteSnapshot(ctx, id))
}

func (u *upload) write(ctx context.Context, id string, send blocks, written *atomic.Int32, step *progress.Step) error {
	group, writing := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	whole := sha256.New()
	for _, index := range slices.Sorted(maps.Keys(send)) {
		digest := send[index]
		whole.Write(digest[:])
		if writing.Err() != nil {
			break
		}
		group.Go(func() error {
			data := make([]byte, blockSize)
			if err := u.disk.Read(data, int64(index)*blockSize); err != nil {
				return err
			}
			err := u.retryWhileUnknown(writing, func() error {
				_, err := u.ebs.PutSnapshotBlock(writing, &ebs.PutSnapshotBlockInput{
					SnapshotId: &id, BlockIndex: &index, BlockData: bytes.NewReader(data), DataLength: new(int32(blockSize)),
					Checksum: new(encode(digest)), ChecksumAlgorithm: ebstypes.ChecksumAlgorithmChecksumAlgorithmSha256,
				})
				return err
			})
			if err != nil {
				return fmt.Errorf("writing block %d of %s: %w", index, id, err)
			}
			written.Add(1)
			_, err = step.Write(data)
			return err
		})
	}
	if err := cmp.Or(group.Wait(), ctx.Err(), u.disk.Unchanged()); err != nil {
		return err
	}
	seal := &ebs.CompleteSnapshotInput{
		SnapshotId: &id, ChangedBlocksCount: new(int32(len(send))), Checksum: new(encode([sha256.Size]byte(whole.Sum(nil)))),
		ChecksumAlgorithm:         ebstypes.ChecksumAlgorithmChecksumAlgorithmSha256,
		ChecksumAggregationMethod: ebstypes.ChecksumAggregationMethodChecksumAggregationLinear,
	}
	err := u.retryWhileUnknown(ctx, func() error {
		_, err := u.ebs.CompleteSnapshot(ctx, seal)
		return err
	})
	if err != nil {
		return fmt.Errorf("completing %s: %w", id, err)
	}
	return nil
}
