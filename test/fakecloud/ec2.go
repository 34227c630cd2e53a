package fakecloud

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Image is an AMI.
type Image struct {
	ID, Name, Description, Snapshot string
	// Attributes holds the rest of what DescribeImages says, by element.
	Attributes map[string]string
	Tags       map[string]string
	SharedWith []string
	Created    time.Time

	ready  time.Time
	broken bool
}

// State is pending, available or failed.
func (i *Image) State() string {
	switch {
	case time.Now().Before(i.ready):
		return "pending"
	case i.broken:
		return "failed"
	}
	return "available"
}

// Image returns nil if there is none of that id.
func (r *Region) Image(id string) *Image {
	if i := slices.IndexFunc(r.Images, func(image *Image) bool { return image.ID == id }); i >= 0 {
		return r.Images[i]
	}
	return nil
}

// matches applies the request's filters to a resource, and refuses one that its kind lacks.
func (c *call) matches(fields, tags map[string]string) (bool, *refusal) {
	all := true
	for i, name := range c.list("Filter", ".Name") {
		values := c.list(fmt.Sprint("Filter.", i+1, ".Value"), "")
		key, isTag := strings.CutPrefix(name, "tag:")
		switch field, known := fields[name]; {
		case known:
			all = all && slices.Contains(values, field)
		case isTag:
			all = all && tags[key] != "" && slices.Contains(values, tags[key])
		case name == "tag-key":
			all = all && slices.ContainsFunc(values, func(key string) bool { return tags[key] != "" })
		default:
			return false, bad("InvalidParameterValue", "The filter '%s' is invalid", name)
		}
	}
	return all, nil
}

func tagSet(tags map[string]string) string {
	var items []string
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		items = append(items, wrap("item", leaves("key", key, "value", tags[key])))
	}
	return wrap("tagSet", items...)
}

func (c *call) tagsAt(prefix string) map[string]string {
	tags := map[string]string{}
	for i, key := range c.list(prefix, ".Key") {
		tags[key] = c.form.Get(fmt.Sprint(prefix, ".", i+1, ".Value"))
	}
	return tags
}

func (c *call) tagsFor(kind string) map[string]string {
	return c.tagsAt(fmt.Sprint("TagSpecification.", slices.Index(c.list("TagSpecification", ".ResourceType"), kind)+1, ".Tag"))
}

func (c *call) describeImages() (string, *refusal) {
	if c.form.Get("Owner.1") != "self" {
		return "", bad("InvalidParameterValue", "without an owner this would list strangers' images, whose tags prove nothing")
	}
	var items []string
	for _, i := range c.Images {
		ok, r := c.matches(map[string]string{
			"image-id": i.ID, "name": i.Name, "state": i.State(), "architecture": i.Attributes["architecture"],
		}, i.Tags)
		if r != nil {
			return "", r
		} else if !ok || !c.cloud.listed(i.Created) {
			continue
		}
		item := leaves("imageId", i.ID, "name", i.Name, "description", i.Description, "imageState", i.State(), "creationDate",
			i.Created.UTC().Format("2006-01-02T15:04:05.000Z")) + tagSet(i.Tags)
		for name, text := range i.Attributes {
			item += leaves(name, text)
		}
		if i.State() == "available" {
			item += wrap("blockDeviceMapping", wrap("item", wrap("ebs", leaves("snapshotId", i.Snapshot))))
		}
		items = append(items, item)
	}
	return c.set("imagesSet", items), nil
}

func (c *call) describeSnapshots() (string, *refusal) {
	var items []string
	for _, s := range c.Snapshots {
		if ok, r := c.matches(map[string]string{"snapshot-id": s.ID}, s.Tags); r != nil {
			return "", r
		} else if ok && c.cloud.listed(s.Started) {
			items = append(items, tagSet(s.Tags)+
				leaves("snapshotId", s.ID, "status", s.State(), "description", s.Description, "volumeSize", fmt.Sprint(s.GiB),
					"startTime", s.Started.UTC().Format(time.RFC3339Nano), "encrypted", fmt.Sprint(s.Key != ""), "kmsKeyId", s.Key))
		}
	}
	return c.set("snapshotSet", items), nil
}

