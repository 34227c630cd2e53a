package gallery

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/publish"
	"github.com/nodekiln/nodekiln/imagebuild/internal/vhd"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/cloud/azureapi"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/test/fakecloud"
)

var place = Place{
	Subscription: fakecloud.Subscription, ResourceGroup: "images", Gallery: fakecloud.Gallery, StorageAccount: fakecloud.StorageAccount,
}

// world is a slow, lagging Azure on the clock of a synctest bubble.
type world struct {
	*fakecloud.Azure

	t *testing.T
}

func inWorld(t *testing.T, name string, run func(w world)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := world{&fakecloud.Azure{}, t}
			w.Lag, w.Takes, w.PageSize = 5*time.Second, 8*time.Second, 2
			run(w)
		})
	})
}

// nonZero is what disk holds beside its footer: a run over the limit of one write, one with a short gap, and a lone byte.
const nonZero = 5<<20 + 3*page + page

func (w world) disk(seed byte) *publish.Disk {
	content := make([]byte, 10<<20)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content[1<<20 : 6<<20])
	content[7<<20], content[7<<20+3*page-1], content[9<<20+100] = 1, 1, 1
	path := filepath.Join(w.t.TempDir(), "disk.vhd")
	if os.WriteFile(path, content, 0o600) != nil || vhd.Append(path, [16]byte{seed}) != nil {
		w.t.Fatal("cannot write the disk")
	}
	content, _ = os.ReadFile(path)
	d := &publish.Disk{
		Image: api.BootImage{Name: "worker", Arch: api.AMD64}, Digest: fetch.Sum(content), Size: int64(len(content)),
		Content: bytes.NewReader(content), Unchanged: func() error { return nil },
	}
	d.SecureBoot, d.Accelerated = true, true
	return d
}

func connectionFor(wire *fakecloud.Wire) (c azureapi.Connection) {
	c.Credential, c.Options.Cloud, c.Options.Transport = fakecloud.Token{}, azureapi.At("https://azure.example"), wire
	return c
}

// try publishes as a process that is killed after so many calls, or never.
func (w world) try(d *publish.Disk, o Options, life int32) (r Result, killed bool, err error) {
	ctx, kill := context.WithCancel(w.t.Context())
	defer kill()
	wire := &fakecloud.Wire{To: w, Life: life, Kill: kill}
	if o.Place == (Place{}) {
		o.Place = place
	}
	if o.Progress == nil {
		o.Progress = io.Discard
	}
	r, err = Publish(ctx, connectionFor(wire), d, o)
	return r, wire.Killed(), err
}

func (w world) versions() (all []*fakecloud.Version) {
	for _, d := range w.Definitions {
		all = append(all, d.Versions...)
	}
	return all
}

// publish also checks that one version holds the disk, byte for byte, and that no blob is left.
func (w world) publish(d *publish.Disk, o Options) Result {
	w.t.Helper()
	r, _, err := w.try(d, o, 0)
	ours := slices.DeleteFunc(w.versions(), func(v *fakecloud.Version) bool {
		return !strings.HasPrefix(v.ID, r.DefinitionID+"/") || fetch.Sum(v.Disk) != d.Digest && v.Tags[publish.DigestTag] != d.Digest
	})
	if err != nil || len(ours) != 1 || ours[0].ID != r.ID || ours[0].Properties.State != "Succeeded" ||
		fetch.Sum(ours[0].Disk) != d.Digest || len(w.Blobs) > 0 {
		w.t.Fatalf("got %+v, %v, with %d versions and %d blobs", r, err, len(ours), len(w.Blobs))
	}
	return r
}

func (w world) refused(d *publish.Disk, o Options, code int, want string) {
	w.t.Helper()
	if _, _, err := w.try(d, o, 0); exit.Code(err) != code || !strings.Contains(fmt.Sprint(err), want) ||
		strings.Contains(fmt.Sprint(err), "\n") {
		w.t.Errorf("want exit code %d and %q on one line, got %v", code, want, err)
	}
}

func everything() Options {
	return Options{Place: place, CopyTo: []string{"North Europe", "eastus", "westeurope"}, Tags: []string{`team="a" & b`}}
}

