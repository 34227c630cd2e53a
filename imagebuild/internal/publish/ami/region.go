package ami

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	ebstypes "github.com/aws/aws-sdk-go-v2/service/ebs/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/nodekiln/nodekiln/internal/cloud/awsapi"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

const (
	// lag is how long EC2 may take to list what it has made.
	lag = 3 * time.Minute
	// slowest bounds the wait for a snapshot or an image.
	slowest = 3 * time.Hour
	workers = 32
)

// region reads and removes the account's own images in one region.
type region struct {
	name     string
	settings aws.Config
	ec2      *ec2.Client
}

func newRegion(settings aws.Config, name string) region {
	settings = settings.Copy()
	settings.Region = name
	if client, ok := settings.HTTPClient.(*awshttp.BuildableClient); ok || settings.HTTPClient == nil {
		if !ok {
			client = awshttp.NewBuildableClient()
		}
		settings.HTTPClient = client.WithTimeout(5 * time.Minute).WithTransportOptions(
			func(t *http.Transport) { t.MaxIdleConnsPerHost = workers })
	}
	settings.Retryer = func() aws.Retryer {
		return retry.NewStandard(func(o *retry.StandardOptions) {
			// Throttling is how EBS paces an upload, so no quota of retries may end it.
			o.MaxAttempts, o.RateLimiter, o.MaxBackoff = 8, ratelimit.None, 10*time.Second
			o.Retryables = append(o.Retryables, retry.IsErrorRetryableFunc(slowBody))
		})
	}
	return region{name, settings, ec2.NewFromConfig(settings)}
}

func slowBody(err error) aws.Ternary {
	if refusal, ok := errors.AsType[*ebstypes.ValidationException](err); ok &&
		refusal.Reason == ebstypes.ValidationExceptionReasonWriteRequestTimeout {
		return aws.TrueTernary
	}
	return aws.UnknownTernary
}

func filter(name string, values ...string) []types.Filter {
	return []types.Filter{{Name: &name, Values: values}}
}

// Filters, unlike ids, make no error of what is not listed yet.
func (r region) images(ctx context.Context, filters []types.Filter) (all []types.Image, err error) {
	input := &ec2.DescribeImagesInput{
		Owners: []string{"self"}, Filters: filters, IncludeDisabled: new(true), IncludeDeprecated: new(true), MaxResults: new(int32(1000)),
	}
	for pages := ec2.NewDescribeImagesPaginator(r.ec2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing images: %w", err)
		}
		all = append(all, page.Images...)
	}
	return slices.DeleteFunc(all, func(image types.Image) bool { return image.State == types.ImageStateDeregistered }), nil
}

func (r region) snapshots(ctx context.Context, filters []types.Filter) (all []types.Snapshot, err error) {
	input := &ec2.DescribeSnapshotsInput{OwnerIds: []string{"self"}, Filters: filters, MaxResults: new(int32(1000))}
	for pages := ec2.NewDescribeSnapshotsPaginator(r.ec2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing snapshots: %w", err)
		}
		all = append(all, page.Snapshots...)
	}
	return all, nil
}

func (r region) deregister(ctx context.Context, id string) error {
	_, err := r.ec2.DeregisterImage(ctx, &ec2.DeregisterImageInput{ImageId: &id})
	if err != nil && !awsapi.Is(err, "InvalidAMIID.NotFound", "InvalidAMIID.Unavailable") {
		return fmt.Errorf("deregistering %s: %w", id, err)
	}
	return nil
}

// errInUse is EC2's own refusal to delete the snapshot of an image.
var errInUse = errors.New("an image uses it")

func (r region) deleteSnapshot(ctx context.Context, id string) error {
	_, err := r.ec2.DeleteSnapshot(ctx, &ec2.DeleteSnapshotInput{SnapshotId: &id})
	if awsapi.Is(err, "InvalidSnapshot.InUse") {
		err = errInUse
	}
	if err != nil && !awsapi.Is(err, "InvalidSnapshot.NotFound") {
		return fmt.Errorf("deleting %s: %w", id, err)
	}
	return nil
}

func tagOf(tags []types.Tag, key string) string {
	for _, tag := range tags {
		if aws.ToString(tag.Key) == key {
			return aws.ToString(tag.Value)
		}
	}
	return ""
}

func ec2Tags(tags map[string]string) (list []types.Tag) {
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		list = append(list, types.Tag{Key: &key, Value: new(tags[key])})
	}
	return list
}

func snapshotOf(image types.Image) string {
	for _, mapping := range image.BlockDeviceMappings {
		if mapping.Ebs != nil {
			return aws.ToString(mapping.Ebs.SnapshotId)
		}
	}
	return ""
}

func failed(image types.Image) bool {
	return image.State == types.ImageStateFailed || image.State == types.ImageStateError || image.State == types.ImageStateInvalid
}

// explain adds the region and a remedy.
func (r region) explain(err error, denied string) error {
	switch {
	case err == nil:
		return nil
	case exit.Code(err) != exit.Failed:
		return fmt.Errorf("%s: %w", r.name, err)
	case awsapi.Is(err, "UnauthorizedOperation", "AccessDenied", "AccessDeniedException"):
		return fmt.Errorf("%s: %w; %s", r.name, err, denied)
	}
	return fmt.Errorf("%s: %w; check the credentials and the network, and run it again to resume", r.name, err)
}
