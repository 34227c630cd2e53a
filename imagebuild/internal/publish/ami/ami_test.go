package ami

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/disk"
	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/test/fakecloud"
)

const home, second, third, partner = "eu-west-1", "us-east-1", "ap-south-1", "444455556666"

// world is a slow, lagging AWS on the clock of a synctest bubble.
type world struct {
	*fakecloud.AWS

	t *testing.T
}

func inWorld(t *testing.T, name string, run func(w world)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := world{&fakecloud.AWS{}, t}
			w.Lag, w.Takes, w.PageSize = time.Second, 2*time.Second, 2
			for _, region := range []string{home, second, third} {
				w.Region(region).Keys["alias/nodes"] = "CUSTOMER"
			}
			run(w)
		})
	})
}

// diskOf has a block for each letter, which seeds its content. A dot is zeros, and the last block is half of one.
func diskOf(layout string) *publish.Disk {
	content := make([]byte, len(layout)*blockSize-blockSize/2)
	for i, letter := range []byte(layout) {
		if letter != '.' {
			_, _ = rand.NewChaCha8([32]byte{letter}).Read(content[i*blockSize : min((i+1)*blockSize, len(content))])
		}
	}
	return &publish.Disk{
		Image: api.BootImage{Name: "worker", Arch: api.AMD64}, Digest: fetch.Sum(content), Size: int64(len(content)),
		Content: bytes.NewReader(content), Unchanged: func() error { return nil },
	}
}

func settingsFor(wire *fakecloud.Wire) aws.Config {
	return aws.Config{
		Region: home, BaseEndpoint: new("https://aws.example"), HTTPClient: wire,
		Credentials: credentials.NewStaticCredentialsProvider(fakecloud.AccessKey, fakecloud.SecretKey, ""),
	}
}

// try publishes as a process that is killed after so many calls, or never.
func (w world) try(d *publish.Disk, o Options, life int32) (r Result, killed bool, err error) {
	ctx, kill := context.WithCancel(w.t.Context())
	defer kill()
	wire := &fakecloud.Wire{To: w, Life: life, Kill: kill}
	o.Progress = io.Discard
	r, err = Publish(ctx, settingsFor(wire), d, o)
	return r, wire.Killed(), err
}

// publish also rebuilds the disk from what each region holds.
func (w world) publish(d *publish.Disk, o Options) Result {
	w.t.Helper()
	r, _, err := w.try(d, o, 0)
	if err != nil || len(r.Images) != 1+len(o.CopyTo) {
		w.t.Fatalf("got %v, %v", r, err)
	}
	want := make([]byte, 16*blockSize)
	if err := d.Read(want, 0); err != nil {
		w.t.Fatal(err)
	}
	for region, id := range r.Images {
		image := w.Region(region).Image(id)
		if image.State() != "available" || image.Snapshot != r.Snapshots[region] ||
			!bytes.Equal(w.Region(region).Snapshot(image.Snapshot).Volume(int64(len(want)), false), want) {
			w.t.Errorf("%s in %s is %s, or is not the disk", id, region, image.State())
		}
	}
	return r
}

func (w world) refused(d *publish.Disk, o Options, code int, want string) {
	w.t.Helper()
	if _, _, err := w.try(d, o, 0); exit.Code(err) != code || !strings.Contains(fmt.Sprint(err), want) {
		w.t.Errorf("want exit code %d and %q, got %v", code, want, err)
	}
}

// holds checks the number of images, and of snapshots, in each region.
func (w world) holds(count int, regions ...string) {
	w.t.Helper()
	for _, name := range regions {
		if r := w.Region(name); len(r.Images) != count || len(r.Snapshots) != count {
			w.t.Errorf("%s has %d images and %d snapshots, want %d", name, len(r.Images), len(r.Snapshots), count)
		}
	}
}

func (w world) sent(r Result, blocks int64) {
	w.t.Helper()
	if r.UploadedBytes != blocks*blockSize {
		w.t.Errorf("sent %d blocks, want %d", r.UploadedBytes/blockSize, blocks)
	}
}

func everything() Options {
	return Options{
		CopyTo: []string{second, third}, Parent: latest, Tags: []string{"team=a&b <c>=d"}, Keys: []string{"alias/nodes"},
		ShareWith: []string{partner},
	}
}

