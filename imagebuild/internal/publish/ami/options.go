// Package ami publishes a disk as an AMI, and prunes those that it published.
package ami

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/internal/cloud/awsapi"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// Options are the flags of `nodekiln publish aws`.
type Options struct {
	// Region defaults to the SDK's.
	Region string
	CopyTo []string
	Name   string
	// Parent is one of our AMIs in Region, or "latest".
	Parent string
	// Tags holds KEY=VALUE pairs.
	Tags    []string
	Encrypt bool
	// Keys holds ARNs, each for its own region, and at most one alias or id for the others.
	Keys      []string
	ShareWith []string
	Progress  io.Writer
}

const latest = "latest"

var (
	nameForm    = regexp.MustCompile(`^[A-Za-z0-9 ()\[\]./'@_-]{3,128}$`)
	parentForm  = regexp.MustCompile(`^(|latest|ami-[0-9a-f]+)$`)
	accountForm = regexp.MustCompile(`^[0-9]{12}$`)
)

// job is a disk, and options that have been checked.
type job struct {
	Options

	disk *publish.Disk
	// regions starts with the one that is uploaded to.
	regions []string
	name    string
	tags    map[string]string
	keys    map[string]string
}

func newJob(d *publish.Disk, o Options, defaultRegion string) (j *job, err error) {
	j = &job{Options: o, disk: d, name: cmp.Or(o.Name, fmt.Sprintf("%s-%s-%.12s", d.Image.Name, d.Image.Arch, d.Digest))}
	if j.regions, err = checkRegions(append([]string{cmp.Or(o.Region, defaultRegion)}, o.CopyTo...)); err != nil {
		return nil, err
	}
	if !nameForm.MatchString(j.name) {
		return nil, exit.Refuse("--name %.130q is not valid; write 3 to 128 letters, digits, spaces and ()[]./-'@_", j.name)
	}
	if !parentForm.MatchString(o.Parent) {
		return nil, exit.Refuse("--parent %.80q is not valid; write an AMI's id, or %s", o.Parent, latest)
	}
	for _, account := range o.ShareWith {
		if !accountForm.MatchString(strings.TrimSpace(account)) {
			return nil, exit.Refuse("--share-with %.80q is not valid; write the 12 digits of an account", account)
		}
	}
	if j.tags, err = publish.Tags(d, o.Tags, ""); err != nil {
		return nil, err
	}
	return j, j.placeKeys()
}

func checkRegions(given []string) (regions []string, err error) {
	for _, region := range given {
		switch region = strings.TrimSpace(region); {
		case region == "":
			return nil, exit.Refuse("a region is missing; give --region, or set AWS_REGION")
		case !awsapi.Region.MatchString(region):
			return nil, exit.Refuse("%.80q is no region; write one such as eu-west-1", region)
		case !slices.Contains(regions, region):
			regions = append(regions, region)
		}
	}
	return regions, nil
}

func (j *job) placeKeys() error {
	j.keys = map[string]string{}
	for _, key := range j.Keys {
		key = strings.TrimSpace(key)
		parsed, _ := arn.Parse(key) // anything else serves every region
		switch {
		case key == "":
			return exit.Refuse("--kms-key is empty; write a key's ARN, alias or id")
		case j.keys[parsed.Region] != "":
			return exit.Refuse("--kms-key %s and %s are for the same region; keep one", j.keys[parsed.Region], key)
		case parsed.Region != "" && !slices.Contains(j.regions, parsed.Region):
			return exit.Refuse("--kms-key %s is in none of %s; give a key of those regions", key, strings.Join(j.regions, ", "))
		}
		j.keys[parsed.Region] = key
	}
	for _, region := range j.regions {
		j.keys[region] = cmp.Or(j.keys[region], j.keys[""])
		if j.keys[region] == "" && len(j.Keys) > 0 {
			return exit.Refuse("no --kms-key is for %s; add one, or give an alias that every region has", region)
		}
	}
	return nil
}

func (j *job) architecture() types.ArchitectureValues {
	if j.disk.Image.Arch == api.ARM64 {
		return types.ArchitectureValuesArm64
	}
	return types.ArchitectureValuesX8664
}

func (j *job) bootMode() types.BootModeValues {
	if j.disk.BIOS {
		return types.BootModeValuesUefiPreferred
	}
	return types.BootModeValuesUefi
}

// DryRun contacts nothing, so it needs none of the permissions that it lists.
func DryRun(ctx context.Context, d *publish.Disk, o Options, defaultRegion string) (plan publish.Plan, err error) {
	j, err := newJob(d, o, defaultRegion)
	if err != nil {
		return plan, err
	}
	blocks, err := scan(ctx, d, io.Discard)
	if err != nil {
		return plan, err
	}
	plan.Resources = []publish.Resource{
		{
			Kind: "snapshot", Where: j.regions[0], Name: j.name,
			Detail: fmt.Sprintf("%d GiB, from up to %d blocks of 512 KiB", gibibytes(d.Size), len(blocks)),
		},
		{Kind: "image", Where: j.regions[0], Name: j.name, Detail: fmt.Sprintf("%s, %s, ENA, IMDSv2", j.architecture(), j.bootMode())},
	}
	for _, region := range j.regions[1:] {
		plan.Resources = append(plan.Resources,
			publish.Resource{Kind: "image", Where: region, Name: j.name, Detail: "a copy, with its snapshot"})
	}
	for _, account := range o.ShareWith {
		plan.Resources = append(plan.Resources,
			publish.Resource{Kind: "launch permission", Where: "each region", Name: account, Detail: "lets that account start instances"})
	}
	needs := func(when bool, actions string) {
		if when {
			plan.Permissions = append(plan.Permissions, strings.Fields(actions)...)
		}
	}
	needs(true, `ebs:StartSnapshot ebs:PutSnapshotBlock ebs:CompleteSnapshot ec2:DescribeImages ec2:DescribeSnapshots
		ec2:RegisterImage ec2:CreateTags ec2:DeregisterImage ec2:DeleteSnapshot`)
	needs(o.Parent != "", "ebs:ListSnapshotBlocks ebs:GetSnapshotBlock")
	needs(len(j.regions) > 1, "ec2:CopyImage")
	needs(len(o.ShareWith) > 0, "ec2:ModifyImageAttribute ec2:GetEbsEncryptionByDefault ec2:GetEbsDefaultKmsKeyId kms:DescribeKey")
	needs(o.Encrypt || len(o.Keys) > 0,
		"kms:DescribeKey kms:CreateGrant kms:Decrypt kms:Encrypt kms:GenerateDataKey kms:GenerateDataKeyWithoutPlaintext "+
			"kms:ReEncryptFrom kms:ReEncryptTo")
	slices.Sort(plan.Permissions)
	plan.Permissions = slices.Compact(plan.Permissions)
	return plan, nil
}
