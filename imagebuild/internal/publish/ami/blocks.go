package ami

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ebs"
	"golang.org/x/sync/errgroup"

	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
)

const blockSize = 512 << 10

// blocks maps the index of each block to its digest.
type blocks map[int32][sha256.Size]byte

var zeroBlock = sync.OnceValue(func() [sha256.Size]byte { return sha256.Sum256(make([]byte, blockSize)) })

func gibibytes(size int64) int64 { return (size + 1<<30 - 1) >> 30 }

func encode(digest [sha256.Size]byte) string { return base64.StdEncoding.EncodeToString(digest[:]) }

// scan leaves out the blocks of zeros that nothing reads. It keeps the others: on an encrypted
// volume, even one made from a plain image, a block that was never written reads as noise.
func scan(ctx context.Context, d *publish.Disk, progress io.Writer) (blocks, error) {
	found, buffer := blocks{}, make([]byte, blockSize)
	for at := int64(0); at < d.Size; at += blockSize {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := d.Read(buffer, at); err != nil {
			return nil, err
		}
		if !publish.IsAllZero(buffer) {
			found[int32(at/blockSize)] = sha256.Sum256(buffer)
		} else if d.RootUses(at, at+blockSize) {
			found[int32(at/blockSize)] = zeroBlock()
		}
		_, _ = progress.Write(buffer) // it only counts
	}
	// Of any other partition, all up to its last data counts as used, and one block more for a file that ends in zeros.
	for _, p := range d.Others {
		used, end := false, int32((p.Offset+p.Size-1)/blockSize)
		for i := end; int64(i) >= p.Offset/blockSize; i-- {
			if _, has := found[i]; has && !used {
				used = true
				if i < end {
					found[i+1] = zeroBlock()
				}
			} else if used && !has {
				found[i] = zeroBlock()
			}
		}
	}
	return found, nil
}

// changedSince returns the blocks that a child of the parent must write. It asks the parent itself, so no local record can be wrong.
func (b blocks) changedSince(ctx context.Context, client *ebs.Client, parent string) (blocks, error) {
	var mutex sync.Mutex
	changed := maps.Clone(b)
	group, reading := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	pages := ebs.NewListSnapshotBlocksPaginator(client, &ebs.ListSnapshotBlocksInput{SnapshotId: &parent, MaxResults: new(int32(10000))})
	for pages.HasMorePages() && reading.Err() == nil {
		page, err := pages.NextPage(ctx)
		if err != nil {
			group.Go(func() error { return err })
			break
		}
		for _, block := range page.Blocks {
			group.Go(func() error {
				got, err := client.GetSnapshotBlock(reading,
					&ebs.GetSnapshotBlockInput{SnapshotId: &parent, BlockIndex: block.BlockIndex, BlockToken: block.BlockToken})
				if err != nil {
					return err
				}
				got.BlockData.Close() // the checksum came in a header
				index := aws.ToInt32(block.BlockIndex)
				want, ok := b[index]
				if !ok {
					want = zeroBlock()
				}
				mutex.Lock()
				defer mutex.Unlock()
				changed[index] = want
				if aws.ToString(got.Checksum) == encode(want) {
					delete(changed, index)
				}
				return nil
			})
		}
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("reading the checksums of %s: %w", parent, err)
	}
	return changed, nil
}
