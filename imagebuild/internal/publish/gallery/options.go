package gallery

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// Options are the flags of `nodekiln publish azure`.
type Options struct {
	Place

	// Definition defaults to NAME-ARCH, and Version to the time of the upload.
	Definition, Version string
	CopyTo              []string
	// Replicas is the least number in each region. With 0, a new version gets defaultReplicas, and one that exists keeps its own.
	Replicas int32
	// Tags holds KEY=VALUE pairs.
	Tags     []string
	Progress io.Writer
}

// Azure advises three replicas for production, and one for each 20 machines or each scale set that start at once.
const defaultReplicas, maxReplicas = 3, 100

var (
	definitionForm = regexp.MustCompile(`^[A-Za-z0-9]([\w.-]{0,78}[A-Za-z0-9])?$`)
	regionForm     = regexp.MustCompile(`^[a-z][a-z0-9]{2,40}$`)
)

// job is a disk, and options that have been checked.
type job struct {
	Options

	disk *publish.Disk
	tags map[string]string
}

func newJob(d *publish.Disk, o Options) (j job, err error) {
	o.Definition = cmp.Or(o.Definition, d.Image.Name+"-"+string(d.Image.Arch))
	if err := cmp.Or(o.check(true),
		match("definition", o.Definition, definitionForm, "up to 80 letters, digits and inner `-_.`")); err != nil {
		return j, err
	}
	if o.Version != "" {
		numbers := parseVersion(strings.TrimPrefix(o.Version, "v"))
		if numbers == nil {
			return j, exit.Refuse("--version %.80q is not valid; write three numbers below 2147483648, such as 1.34.3, and no suffix",
				o.Version)
		}
		o.Version = fmt.Sprintf("%d.%d.%d", numbers[0], numbers[1], numbers[2])
	}
	if o.Replicas < 0 || o.Replicas > maxReplicas {
		return j, exit.Refuse("--replicas %d is not valid; give 1 to %d, with one for each 20 machines that start at once", o.Replicas,
			maxReplicas)
	}
	o.CopyTo = slices.Clone(o.CopyTo)
	for i, region := range o.CopyTo {
		o.CopyTo[i] = regionName(region)
		if err := match("copy-to", o.CopyTo[i], regionForm, "a region such as westeurope"); err != nil {
			return j, err
		}
	}
	tags, err := publish.Tags(d, o.Tags, `<>%&\?/`)
	return job{o, d, tags}, err
}

func parseVersion(text string) (numbers []uint64) {
	for part := range strings.SplitSeq(text, ".") {
		n, err := strconv.ParseUint(part, 10, 31)
		if err != nil {
			return nil
		}
		numbers = append(numbers, n)
	}
	if len(numbers) != 3 {
		return nil
	}
	return numbers
}

func (j job) replicas() int32 { return cmp.Or(j.Replicas, defaultReplicas) }

func (j job) blobName() string {
	return strings.ToLower(j.Gallery+"/"+j.Definition) + "/" + j.disk.Digest + ".vhd"
}

// DryRun contacts nothing, so it needs none of the permissions that it lists.
func DryRun(ctx context.Context, d *publish.Disk, o Options) (plan publish.Plan, err error) {
	j, err := newJob(d, o)
	if err != nil {
		return plan, err
	}
	var size int
	if err := eachRun(ctx, d, func(_ int64, data []byte) { size += len(data) }); err != nil {
		return plan, err
	}
	var features []string
	for _, f := range j.features() {
		features = append(features, value(f.Name)+"="+value(f.Value))
	}
	regions := strings.Join(append([]string{"the gallery's region"}, j.CopyTo...), ", ")
	plan.Resources = []publish.Resource{
		{Kind: "container", Where: j.StorageAccount, Name: j.Container, Detail: "private"},
		{
			Kind: "page blob", Where: j.StorageAccount, Name: j.blobName(),
			Detail: fmt.Sprintf("%d MiB are uploaded; it is removed at the end", size>>20),
		},
		{
			Kind: "definition", Where: j.Gallery, Name: j.Definition,
			Detail: fmt.Sprintf("V2, %s, %s", j.architecture(), strings.Join(features, ", ")),
		},
		{
			Kind: "version", Where: j.Gallery, Name: cmp.Or(j.Version, "YEAR.MMDD.HHMMSS"),
			Detail: fmt.Sprintf("%d replicas in %s", j.replicas(), regions),
		},
	}
	const galleries, accounts = "Microsoft.Compute/galleries/", "Microsoft.Storage/storageAccounts/"
	plan.Permissions = []string{
		galleries + "read", galleries + "images/read", galleries + "images/write",
		galleries + "images/versions/read", galleries + "images/versions/write", galleries + "images/versions/delete",
		// The gallery reads the blob with the caller's right to the account's keys.
		accounts + "read", accounts + "listKeys/action", accounts + "blobServices/containers/write",
		accounts + "blobServices/containers/blobs/read", accounts + "blobServices/containers/blobs/write",
		accounts + "blobServices/containers/blobs/delete",
	}
	return plan, nil
}