var imageName = regexp.MustCompile(`^[\w ()\[\]./'@-]{3,128}$`)

func (c *call) registerImage() (string, *refusal) {
	const root = "BlockDeviceMapping.1."
	get := c.form.Get
	s, name := c.Snapshot(get(root+"Ebs.SnapshotId")), get("Name")
	size, _ := strconv.ParseInt(get(root+"Ebs.VolumeSize"), 10, 64) // it is optional
	switch {
	case !imageName.MatchString(name):
		return "", bad("InvalidAMIName.Malformed", "%q", name)
	case slices.ContainsFunc(c.Images, func(i *Image) bool { return i.Name == name }):
		return "", bad("InvalidAMIName.Duplicate", "AMI name %s is already in use", name)
	case s == nil || s.State() != "completed":
		return "", bad("IncorrectState", "the snapshot is missing or not completed")
	case get("RootDeviceName") != get(root+"DeviceName") || size != 0 && size < s.GiB || c.form.Has(root+"Ebs.Encrypted"):
		return "", bad("InvalidBlockDeviceMapping", "the root's mapping is missing, too small, or names an encryption")
	case get("Architecture") == "arm64" && get("BootMode") != "uefi", get("EnaSupport") == "true" && get("VirtualizationType") != "hvm":
		return "", bad("InvalidParameterValue", "the attributes do not go together")
	}
	image := &Image{ID: c.cloud.id("ami-"), Name: name, Description: get("Description"), Snapshot: s.ID, Tags: c.tagsFor("image"),
		Created: time.Now(), broken: c.Broken, Attributes: map[string]string{
			"architecture": cmp.Or(get("Architecture"), "i386"), "virtualizationType": cmp.Or(get("VirtualizationType"), "paravirtual"),
			"bootMode": get("BootMode"), "enaSupport": get("EnaSupport"), "imdsSupport": get("ImdsSupport"),
		}}
	c.Images = append(c.Images, image)
	return leaves("imageId", image.ID), nil
}

// copyImage does not ask for a free name, so only a client token keeps a repeated request from making a second image.
func (c *call) copyImage() (string, *refusal) {
	from := c.cloud.Region(c.form.Get("SourceRegion"))
	source, key := from.Image(c.form.Get("SourceImageId")), c.form.Get("KmsKeyId")
	switch {
	case source == nil || source.State() != "available":
		return "", bad("InvalidAMIID.Unavailable", "the source is not available")
	case key != "" && c.form.Get("Encrypted") != "true":
		return "", bad("InvalidParameterDependency", "KmsKeyId needs Encrypted")
	}
	id, same := c.once(c.form.Get("ClientToken"), c.form.Encode(), func() string {
		s := *from.Snapshot(source.Snapshot)
		image := &Image{
			ID: c.cloud.id("ami-"), Name: c.form.Get("Name"), Description: c.form.Get("Description"),
			Snapshot: c.cloud.id("snap-"), Attributes: maps.Clone(source.Attributes), Tags: c.tagsFor("image"),
			Created: time.Now(), ready: time.Now().Add(c.cloud.Takes), broken: c.Broken || key != "" && c.Key(key) == "",
		}
		if s.Key != "" || c.EncryptByDefault || c.form.Get("Encrypted") == "true" {
			s.Key = c.Key(cmp.Or(key, defaultKey))
		}
		s.ID, s.Tags, s.Started, s.ready, s.broken = image.Snapshot, c.tagsFor("snapshot"), image.Created, image.ready, image.broken
		s.Description = fmt.Sprintf("Copied for DestinationAmi %s from SourceAmi %s", image.ID, source.ID)
		c.Images, c.Snapshots = append(c.Images, image), append(c.Snapshots, &s)
		return image.ID
	})
	if !same {
		return "", bad("IdempotentParameterMismatch", "the client token was used with other parameters")
	}
	return leaves("imageId", id), nil
}

