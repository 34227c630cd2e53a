package gallery

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/pageblob"

	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/internal/cloud/azureapi"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/progress"
)

// Result describes the version, and what its definition offers.
type Result struct {
	ID                    string   `json:"id"`
	DefinitionID          string   `json:"definitionId"`
	Version               string   `json:"version"`
	Digest                string   `json:"digest"`
	Architecture          string   `json:"architecture"`
	Regions               []string `json:"regions"`
	TrustedLaunch         bool     `json:"trustedLaunch"`
	AcceleratedNetworking bool     `json:"acceleratedNetworking"`
	// UploadedBytes counts this run alone.
	UploadedBytes int64 `json:"uploadedBytes"`
}

type publisher struct {
	job
	*client

	container *container.Client
	blob      *pageblob.Client
	sent      int64
}

// Publish leaves one version that holds the disk, in each region. What succeeded stays, and a rerun does the rest.
func Publish(ctx context.Context, connection azureapi.Connection, d *publish.Disk, o Options) (r Result, err error) {
	p := &publisher{}
	if p.job, err = newJob(d, o); err != nil {
		return r, err
	}
	if p.client, err = open(ctx, connection, p.job.Place); err == nil {
		p.container, err = p.openContainer(ctx)
	}
	if err == nil {
		p.blob = p.container.NewPageBlobClient(p.blobName())
		r, err = p.run(ctx)
	}
	return r, explain(err, "--dry-run lists the permissions that it needs")
}

func (p *publisher) run(ctx context.Context) (Result, error) {
	definition, err := p.ensureDefinition(ctx)
	if err != nil {
		return Result{}, err
	}
	planned, err := p.plannedVersion(ctx)
	if err != nil {
		return Result{}, err
	}
	name, version, err := p.find(ctx, planned)
	if err != nil {
		return Result{}, err
	}
	// While its blob is there, a failed version has never served anyone.
	if version != nil && planned != "" && state(version) != armcompute.GalleryProvisioningStateSucceeded {
		if err := p.deleteVersion(ctx, p.Definition, name); err != nil {
			return Result{}, err
		}
		version = nil
	}
	if version == nil && planned == "" {
		// Of two runs at once, both take the name that the first has put on the blob.
		if err = p.createBlob(ctx, name); err == nil {
			planned, err = p.plannedVersion(ctx)
		}
		if err != nil {
			return Result{}, err
		}
		name = cmp.Or(p.Version, planned, name)
	}
	if version == nil {
		if version, err = p.create(ctx, name); err != nil {
			return Result{}, err
		}
	}
	if err := deleteBlob(ctx, p.blob.BlobClient()); err != nil {
		return Result{}, err
	}
	if version, err = p.replicate(ctx, name, version); err != nil {
		return Result{}, err
	}
	features := value(definition.Properties).Features
	return Result{
		ID: value(version.ID), DefinitionID: value(definition.ID), Version: name, Digest: p.disk.Digest,
		Architecture: string(p.architecture()), Regions: regionsOf(version),
		TrustedLaunch:         strings.Contains(feature(features, security), "trustedlaunch"),
		AcceleratedNetworking: feature(features, accelerated) == "true", UploadedBytes: p.sent,
	}, nil
}

func state(v *armcompute.GalleryImageVersion) armcompute.GalleryProvisioningState {
	return value(value(v.Properties).ProvisioningState)
}

func profile(v *armcompute.GalleryImageVersion) armcompute.GalleryImageVersionPublishingProfile {
	return value(value(v.Properties).PublishingProfile)
}

func regionsOf(v *armcompute.GalleryImageVersion) (regions []string) {
	for _, region := range profile(v).TargetRegions {
		regions = append(regions, regionName(value(region.Name)))
	}
	slices.Sort(regions)
	return regions
}

// find returns the name of the disk's version, and that version at rest if it exists. A list may lag, so the blob's word counts too.
func (p *publisher) find(ctx context.Context, planned string) (string, *armcompute.GalleryImageVersion, error) {
	all, err := p.versionsOf(ctx, p.Definition)
	if err != nil {
		return "", nil, err
	}
	names := []string{planned, p.Version}
	for _, v := range all {
		if value(v.Tags[publish.DigestTag]) == p.disk.Digest {
			names = append([]string{value(v.Name)}, names...)
		}
	}
	now := time.Now().UTC()
	// These rise, so `latest` is the newest upload.
	chosen := cmp.Or(p.Version, planned,
		fmt.Sprintf("%d.%d.%d", now.Year(), int(now.Month())*100+now.Day(), now.Hour()*10000+now.Minute()*100+now.Second()))
	for _, name := range slices.Compact(slices.DeleteFunc(append(names, chosen), func(name string) bool { return name == "" })) {
		version, err := p.awaitIdle(ctx, name)
		switch {
		case err != nil:
			return "", nil, err
		case version == nil:
		case value(version.Tags[publish.DigestTag]) != p.disk.Digest:
			if name == chosen {
				return "", nil, exit.Refuse("version %s of %s holds another disk; give another --version", name, p.Definition)
			}
		case p.Version != "" && name != p.Version:
			return "", nil, exit.Refuse("version %s of %s already holds this disk; leave out --version, or delete that one", name,
				p.Definition)
		default:
			return name, version, nil
		}
	}
	return chosen, nil, nil
}