func TestPublishGalleryImage(t *testing.T) {
	inWorld(t, "with only the permissions of its dry run", func(w world) {
		d, o := w.disk(1), everything()
		plan, err := DryRun(w.t.Context(), d, o)
		w.Allowed = plan.Permissions
		if err != nil || len(w.Calls) > 0 {
			w.t.Fatalf("%v, after %v", err, w.Calls)
		}
		r, p := w.publish(d, o), w.Definitions[0].Properties
		if got := fmt.Sprintln(p.Generation, p.Architecture, p.Features, r.Regions, r.TrustedLaunch,
			w.versions()[0].Tags["team"]); r.UploadedBytes != nonZero+page || got !=
			`V2 x64 [{DiskControllerTypes SCSI,NVMe} {IsAcceleratedNetworkSupported True} {SecurityType TrustedLaunchSupported}] `+
				`[eastus northeurope westeurope] true "a" & b`+"\n" {
			w.t.Errorf("sent %d bytes: %s", r.UploadedBytes, got)
		}
		writes := w.Calls["Microsoft.Compute/galleries/images/versions/write"]
		if again := w.publish(d, Options{}); again.UploadedBytes > 0 || len(again.Regions) != 3 ||
			writes != w.Calls["Microsoft.Compute/galleries/images/versions/write"] {
			w.t.Errorf("a rerun changed something: %+v", again)
		}
		if next := w.publish(w.disk(2), o); slices.Compare(parseVersion(next.Version), parseVersion(r.Version)) <= 0 {
			w.t.Errorf("%s came after %s", next.Version, r.Version)
		}
		w.Allowed = w.Allowed[:len(w.Allowed)-2]
		w.refused(w.disk(3), o, exit.Failed, "403 AuthorizationPermissionMismatch; --dry-run lists")
	})
	inWorld(t, "each region has three replicas, or as many as a rerun asks for", func(w world) {
		d := w.disk(1)
		for _, c := range []struct {
			o    Options
			want string
		}{
			{Options{CopyTo: []string{"eastus"}}, "[{West Europe 3} {eastus 3}]"},
			{Options{Replicas: 10}, "[{West Europe 10} {eastus 10}]"},
			{Options{Replicas: 2, CopyTo: []string{"northeurope"}}, "[{West Europe 10} {eastus 10} {northeurope 2}]"},
		} {
			w.publish(d, c.o)
			if got := fmt.Sprint(w.versions()[0].Properties.Publishing.Regions); got != c.want {
				w.t.Errorf("got %s, want %s", got, c.want)
			}
		}
		w.refused(d, Options{Replicas: 101}, exit.BadInput, "--replicas 101")
	})
	inWorld(t, "a definition promises no more than the disk keeps", func(w world) {
		plain, warnings := w.disk(2), &strings.Builder{}
		plain.SecureBoot, plain.Accelerated = false, false
		w.publish(w.disk(1), Options{})
		w.refused(plain, Options{}, exit.BadInput, "offers Secure Boot")
		plain.Image.Arch = api.ARM64
		w.refused(plain, Options{Definition: "worker-amd64"}, exit.BadInput, "another architecture")
		if r := w.publish(plain, Options{}); r.TrustedLaunch || r.AcceleratedNetworking ||
			w.Definitions[1].Properties.Architecture != "Arm64" {
			w.t.Errorf("got %+v", r)
		}
		plain.SecureBoot = true
		w.publish(plain, Options{Progress: warnings})
		if strings.Count(warnings.String(), "warning") != 1 {
			w.t.Errorf("got %s", warnings)
		}
	})
	inWorld(t, "through throttling, errors and lost answers", func(w world) {
		w.Fault = fakecloud.Stormy()
		w.publish(w.disk(1), everything())
	})
	inWorld(t, "a failed region costs no upload", func(w world) {
		d := w.disk(1)
		for _, w.BrokenRegion = range []string{"westeurope", "eastus"} {
			w.refused(d, everything(), exit.Failed, "GalleryImageError: replication to")
		}
		w.BrokenRegion = ""
		if w.publish(d, everything()).UploadedBytes > 0 || w.Calls["Microsoft.Compute/galleries/images/versions/delete"] != 1 {
			w.t.Errorf("the calls were %v", w.Calls)
		}
	})
	inWorld(t, "the pages of a disk that changes are dropped", func(w world) {
		d := w.disk(1)
		d.Unchanged = func() error { return io.ErrUnexpectedEOF }
		w.refused(d, Options{}, exit.Failed, "unexpected EOF")
		if len(w.Blobs)+len(w.versions()) > 0 {
			w.t.Error("something was kept")
		}
	})
	inWorld(t, "choices are refused before the upload", func(w world) {
		if r := w.publish(w.disk(1), Options{Version: "v1.034.3"}); r.Version != "1.34.3" {
			w.t.Errorf("got %s", r.Version)
		}
		elsewhere, noGallery, noAccount := place, place, place
		elsewhere.StorageAccount, noGallery.Gallery, noAccount.StorageAccount = "other", "lost", ""
		for want, o := range map[string]Options{
			"holds another disk":            {Version: "1.34.3"},
			"and no suffix":                 {Version: "1.34.3-1"},
			"below 2147483648":              {Version: "1.2.20261226093411"},
			"leave out <>":                  {Tags: []string{"a/b=c"}},
			`--definition "a/b"`:            {Definition: "a/b"},
			"there is no storage account":   {Place: elsewhere},
			"az sig create":                 {Place: noGallery},
			"--storage-account is missing;": {Place: noAccount},
		} {
			w.refused(w.disk(2), o, exit.BadInput, want)
		}
		w.refused(w.disk(1), Options{Version: "2.0.0"}, exit.BadInput, "version 1.34.3 of worker-amd64 already holds")
		if len(w.Blobs) > 0 {
			w.t.Error("a blob was made")
		}
	})
}

