package gallery

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/pageblob"
	"golang.org/x/sync/errgroup"

	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/internal/cloud/azureapi"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

const (
	page     = 512
	maxWrite = 4 << 20
	// minGap is the shortest run of zeros that is worth a request of its own after it. Most files end in a shorter one.
	minGap  = 64 << 10
	workers = 16

	// A blob's metadata marks it as ours, and keeps the version's name from one run to the next.
	versionKey = "nodekilnversion"
	imageKey   = "nodekilnimage"
)

type storageAccount struct {
	Location   string
	Properties struct{ PrimaryEndpoints struct{ Blob string } }
}

func (c *client) openContainer(ctx context.Context) (*container.Client, error) {
	account, err := azureapi.Get[storageAccount](ctx, c.connection, c.accountID(), "2023-05-01")
	switch {
	case azureapi.Missing(err):
		return nil, exit.Refuse("there is no storage account %s; make one in %s, or give the resource id of one in another group",
			c.accountID(), c.location)
	case err != nil:
		return nil, fmt.Errorf("reading the storage account: %w", err)
	case regionName(account.Location) != c.location:
		return nil, exit.Refuse("the storage account is in %s, and the gallery in %s; give --storage-account one in %[2]s",
			account.Location, c.location)
	}
	url := runtime.JoinPaths(account.Properties.PrimaryEndpoints.Blob, c.Container)
	return container.NewClient(url, c.connection.Credential, &container.ClientOptions{ClientOptions: c.connection.Options})
}

func metadata(all map[string]*string, key string) string {
	for name, text := range all {
		if strings.EqualFold(name, key) {
			return value(text)
		}
	}
	return ""
}

// plannedVersion returns what the blob was made for, or "" if there is no blob.
func (p *publisher) plannedVersion(ctx context.Context) (string, error) {
	found, err := p.blob.GetProperties(ctx, nil)
	if azureapi.Missing(err) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("looking for the blob: %w", err)
	}
	version := metadata(found.Metadata, versionKey)
	if parseVersion(version) == nil || value(found.ContentLength) != p.disk.Size {
		return "", exit.Refuse("the blob %s is not one that nodekiln made; delete it, or give another --container", p.blob.URL())
	}
	return version, nil
}

// createBlob leaves alone one that another run has just made.
func (p *publisher) createBlob(ctx context.Context, version string) error {
	if _, err := p.container.Create(ctx, nil); err != nil && !bloberror.HasCode(err, bloberror.ContainerAlreadyExists) {
		return fmt.Errorf("making the container %s: %w", p.job.Container, err)
	}
	_, err := p.blob.Create(ctx, p.disk.Size, &pageblob.CreateOptions{
		Metadata: map[string]*string{versionKey: &version, imageKey: &p.disk.Image.Name},
		AccessConditions: &blob.AccessConditions{
			ModifiedAccessConditions: &blob.ModifiedAccessConditions{IfNoneMatch: new(azcore.ETagAny)},
		},
	})
	if err != nil && !bloberror.HasCode(err, bloberror.BlobAlreadyExists, bloberror.ConditionNotMet) {
		return fmt.Errorf("making the page blob: %w", err)
	}
	return nil
}

func deleteBlob(ctx context.Context, client *blob.Client) error {
	_, err := client.Delete(ctx, &blob.DeleteOptions{DeleteSnapshots: new(blob.DeleteSnapshotsOptionTypeInclude)})
	if err != nil && !azureapi.Missing(err) {
		return fmt.Errorf("removing the blob: %w", err)
	}
	return nil
}

// eachRun yields all that is not zero, in pieces that one request can take. data is valid only during the call.
func eachRun(ctx context.Context, d *publish.Disk, yield func(offset int64, data []byte)) error {
	buffer := make([]byte, maxWrite)
	for at := int64(0); at < d.Size; at += maxWrite {
		chunk := buffer[:min(maxWrite, d.Size-at)]
		if err := cmp.Or(ctx.Err(), d.Read(chunk, at)); err != nil {
			return err
		}
		start, end := 0, 0
		for i := 0; i < len(chunk); i += page {
			if publish.IsAllZero(chunk[i : i+page]) {
				continue
			}
			if end > 0 && i-end >= minGap {
				yield(at+int64(start), chunk[start:end])
				end = 0
			}
			if end == 0 {
				start = i
			}
			end = i + page
		}
		if end > 0 {
			yield(at+int64(start), chunk[start:end])
		}
	}
	return nil
}

// writtenRanges returns the blob's ranges in order, with neighbours joined.
func (p *publisher) writtenRanges(ctx context.Context) (ranges [][2]int64, err error) {
	all, err := collect(ctx, "the blob's pages", p.blob.NewGetPageRangesPager(nil),
		func(page pageblob.GetPageRangesResponse) []*pageblob.PageRange { return page.PageRange })
	for _, r := range all {
		if n := len(ranges) - 1; n >= 0 && ranges[n][1] == value(r.Start) {
			ranges[n][1] = value(r.End) + 1
		} else {
			ranges = append(ranges, [2]int64{value(r.Start), value(r.End) + 1})
		}
	}
	return ranges, err
}

// upload skips what an earlier run wrote: each write is whole or nothing, and checked.
func (p *publisher) upload(ctx context.Context, progress io.Writer) error {
	have, err := p.writtenRanges(ctx)
	if err != nil {
		return err
	}
	group, writing := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	err = eachRun(writing, p.disk, func(offset int64, data []byte) {
		for len(have) > 0 && have[0][1] <= offset {
			have = have[1:]
		}
		if len(have) > 0 && have[0][0] <= offset && have[0][1] >= offset+int64(len(data)) {
			return
		}
		data = slices.Clone(data)
		p.sent += int64(len(data))
		group.Go(func() error {
			_, err := p.blob.UploadPages(writing, streaming.NopCloser(bytes.NewReader(data)),
				blob.HTTPRange{Offset: offset, Count: int64(len(data))},
				&pageblob.UploadPagesOptions{TransactionalValidation: blob.TransferValidationTypeComputeCRC64()})
			if err != nil {
				return fmt.Errorf("writing the pages at %d: %w", offset, err)
			}
			_, err = progress.Write(data)
			return err
		})
	})
	err = cmp.Or(group.Wait(), err)
	// A rerun must not trust pages that may be another disk's.
	if changed := p.disk.Unchanged(); changed != nil {
		return cmp.Or(deleteBlob(ctx, p.blob.BlobClient()), changed)
	}
	return err
}