func TestPublishAMI(t *testing.T) {
	inWorld(t, "with only the permissions of its dry run", func(w world) {
		d, o := diskOf("ab..c.d"), everything()
		plan, err := DryRun(w.t.Context(), d, o, home)
		w.Allowed = plan.Permissions
		if err != nil || len(w.Calls) > 0 {
			w.t.Fatalf("%v, after %v", err, w.Calls)
		}
		r := w.publish(d, o)
		w.sent(r, 4)
		for region, id := range r.Images {
			image := w.Region(region).Image(id)
			s := w.Region(region).Snapshot(image.Snapshot)
			if got := fmt.Sprint(image.Attributes, image.SharedWith, image.Tags["team"], s.Tags["team"],
				s.Key == w.Region(region).Key("alias/nodes")); got !=
				"map[architecture:x86_64 bootMode:uefi enaSupport:true imdsSupport:v2.0 virtualizationType:hvm] ["+partner+
					"]a&b <c>=da&b <c>=dtrue" {
				w.t.Errorf("%s: %s", region, got)
			}
		}
		w.sent(w.publish(d, o), 0)
		w.holds(1, home, second, third)
		w.sent(w.publish(diskOf("ab..x.d"), o), 1)
		w.Allowed = slices.DeleteFunc(w.Allowed, func(p string) bool { return p == "ebs:PutSnapshotBlock" })
		w.refused(diskOf("z"), o, exit.Failed, "--dry-run lists the permissions")
	})
	inWorld(t, "a child sends what changed, and what became zeros", func(w world) {
		first := w.publish(diskOf("abcde.fg"), Options{})
		w.sent(w.publish(diskOf("a.cxeyfg"), Options{Parent: first.Images[home]}), 3)
		w.sent(w.publish(diskOf("a.cxe."), Options{Parent: latest}), 3)
		w.refused(diskOf("z"), Options{Parent: latest, Encrypt: true}, exit.BadInput, "leave out --parent once")
		delete(w.Region(home).Image(first.Images[home]).Tags, publish.DigestTag)
		w.refused(diskOf("z"), Options{Parent: first.Images[home]}, exit.BadInput, "no available image that nodekiln published")
	})
	inWorld(t, "zeros that are read are sent", func(w world) {
		d := diskOf("a.b....c......d")
		d.Others = []disk.Partition{{Offset: 0, Size: 5 * blockSize}, {Offset: 5 * blockSize, Size: 2 * blockSize}}
		d.Root, d.Free = disk.Partition{Offset: 7 * blockSize, Size: 6 * blockSize},
			[][2]int64{{8*blockSize + 4096, 10 * blockSize}, {11 * blockSize, 13 * blockSize}}
		var written string
		for s, i := w.Region(home).Snapshot(w.publish(d, Options{}).Snapshots[home]), int64(0); i < 15; i++ {
			written += map[bool]string{true: "x", false: "."}[s.Written[i] != nil]
		}
		if want := "xxxx...xx.x...x"; written != want {
			w.t.Errorf("wrote %s, want %s", written, want)
		}
	})
	inWorld(t, "attributes follow the disk, and are read back", func(w world) {
		arm, bios := diskOf("a"), diskOf("b")
		arm.Image.Arch, bios.BIOS = api.ARM64, true
		a, b := w.Region(home).Image(w.publish(arm, Options{}).Images[home]), w.Region(home).Image(w.publish(bios, Options{}).Images[home])
		if a.Attributes["architecture"] != "arm64" || b.Attributes["bootMode"] != "uefi-preferred" {
			w.t.Errorf("got %v and %v", a.Attributes, b.Attributes)
		}
		delete(a.Attributes, "enaSupport")
		w.refused(arm, Options{}, exit.Found, `ENA support "false"`)
	})
	inWorld(t, "through throttling, errors and lost answers", func(w world) {
		w.Fault = fakecloud.Stormy()
		w.publish(diskOf("abc.d"), everything())
		w.publish(diskOf("axc.d"), everything())
		w.holds(2, home, second, third)
		if _, err := Prune(w.t.Context(), settingsFor(&fakecloud.Wire{To: w}), []string{home, second, third},
			publish.Keep{Newest: 1, IncludeShared: true}); err != nil {
			w.t.Error(err)
		}
		w.holds(1, home, second, third)
	})
	inWorld(t, "a failed region costs no other", func(w world) {
		d := diskOf("ab")
		w.Region(second).Broken = true
		w.refused(d, everything(), exit.Failed, second+": ami-")
		w.refused(d, everything(), exit.Failed, "has failed")
		kept := w.Region(third).Images[0].ID
		w.Region(second).Broken = false
		if r := w.publish(d, everything()); r.Images[third] != kept || r.UploadedBytes > 0 {
			w.t.Errorf("got %v", r)
		}
		w.holds(1, home, second, third)
	})
	inWorld(t, "a snapshot that failed, lapsed or was pruned is made anew", func(w world) {
		d, o := diskOf("abc"), Options{CopyTo: []string{second}}
		w.Region(home).Broken = true
		w.refused(d, o, exit.Failed, "ended as error")
		w.Region(home).Broken = false
		for life := int32(1); len(w.Region(home).Snapshots) == 0; life++ {
			_, _, _ = w.try(d, o, life) // it is killed
		}
		time.Sleep(2 * time.Hour)
		w.publish(d, o)
		w.Region(second).Images, w.Region(second).Snapshots = nil, nil
		w.publish(d, o)
		w.holds(1, home, second)
	})
	inWorld(t, "a disk that changes is not sealed", func(w world) {
		d := diskOf("ab")
		d.Unchanged = func() error { return io.ErrUnexpectedEOF }
		w.refused(d, Options{}, exit.Failed, "unexpected EOF")
		if w.Calls["ebs:CompleteSnapshot"] > 0 {
			w.t.Error("it was sealed")
		}
	})
}