func TestPublishGalleryImageResumesAfterAKillAtEachCall(t *testing.T) {
	for life, killed := int32(1), true; killed && !t.Failed(); life++ {
		inWorld(t, fmt.Sprint("after ", life), func(w world) {
			d := w.disk(1)
			_, killed, _ = w.try(d, everything(), life)
			var missing int64
			for _, blob := range w.Blobs {
				missing = -int64(len(bytes.ReplaceAll(blob.Content(), []byte{0}, nil)))
			}
			time.Sleep(2 * time.Second)
			if r := w.publish(d, everything()); len(r.Regions) != 3 || len(w.versions()) != 1 || r.UploadedBytes > nonZero+page+missing ||
				!killed && life < 20 {
				w.t.Errorf("got %+v", r)
			}
		})
	}
}

func TestPublishedGalleryImagesArePrunedOnlyWhenUnused(t *testing.T) {
	inWorld(t, "azure", func(w world) {
		const elsewhere = "0a1b2c3d-0000-4000-8000-00000000000f"
		names, ids := strings.Fields("foreign machine exact model instance elsewhere unused latest newest"), map[string]string{}
		for i, name := range names {
			// The highest version is not the newest.
			ids[name] = w.publish(w.disk(byte(i)), Options{
				Version: fmt.Sprintf("1.%d.%d", map[string]int{"latest": 10, "newest": 9}[name], i), Tags: []string{"name=" + name},
			}).ID
			time.Sleep(time.Hour)
		}
		delete(w.versions()[0].Tags, publish.DigestTag)
		definition, compute := w.Definitions[0].ID, "/resourceGroups/"+fakecloud.Group+"/providers/Microsoft.Compute/"
		w.ScaleSets = []*fakecloud.ScaleSet{
			{Name: "a", Flexible: true, Image: definition + "/versions/latest"}, {Name: "b"}, {Name: "c", Image: ids["model"]},
		}
		for id, m := range map[string]*fakecloud.Machine{
			fakecloud.Subscription + compute + "virtualMachines/a":                           {Image: strings.ToUpper(ids["machine"])},
			fakecloud.Subscription + compute + "virtualMachines/b":                           {Image: definition, Exact: "1.0.2"},
			fakecloud.Subscription + compute + "virtualMachines/c":                           {},
			fakecloud.Subscription + compute + "virtualMachineScaleSets/c/virtualMachines/0": {Image: ids["instance"]},
			elsewhere + compute + "virtualMachines/a":                                        {Image: ids["elsewhere"]},
		} {
			m.ID, w.Machines = "/subscriptions/"+id, append(w.Machines, m)
		}
		for life := int32(1); len(w.Blobs) == 0; life++ {
			_, _, _ = w.try(w.disk(99), Options{}, life) // it is killed
		}
		w.Blobs["nodekiln/nodes/theirs.vhd"] = &fakecloud.Blob{Modified: time.Now()}
		time.Sleep(time.Hour)
		prune := func(keep publish.Keep, wantErr bool, gone ...string) {
			w.t.Helper()
			_, err := Prune(w.t.Context(), connectionFor(&fakecloud.Wire{To: w}), place, []string{elsewhere}, keep)
			names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(gone, name) })
			var left []string
			for _, v := range w.versions() {
				left = append(left, v.Tags["name"])
			}
			if !slices.Equal(left, names) || (err != nil) != wantErr {
				w.t.Fatalf("%+v left %v, want %v: %v", keep, left, names, err)
			}
		}
		w.Fault = func(call string) fakecloud.Fault {
			return map[string]fakecloud.Fault{"Microsoft.Compute/virtualMachineScaleSets/virtualMachines/read": fakecloud.Fail}[call]
		}
		prune(publish.Keep{}, true)
		w.Fault = nil
		prune(publish.Keep{DryRun: true}, false)
		prune(publish.Keep{Image: "other"}, false)
		prune(publish.Keep{OlderThan: 24 * time.Hour}, false)
		if len(w.Blobs) != 2 {
			w.t.Errorf("%d blobs are left", len(w.Blobs))
		}
		w.Shared = true
		prune(publish.Keep{}, false)
		prune(publish.Keep{IncludeShared: true, Newest: 1}, false, "unused")
		prune(publish.Keep{IncludeShared: true}, false, "newest")
		if len(w.Blobs) != 1 || w.Blobs["nodekiln/nodes/theirs.vhd"] == nil {
			w.t.Errorf("the blobs are %v", w.Blobs)
		}
	})
}
