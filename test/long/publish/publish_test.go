//go:build lab

package publish

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/test/fakecloud"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func isDisk(t *testing.T, rebuilt []byte, disk lab.Disk) {
	t.Helper()
	want, err := fetch.Digest(disk.File())
	if got := fetch.Sum(rebuilt); err != nil || got != want {
		t.Errorf("the server has %s, and the disk is %s: %v", got, want, err)
	}
}

func sizeOf(t *testing.T, disk lab.Disk) int64 {
	t.Helper()
	info, err := os.Stat(disk.File())
	lab.Must(t, err)
	return info.Size()
}

// killAt sends SIGKILL as the cloud gets a call for the nth time. The cloud still acts on it.
func killAt(t *testing.T, cloud *fakecloud.Weather, cmd *exec.Cmd, call string, n int) {
	t.Helper()
	var started sync.WaitGroup
	started.Add(1)
	cloud.Do(func() {
		cloud.Fault = func(name string) fakecloud.Fault {
			if strings.HasSuffix(name, call) {
				n--
				if n == 0 {
					started.Wait()
					_ = cmd.Process.Kill() // the exit code below tells
				}
			}
			return fakecloud.None
		}
	})
	lab.Must(t, cmd.Start())
	started.Done()
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != -1 {
		t.Errorf("it was not killed at %s: %v", call, err)
	}
	cloud.Do(func() { cloud.Fault = nil })
}

func TestPublishAWS(t *testing.T) {
	clouds, p := lab.StartClouds(t), lab.NewProject(t)
	clouds.AWS.Takes, clouds.AWS.PageSize = time.Second, 500
	disk, region := p.DiskFor("aws-amd64"), clouds.AWS.Region("eu-west-1")
	prepare := func(args ...string) *exec.Cmd { return clouds.For(p.Offline(args...), "AWS_REGION=eu-west-1") }
	run := func(args ...string) lab.Result { return lab.Finish(prepare(args...)) }
	lab.RoundTrip(t, p, api.AWS, run, nil, func(r lab.Published) {
		isDisk(t, region.Snapshot(r.Snapshots["eu-west-1"]).Volume(sizeOf(t, disk), false), disk)
	})
	publish := []string{"publish", "aws", string(disk), "--copy-to", "us-east-1", "--encrypt"}

	t.Run("a dry run lists, and contacts nothing", func(t *testing.T) {
		before := fmt.Sprint(clouds.AWS.Calls)
		lab.Contains(t, run(append(publish, "--dry-run")...).Out(t), "x86_64, uefi, ENA, IMDSv2", "us-east-1", "ec2:CopyImage",
			"kms:CreateGrant")
		stripped := disk.Changed(t, "find usr/lib/modules -name 'ena.ko*' -delete")
		lab.Refused(t, run("publish", "aws", string(stripped)), 3, "was not published", "the driver ena is missing")
		lab.Refused(t, run("publish", "azure", string(disk)), 2, "is a disk for aws")
		if after := fmt.Sprint(clouds.AWS.Calls); after != before {
			t.Errorf("the calls went from %s to %s", before, after)
		}
	})
	t.Run("a killed process resumes, and an encrypted volume is sound", func(t *testing.T) {
		killAt(t, &clouds.AWS.Weather, prepare(publish...), "PutSnapshotBlock", 100)
		killAt(t, &clouds.AWS.Weather, prepare(publish...), "CopyImage", 1)
		printed := run(append(publish, "-o", "json")...)
		for _, r := range []*fakecloud.Region{region, clouds.AWS.Region("us-east-1")} {
			if len(r.Images) != 1 || len(r.Snapshots) != 1 {
				t.Fatalf("there are %d images and %d snapshots", len(r.Images), len(r.Snapshots))
			}
		}
		soundDespiteNoise(t, p, disk, region.Snapshots[0])
		plansPool(t, "aws", printed.Out(t))
		lab.Contains(t, run("prune", "aws", "--region", "eu-west-1,us-east-1", "--yes").Out(t), "us-east-1",
			"kept: it is among the 3 newest")
	})
	t.Run("moto", func(t *testing.T) { publishesToMoto(t, clouds, p, disk) })
}

