//go:build lab

package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/oci"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func build(p lab.Project) lab.Result {
	return lab.Finish(p.Offline("build", "image.yaml", "--out", "out"))
}

func leftovers(t *testing.T, dir string) string {
	t.Helper()
	return lab.Run("sh", "-c", `[ ! -d "$0" ] || find "$0" -mindepth 1`, dir).Out(t)
}

func TestDiskIsSoundAndBelongsToNoMachine(t *testing.T) {
	disk := lab.Example(t).Disk()
	device := disk.RootDevice(t)
	lab.Run("e2fsck", "-fn", device).Out(t)
	if super := lab.Run("dumpe2fs", "-h", device).Out(t); strings.Contains(super, "orphan_file") ||
		strings.Contains(super, "metadata_csum_seed") {
		t.Errorf("older tools cannot read this file system:\n%s", super)
	}
	var manifest struct{ Disk struct{ SHA256 string } }
	lab.Must(t, json.Unmarshal([]byte(lab.ReadFile(t, filepath.Join(string(disk), "manifest.json"))), &manifest))
	lab.Contains(t, lab.Run("sha256sum", disk.File()).Out(t), manifest.Disk.SHA256+"  ")

	root := disk.Mount(t)
	for _, pattern := range []string{
		"etc/hostname", "etc/ssh/ssh_host_*", "etc/.resolv*", "var/lib/dbus/machine-id", "var/lib/systemd/random-seed",
		"var/lib/cloud/instance*", ".nodekiln*",
	} {
		if found, _ := filepath.Glob(filepath.Join(root, pattern)); found != nil {
			t.Errorf("the disk holds %s", found)
		}
	}
	if foreign := lab.Run("find", root+"/var/lib/apt", root+"/var/cache/apt", "!", "-uid", "0").Out(t); foreign != "" {
		t.Errorf("these belong to a user of the build's host:\n%s", foreign)
	}
	if id := lab.ReadFile(t, root+"/etc/machine-id"); id != "" {
		t.Errorf("the machine-id is %q", id)
	}
	if target, err := os.Readlink(root + "/etc/resolv.conf"); target != "../run/systemd/resolve/stub-resolv.conf" {
		t.Errorf("resolv.conf is not resolved's link: %q, %v", target, err)
	}
	lab.Contains(t, lab.Run("stat", "-c", "%n %u %a", root+"/usr/bin/socat", root+"/usr/bin/sudo", root+"/etc/cni/net.d/10-lab.conflist",
		root+"/etc/nodekiln").Out(t),
		"socat 0 ", "sudo 0 4755", "conflist 0 600", "nodekiln 0 700")
}

func TestWarmBuildIsOfflineAndGivesTheSameBytes(t *testing.T) {
	p := lab.LockedProject(t)
	cmd := p.Offline("build", "image.yaml", "--out", "out")
	other := lab.Command("sh", append([]string{"-c", `umask 077; TZ=Asia/Tokyo exec "$@"`, "sh"}, cmd.Args...)...)
	other.Dir, other.Env = cmd.Dir, cmd.Env
	lab.Finish(other).Out(t)
	lab.Run("cmp", p.Disk().File(), lab.Example(t).Disk().File()).Out(t)
}

func TestChangedComponentMovesNoBlockOfAnother(t *testing.T) {
	// runc is written before containerd, which would move if it could.
	p := lab.LockedProject(t)
	lab.WriteFile(t, p.Path("runc"), lab.ReadFile(t, p.Path("parts/bookworm/runc"))+strings.Repeat("longer", 100_000))
	p.Edit(t, func(image *api.Image) { image.Components[api.Runc] = api.Component{Version: "1.1.5", URL: "runc"} })
	lab.Refused(t, build(p), 2, "image.yaml:", "components.runc", "nodekiln lock image.yaml")
	if r := lab.Finish(p.Offline("lock", "image.yaml", "--check")); r.Code != 3 {
		t.Errorf("lock --check of a stale lock: %+v", r)
	}
	if moved := lab.Finish(p.Offline("lock", "image.yaml")).Out(t); !strings.HasPrefix(moved, "runc: ") || strings.Contains(moved, "\n") {
		t.Errorf("want runc alone to move:\n%s", moved)
	}
	lab.Finish(p.Offline("lock", "image.yaml", "--check")).Out(t)
	build(p).Out(t)
	r := lab.Finish(p.Offline("diff", string(lab.Example(t).Disk()), "out/qemu-amd64"))
	if r.Code != 3 || !strings.HasPrefix(r.Stdout, "switch  runc: ") || !strings.HasSuffix(r.Stdout, "\nno drain: pods keep running\n") ||
		strings.Count(r.Stdout, "\n") != 2 {
		t.Errorf("diff: %+v", r)
	}

	before, errBefore := os.Open(lab.Example(t).Disk().File())
	after, errAfter := os.Open(p.Disk().File())
	lab.Must(t, errors.Join(errBefore, errAfter))
	defer before.Close()
	defer after.Close()
	changed := 0
	for a, b := make([]byte, 512<<10), make([]byte, 512<<10); ; {
		_, errA := io.ReadFull(before, a)
		_, errB := io.ReadFull(after, b)
		if errA != nil || errB != nil {
			break
		}
		if !bytes.Equal(a, b) {
			changed++
		}
	}
	// runc is 18 such blocks and containerd over 100.
	if changed == 0 || changed > 40 {
		t.Errorf("%d blocks of 512 KiB changed", changed)
	}
}