func TestPublishAMIRefusesBeforeItUploads(t *testing.T) {
	inWorld(t, "choices", func(w world) {
		w.publish(diskOf("a"), Options{Name: "taken"})
		w.Region(third).EncryptByDefault = true
		for want, o := range map[string]Options{
			"cannot be shared":                  {Encrypt: true, ShareWith: []string{partner}},
			third + ": an image under the AWS":  {CopyTo: []string{third}, ShareWith: []string{partner}},
			"there is no KMS key alias/lost":    {Keys: []string{"alias/lost"}},
			"no --kms-key is for " + second:     {CopyTo: []string{second}, Keys: []string{w.Region(home).Key("alias/nodes")}},
			"is in none of":                     {Keys: []string{w.Region(second).Key("alias/nodes")}},
			"holds another disk":                {Name: "taken"},
			`--name "1.34+k"`:                   {Name: "1.34+k"},
			`"eu-west-1a" is no region`:         {CopyTo: []string{"eu-west-1a"}},
			"the 12 digits":                     {ShareWith: []string{"4444-5555-6666"}},
			"--tag nodekiln-digest is reserved": {Tags: []string{"nodekiln-digest=x"}},
			`--tag "team" is not valid`:         {Tags: []string{"team"}},
			"--tag Team is given twice":         {Tags: []string{"team=a", "Team=b"}},
			`--parent "snap-1" is not valid`:    {Parent: "snap-1"},
		} {
			w.refused(diskOf("b"), o, exit.BadInput, want)
		}
		w.refused(diskOf("a"), Options{Name: "other"}, exit.BadInput, `under the name "taken"`)
		w.refused(diskOf("a"), Options{Encrypt: true}, exit.BadInput, "not encrypted as asked")
		w.holds(1, home)
	})
}

func TestPublishAMIResumesAfterAKillAtEachCall(t *testing.T) {
	for name, pause := range map[string]time.Duration{"at once": 0, "later": time.Minute} {
		for life, killed := int32(1), true; killed && !t.Failed(); life++ {
			inWorld(t, fmt.Sprint(name, " after ", life), func(w world) {
				first, d, o := everything(), diskOf("ax.d"), everything()
				w.publish(diskOf("abcd"), first)
				_, killed, _ = w.try(d, o, life)
				// A person may also run it with other flags.
				time.Sleep(pause)
				if pause > 0 {
					o.Parent, o.Tags = "", nil
				}
				w.publish(d, o)
				time.Sleep(time.Minute)
				w.holds(2, home, second, third)
				if !killed && life < 30 || w.Calls["ec2:DeleteSnapshot"] > 0 {
					w.t.Errorf("it began anew, or did too little: %v", w.Calls)
				}
			})
		}
	}
}