// soundDespiteNoise reads the disk as an encrypted volume would have it.
func soundDespiteNoise(t *testing.T, p lab.Project, disk lab.Disk, snapshot *fakecloud.Snapshot) {
	t.Helper()
	noisy, volume := disk.Changed(t, "true"), snapshot.Volume(sizeOf(t, disk), true)
	lab.Must(t, os.WriteFile(noisy.File(), volume, 0o644))
	lab.Run("e2fsck", "-fn", noisy.RootDevice(t)).Out(t)
	lab.Run("fsck.fat", "-n", lab.WriteFile(t, filepath.Join(string(noisy), "esp"), string(volume[1<<20:129<<20]))).Out(t)
	lab.Run("diff", "--recursive", "--no-dereference", disk.Mount(t), noisy.Mount(t)).Out(t)
	lab.Contains(t, lab.Finish(p.Offline("verify", string(noisy))).Stdout, "ok      boot", "ok      drivers", "ok      layer",
		"FAILED  digest")
	if !bytes.Contains(volume, []byte("noise")) {
		t.Error("no block was skipped")
	}
}

func TestPublishAzure(t *testing.T) {
	clouds, p := lab.StartClouds(t), lab.NewProject(t)
	disk := p.DiskFor("azure-amd64")
	prepare := func(args ...string) *exec.Cmd { return clouds.For(p.Offline(args...)) }
	run := func(args ...string) lab.Result { return lab.Finish(prepare(args...)) }
	newest := func() []byte {
		versions := clouds.Azure.Definitions[0].Versions
		last := versions[len(versions)-1]
		defer func() { last.Disk = nil }()
		return last.Disk
	}
	lab.RoundTrip(t, p, api.Azure, run, lab.AzureFlags(), func(lab.Published) { isDisk(t, newest(), disk) })
	publish := append([]string{"publish", "azure", string(disk), "-o", "json"}, lab.AzureFlags()...)

	t.Run("a killed process resumes", func(t *testing.T) {
		lab.Contains(t, run(append(publish, "--dry-run")...).Out(t), "SecurityType=TrustedLaunchSupported",
			"IsAcceleratedNetworkSupported=True", "galleries/images/versions/write")
		killAt(t, &clouds.Azure.Weather, prepare(publish...), "blobs/write", 100)
		printed := run(append(publish, "--copy-to", "northeurope")...)
		lab.Contains(t, printed.Out(t), "northeurope")
		if len(clouds.Azure.Definitions[0].Versions) != 1 || len(clouds.Azure.Blobs) > 0 {
			t.Errorf("there are %d versions and %d blobs", len(clouds.Azure.Definitions[0].Versions), len(clouds.Azure.Blobs))
		}
		isDisk(t, newest(), disk)
		plansPool(t, "azure", printed.Stdout)
	})
	t.Run("a loader without Microsoft's signature gets no Trusted Launch", func(t *testing.T) {
		// GRUB is signed, but only by Debian.
		unsigned := disk.Changed(t, "true")
		lab.Run("sh", "-ec", `export MTOOLS_SKIP_CHECK=1; cd "$0"; old=$(grep -A3 '"disk"' manifest.json | grep -o '[0-9a-f]\{64\}')
			mcopy -i disk.vhd@@1M ::/EFI/BOOT/grubx64.efi grub; mcopy -o -i disk.vhd@@1M grub ::/EFI/BOOT/BOOTX64.EFI
			sed -i "s/$old/$(sha256sum <disk.vhd | cut -c-64)/" manifest.json`, string(unsigned)).Out(t)
		if plan := run(append([]string{"publish", "azure", string(unsigned), "--dry-run"},
			lab.AzureFlags()...)...).Out(t); strings.Contains(plan, "TrustedLaunch") {
			t.Errorf("the plan is:\n%s", plan)
		}
	})
	t.Run("Azurite", func(t *testing.T) {
		clouds.Azure.Do(func() { clouds.Azure.Definitions = nil })
		remaining := useAzurite(t, clouds)
		run(publish...).Out(t)
		isDisk(t, newest(), disk)
		if strings.Contains(remaining(), ".vhd") {
			t.Errorf("the blob is left: %s", remaining())
		}
	})
}