// awaitIdle waits out what an earlier run began. It returns nil if there is no such version.
func (p *publisher) awaitIdle(ctx context.Context, name string) (version *armcompute.GalleryImageVersion, err error) {
	read := func() (bool, error) {
		found, err := p.versions.Get(ctx, p.job.ResourceGroup, p.job.Gallery, p.Definition, name, nil)
		version = &found.GalleryImageVersion
		return !busy(state(version)), err
	}
	done, err := read()
	if err == nil && !done {
		err = progress.Run(p.Progress, "waiting for version "+name, func(*progress.Step) error { return publish.Await(ctx, slowest, read) })
	}
	if azureapi.Missing(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading version %s: %w", name, err)
	}
	return version, nil
}

// create makes the version in the gallery's region alone, so that no other region's failure can cost the upload.
func (p *publisher) create(ctx context.Context, name string) (*armcompute.GalleryImageVersion, error) {
	if err := progress.Run(p.Progress, "uploading to "+p.job.StorageAccount,
		func(step *progress.Step) error { return p.upload(ctx, step) }); err != nil {
		return nil, err
	}
	return p.runOperation(ctx, "making version "+name, name, func() error {
		return finish(ctx, func() (*runtime.Poller[armcompute.GalleryImageVersionsClientCreateOrUpdateResponse], error) {
			// The SDK escapes the slashes of the blob's name.
			source := &armcompute.GalleryDiskImageSource{
				URI: new(strings.ReplaceAll(p.blob.URL(), "%2F", "/")), StorageAccountID: new(p.accountID()),
			}
			return p.versions.BeginCreateOrUpdate(ctx, p.job.ResourceGroup, p.job.Gallery, p.Definition, name,
				armcompute.GalleryImageVersion{
					Location: &p.location, Tags: pointers(p.tags, ""),
					Properties: &armcompute.GalleryImageVersionProperties{
						StorageProfile: &armcompute.GalleryImageVersionStorageProfile{
							OSDiskImage: &armcompute.GalleryOSDiskImage{Source: source},
						},

						PublishingProfile: &armcompute.GalleryImageVersionPublishingProfile{
							TargetRegions: []*armcompute.TargetRegion{p.target(p.location)},
						},
					},
				}, nil)
		})
	})
}

func (p *publisher) target(region string) *armcompute.TargetRegion {
	return &armcompute.TargetRegion{Name: &region, RegionalReplicaCount: new(p.replicas())}
}

// replicate adds regions, replicas and tags, and takes none away.
func (p *publisher) replicate(
	ctx context.Context, name string, version *armcompute.GalleryImageVersion,
) (*armcompute.GalleryImageVersion, error) {
	publishing, have, tags := profile(version), regionsOf(version), maps.Clone(version.Tags)
	current := state(version) == armcompute.GalleryProvisioningStateSucceeded
	for _, region := range p.CopyTo {
		if !slices.Contains(have, region) {
			publishing.TargetRegions, have, current = append(publishing.TargetRegions, p.target(region)), append(have, region), false
		}
	}
	for _, region := range publishing.TargetRegions {
		if cmp.Or(value(region.RegionalReplicaCount), value(publishing.ReplicaCount), 1) < p.Replicas {
			region.RegionalReplicaCount, current = &p.Replicas, false
		}
	}
	for key, text := range p.tags {
		current = current && tags[key] != nil && *tags[key] == text
		tags[key] = &text
	}
	if current {
		return version, nil
	}
	publishing.PublishedDate = nil
	return p.runOperation(ctx, "replicating to "+strings.Join(have, ", "), name, func() error {
		return finish(ctx, func() (*runtime.Poller[armcompute.GalleryImageVersionsClientUpdateResponse], error) {
			// With an empty storage profile, ARM does not look for the source again.
			return p.versions.BeginUpdate(ctx, p.job.ResourceGroup, p.job.Gallery, p.Definition, name, armcompute.GalleryImageVersionUpdate{
				Tags: tags, Properties: &armcompute.GalleryImageVersionProperties{
					PublishingProfile: &publishing, StorageProfile: &armcompute.GalleryImageVersionStorageProfile{},
				},
			}, nil)
		})
	})
}

// runOperation shows an operation, and reads its version back.
func (p *publisher) runOperation(ctx context.Context, what, name string, do func() error) (*armcompute.GalleryImageVersion, error) {
	if err := progress.Run(p.Progress, what, func(*progress.Step) error { return do() }); err != nil {
		return nil, fmt.Errorf("%s: %w", what, err)
	}
	version, err := p.awaitIdle(ctx, name)
	if err == nil && (version == nil || state(version) != armcompute.GalleryProvisioningStateSucceeded ||
		value(version.Tags[publish.DigestTag]) != p.disk.Digest) {
		err = fmt.Errorf("%s: it does not read back as succeeded", what)
	}
	return version, err
}