func TestSpecFilesLandAsWritten(t *testing.T) {
	const odd = `/lib/a "quoted" $(name)/<2>`
	p := lab.LockedProject(t)
	lab.WriteFile(t, p.Path("motd"), "from a file\n")
	p.Edit(t, func(image *api.Image) {
		image.Files = []api.File{{Path: odd, Content: "text", Mode: "2750"}, {Path: "/etc/motd", Source: "motd"}}
	})
	lab.Finish(p.Offline("lock", "image.yaml")).Out(t)
	build(p).Out(t)
	root := p.Disk().Mount(t)
	lab.Contains(t, lab.Run("stat", "-c", "%u:%g %a %s", root+"/usr"+odd).Out(t), "0:0 2750 4")
	if motd := lab.ReadFile(t, root+"/etc/motd"); motd != "from a file\n" {
		t.Errorf("motd is %q", motd)
	}

	p.Edit(t, func(image *api.Image) { image.Files[0].Path = "/etc/passwd/inside" })
	if r := build(p); r.Code != 2 || !strings.Contains(r.Stderr, "files[0].path: in the image, /etc/passwd is a file") {
		t.Errorf("a path through a file: %+v", r)
	}
	// The failed build leaves the earlier one alone.
	if left := leftovers(t, p.Path("out")); strings.Count(left, "\n") != 4 || !strings.Contains(left, "manifest.json") {
		t.Errorf("out holds:\n%s", left)
	}
}

func TestMirrorThatServesOtherBytesChangesNothing(t *testing.T) {
	p := lab.LockedProject(t)
	// Each run pins other bytes, so no earlier run has cached them.
	genuine := lab.ReadFile(t, p.Path("parts/bookworm/runc")) + string(p)
	var tampered atomic.Bool
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path != "/runc.amd64":
			http.NotFound(w, r)
		case tampered.Load():
			fmt.Fprint(w, genuine, "tampered")
		default:
			fmt.Fprint(w, genuine)
		}
	}))
	defer mirror.Close()
	pin := func(digest string) {
		p.Edit(t, func(image *api.Image) {
			image.Components[api.Runc] = api.Component{
				Version: "1.1.5", URL: mirror.URL + "/runc.{arch}", SHA256: api.Digests{api.AMD64: digest},
			}
		})
	}
	oldLock := lab.ReadFile(t, p.Path("image.lock"))
	pin(strings.Repeat("0", 64))
	lab.Refused(t, lab.Finish(p.Offline("lock", "image.yaml")), 2, "components.runc.sha256", fetch.Sum([]byte(genuine)))
	if lab.ReadFile(t, p.Path("image.lock")) != oldLock {
		t.Error("a wrong digest changed the lock")
	}

	pin(fetch.Sum([]byte(genuine)))
	lab.Finish(p.Offline("lock", "image.yaml")).Out(t)
	blob := filepath.Join(lab.Cache(), "blobs", fetch.Sum([]byte(genuine)))
	lab.Must(t, os.Remove(blob))
	defer os.Remove(blob)
	tampered.Store(true)
	r := build(p)
	lab.Refused(t, r, 1, "/runc.amd64", "not the pinned", "--update runc")
	if _, err := os.Stat(blob); err == nil || leftovers(t, p.Path("out")) != "" {
		t.Errorf("wrong bytes were cached, or out holds:\n%s", leftovers(t, p.Path("out")))
	}
	tampered.Store(false)
	build(p).Out(t)
}

func TestInterruptedBuildLeavesNothing(t *testing.T) {
	p := lab.LockedProject(t)
	cache := lab.ColdCache(t)
	cmd := p.Offline("build", "image.yaml", "--out", "out")
	cmd.Env = append(cmd.Env, "NODEKILN_CACHE="+cache)
	progress, err := cmd.StderrPipe()
	lab.Must(t, errors.Join(err, cmd.Start()))
	var last string
	for lines := bufio.NewScanner(progress); lines.Scan(); last = lines.Text() {
		if strings.HasPrefix(lines.Text(), "installing the base: 1s") {
			lab.Must(t, cmd.Process.Signal(os.Interrupt))
		}
	}
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 || last != "nodekiln: interrupted" {
		t.Errorf("the build ended with %v: %s", err, last)
	}
	if left := leftovers(t, p.Path("out")) + leftovers(t, filepath.Join(cache, "bases")); left != "" {
		t.Errorf("it left:\n%s", left)
	}
}

func TestArchivesThatWouldFailOnANodeAreRefused(t *testing.T) {
	p, program := lab.LockedProject(t), lab.Programs()+"/workload"
	lab.Must(t, errors.Join(
		oci.Pack(p.Path("arm.tar"), "registry.example/arm:1", program, "arm64"),
		oci.Pack(p.Path("other.tar"), lab.WorkloadImage, lab.WriteFile(t, p.Path("other"), "another program"), "amd64"),
	))
	p.Edit(t, func(image *api.Image) { image.Images = []string{"arm.tar"} })
	lab.Refused(t, lab.Finish(p.Offline("lock", "image.yaml")), 2, "images[0]", "registry.example/arm:1 for arm64, and not for amd64")
	p.Edit(t, func(image *api.Image) { image.Images = []string{"parts/workload.tar", "other.tar"} })
	lab.Finish(p.Offline("lock", "image.yaml")).Out(t)
	lab.Refused(t, build(p), 2, "images[1]", "parts/workload.tar holds another image of that name")
}