func (c *call) withImage(do func(*Image) (string, *refusal)) (string, *refusal) {
	image := c.Image(c.form.Get("ImageId"))
	if image == nil {
		return "", bad("InvalidAMIID.NotFound", "no image %s", c.form.Get("ImageId"))
	}
	return do(image)
}

func (c *call) deregisterImage() (string, *refusal) {
	return c.withImage(func(image *Image) (string, *refusal) {
		c.Images = slices.DeleteFunc(c.Images, func(other *Image) bool { return other == image })
		return "", nil
	})
}

func (c *call) shareImage() (string, *refusal) {
	return c.withImage(func(image *Image) (string, *refusal) {
		if image.State() != "available" || c.manager(c.Snapshot(image.Snapshot).Key) == "AWS" {
			return "", bad("InvalidParameter", "the image is not available, or is encrypted with the default key")
		}
		image.SharedWith = slices.Compact(
			slices.Sorted(slices.Values(append(image.SharedWith, c.list("LaunchPermission.Add", ".UserId")...))))
		return "", nil
	})
}

func (c *call) describeSharing() (string, *refusal) {
	return c.withImage(func(image *Image) (string, *refusal) {
		var items []string
		for _, account := range image.SharedWith {
			items = append(items, wrap("item", leaves("userId", account)))
		}
		return wrap("launchPermission", items...), nil
	})
}

func (c *call) deleteSnapshot() (string, *refusal) {
	id := c.form.Get("SnapshotId")
	switch {
	case c.Snapshot(id) == nil:
		return "", bad("InvalidSnapshot.NotFound", "no snapshot %s", id)
	case slices.ContainsFunc(c.Images, func(image *Image) bool { return image.Snapshot == id }):
		return "", bad("InvalidSnapshot.InUse", "an image uses %s", id)
	}
	c.Snapshots = slices.DeleteFunc(c.Snapshots, func(s *Snapshot) bool { return s.ID == id })
	return "", nil
}

func (c *call) createTags() (string, *refusal) {
	for _, id := range c.list("ResourceId", "") {
		if image, s := c.Image(id), c.Snapshot(id); image != nil {
			maps.Copy(image.Tags, c.tagsAt("Tag"))
		} else if s != nil {
			maps.Copy(s.Tags, c.tagsAt("Tag"))
		} else {
			return "", bad("InvalidID", "no resource %q", id)
		}
	}
	return "", nil
}

func (c *call) describeTemplates() (string, *refusal) {
	var items []string
	for _, name := range slices.Sorted(maps.Keys(c.Templates)) {
		items = append(items, leaves("launchTemplateId", "lt-"+name, "launchTemplateName", name))
	}
	return c.set("launchTemplates", items), nil
}

func (c *call) describeTemplateVersions() (string, *refusal) {
	var items []string
	for i, image := range c.Templates[strings.TrimPrefix(c.form.Get("LaunchTemplateId"), "lt-")] {
		if parameter, ok := strings.CutPrefix(image, "resolve:ssm:"); ok && c.form.Get("ResolveAlias") == "true" {
			image = cmp.Or(c.Parameters[parameter], image)
		}
		if wanted := c.list("LaunchTemplateVersion", ""); wanted == nil || slices.Contains(wanted, fmt.Sprint(i+1)) {
			items = append(items, leaves("versionNumber", fmt.Sprint(i+1))+wrap("launchTemplateData", leaves("imageId", image)))
		}
	}
	return c.set("launchTemplateVersionSet", items), nil
}

func (c *call) describeConfigurations() (string, *refusal) {
	images, next := page(&c.cloud.Weather, c.Configurations, c.form.Get("NextToken"))
	var items []string
	for _, image := range images {
		items = append(items, wrap("member", leaves("LaunchConfigurationName", "of-"+image, "ImageId", image)))
	}
	return wrap("LaunchConfigurations", items...) + leaves("NextToken", next), nil
}