func TestPublishedAMIsArePrunedOnlyWhenUnused(t *testing.T) {
	inWorld(t, "aws", func(w world) {
		r, ids := w.Region(home), map[string]string{}
		names := strings.Fields("foreign copied other stopped template alias configuration shared protected unused terminated orphan " +
			"newer newest")
		for i, name := range names {
			d := diskOf(string(rune('a' + i)))
			if name == "other" {
				d.Image.Name = "other"
			}
			ids[name] = w.publish(d, Options{Name: name}).Images[home]
			time.Sleep(time.Hour)
		}
		r.Image(ids["foreign"]).Tags = nil
		r.Image(ids["shared"]).SharedWith = []string{partner}
		r.Image(ids["protected"]).Attributes["deregistrationProtection"] = "enabled-with-cooldown"
		r.Images = slices.DeleteFunc(r.Images, func(i *fakecloud.Image) bool { return i.Name == "orphan" })
		r.Image(ids["copied"]).Description = "[Copied ami-1 from us-east-1] " + r.Image(ids["copied"]).Description
		backup := *r.Snapshots[0]
		backup.ID, backup.Description = "snap-backup", "[Copied snap-1 from eu-west-1] "+backup.Description
		r.Snapshots = append(r.Snapshots, &backup)
		r.Instances = []*fakecloud.Instance{
			{ID: "i-1", State: "terminated", Image: ids["terminated"]}, {ID: "i-2", State: "running"}, {ID: "i-3", State: "running"},
			{ID: "i-4", State: "stopped", Image: ids["stopped"]},
		}
		r.Templates = map[string][]string{"a": {""}, "b": {"resolve:ssm:nodes"}, "c": {"ami-1", "ami-2", ids["template"], "ami-3"}}
		r.Configurations = []string{"ami-1", "ami-2", ids["configuration"]}
		prune := func(keep publish.Keep, wantErr bool, gone ...string) {
			w.t.Helper()
			_, err := Prune(w.t.Context(), settingsFor(&fakecloud.Wire{To: w}), nil, keep)
			names = slices.DeleteFunc(names, func(name string) bool { return name == "orphan" || slices.Contains(gone, name) })
			var left []string
			for _, image := range r.Images {
				left = append(left, image.Name)
			}
			if !slices.Equal(left, names) || (err != nil) != wantErr {
				w.t.Fatalf("%+v left %v, want %v: %v", keep, left, names, err)
			}
		}
		// These are the manual's.
		w.Allowed = strings.Fields(`ec2:DescribeImages ec2:DescribeImageAttribute ec2:DescribeSnapshots ec2:DescribeInstances
		ec2:DescribeLaunchTemplates
			ec2:DescribeLaunchTemplateVersions ec2:DeregisterImage ec2:DeleteSnapshot autoscaling:DescribeLaunchConfigurations`)
		prune(publish.Keep{}, true)
		r.Parameters = map[string]string{"nodes": ids["alias"]}
		w.Fault = func(call string) fakecloud.Fault {
			return map[string]fakecloud.Fault{"ec2:DescribeInstances": fakecloud.Fail}[call]
		}
		prune(publish.Keep{}, true)
		w.Fault = nil
		prune(publish.Keep{DryRun: true}, false)
		prune(publish.Keep{OlderThan: 24 * time.Hour}, false)
		prune(publish.Keep{Image: "worker", Newest: 2}, false, "unused", "terminated")
		prune(publish.Keep{IncludeShared: true}, false, "other", "shared", "newer", "newest")
		if len(r.Snapshots) != len(r.Images)+1 || r.Snapshot("snap-backup") == nil {
			w.t.Errorf("%d snapshots are left for %d images and a backup", len(r.Snapshots), len(r.Images))
		}
	})
}

func TestPruneAsksFirstAndSparesWhatWasLaunchedLately(t *testing.T) {
	inWorld(t, "with users that it cannot see", func(w world) {
		var ids []string
		for i, layout := range []string{"a", "b"} {
			ids = append(ids, w.publish(diskOf(layout), Options{}).Images[home])
			w.Region(home).Image(ids[i]).Attributes["lastLaunchedTime"] = time.Now().UTC().Format(time.RFC3339)
			time.Sleep(20 * 24 * time.Hour)
		}
		refusal := exit.Refuse("no")
		for left, answer := range []error{refusal, nil} {
			var asked []publish.Item
			keep := publish.Keep{LaunchedWithin: 30 * 24 * time.Hour, Confirm: func(doomed []publish.Item) error {
				asked = doomed
				return answer
			}}
			if _, err := Prune(w.t.Context(), settingsFor(&fakecloud.Wire{To: w}), nil, keep); !errors.Is(err, answer) || len(asked) != 1 ||
				asked[0].ID != ids[0] {
				w.t.Errorf("it asked about %v, and ended with %v", asked, err)
			}
			w.holds(2-left, home)
		}
	})
}
