//go:build lab

package image

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func readLock(t *testing.T, p lab.Project) *api.Lock {
	t.Helper()
	lock, _, err := spec.Load[*api.Lock](p.Path("image.lock"))
	lab.Must(t, err)
	return lock
}

func TestColdBuildsGiveTheSameBytesAfterAKillAndAsRoot(t *testing.T) {
	p, cache := lab.LockedProject(t), lab.ColdCache(t)
	killed := p.Offline("build", "image.yaml", "--out", "out")
	killed.Env = append(killed.Env, "NODEKILN_CACHE="+cache)
	progress, err := killed.StderrPipe()
	lab.Must(t, errors.Join(err, killed.Start()))
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "installing the base: 11s") {
			lab.Must(t, killed.Process.Kill())
		}
	}
	if _, err := os.Stat(string(p.Disk())); killed.Wait() == nil || err == nil {
		t.Fatal("the killed build finished, or left a disk")
	}
	lab.Eventually(t, "its children to end", func() error {
		return lab.Run("sh", "-c", "! grep -l 'mmdebstra[p]' /proc/[0-9]*/cmdline").Err()
	})

	root := lab.Command("sh", "-c", "umask 077; TZ=Asia/Tokyo NODEKILN_CACHE="+cache+" nodekiln build image.yaml --out out")
	root.Dir = string(p)
	lab.Finish(root).Out(t)
	if r := lab.Run("cmp", p.Disk().File(), lab.Example(t).Disk().File()); r.Code != 0 {
		t.Errorf("%s%s", r.Stdout, lab.Run("diff", "-rq", "--no-dereference", p.Disk().Mount(t), lab.Example(t).Disk().Mount(t)).Stdout)
	}
	if left := lab.Run("find", p.Path("out"), cache, "-name", "*partial*").Out(t); left != "" {
		t.Errorf("the killed build's files remain:\n%s", left)
	}
}

func TestLockKeepsPackagesThatTheArchiveHasReplaced(t *testing.T) {
	// An old "less" stands in for any package of which the archive now has a newer version.
	p := lab.LockedProject(t)
	lab.WriteFile(t, p.Path("deb/DEBIAN/control"),
		"Package: less\nVersion: 600\nArchitecture: amd64\nMaintainer: nodekiln\nDescription: old\n")
	lab.Run("dpkg-deb", "--root-owner-group", "--build", p.Path("deb"), p.Path("less.deb")).Out(t)
	digest, err := fetch.Digest(p.Path("less.deb"))
	lab.Must(t, err)
	blob := filepath.Join(lab.Cache(), "blobs", digest)
	lab.Run("install", "-o", "nobody", "-m", "644", p.Path("less.deb"), blob).Out(t)
	defer os.Remove(blob)
	lock := readLock(t, p)
	packages := lock.Bases[0].Packages
	packages[slices.IndexFunc(packages, func(p api.Package) bool { return p.Name == "less" })] = api.Package{
		Name: "less", Version: "600", Archive: "main", Path: "pool/less.deb", SHA256: digest,
	}
	text, err := spec.Encode(lock)
	lab.Must(t, err)
	lab.WriteFile(t, p.Path("image.lock"), string(text))

	moved := func(args ...string) string {
		var inputs []string
		for _, c := range lab.JSON[struct{ Changes []struct{ Input string } }](t,
			lab.Finish(p.Online(append([]string{"lock", "image.yaml", "-o", "json"}, args...)...))).Changes {
			inputs = append(inputs, strings.TrimSuffix(c.Input, " for qemu-amd64"))
		}
		return strings.Join(inputs, ", ")
	}
	p.Edit(t, func(image *api.Image) { image.Packages = append(image.Packages, "tree") })
	if got := moved(); got != "extra packages, package tree" {
		t.Errorf("adding a package moved: %s", got)
	}
	if got := moved("--update", "less"); got != "package less" {
		t.Errorf("--update less moved: %s", got)
	}
	p.Edit(t, func(image *api.Image) { image.Packages = []string{"socat"} })
	if got := moved(); got != "extra packages, package tree" {
		t.Errorf("removing a package moved: %s", got)
	}
	p.Edit(t, func(image *api.Image) { image.Packages = []string{"socat", "nfs.common"} })
	lab.Refused(t, lab.Finish(p.Online("lock", "image.yaml")), 2, `packages[1]: debian 13 has no package "nfs.common"`)
}

func TestLockBuildsFromAnyMirrorAndFromTheSnapshot(t *testing.T) {
	p := lab.LockedProject(t)
	files := map[string]string{}
	for i, pkg := range readLock(t, p).Bases[0].Packages {
		at := "/" + pkg.Archive + "/" + pkg.Path
		// The mirror has dropped every third package.
		if i%3 == 0 {
			arch := strings.TrimSuffix(pkg.Path[strings.LastIndex(pkg.Path, "_")+1:], ".deb")
			index := lab.WriteFile(t, p.Path("index/"+pkg.Name), fmt.Sprintf(`{"result": [{"architecture": %q, "hash": "%d"}]}`, arch, i))
			files["/snapshot/mr/binary/"+pkg.Name+"/"+pkg.Version+"/binfiles"], at = index, fmt.Sprint("/snapshot/file/", i)
		}
		files[at] = filepath.Join(lab.Cache(), "blobs", pkg.SHA256)
	}
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if file, ok := files[r.URL.Path]; ok {
			http.ServeFile(w, r, file)
		} else {
			http.NotFound(w, r)
		}
	}))
	defer mirror.Close()
	p.Edit(t, func(image *api.Image) {
		image.Archive = api.Archive{
			URL: mirror.URL + "/main/", SecurityURL: mirror.URL + "/security", SnapshotURL: mirror.URL + "/snapshot",
		}
	})
	build := p.Offline("build", "image.yaml", "--out", "out dir")
	build.Env = append(build.Env, "NODEKILN_CACHE="+p.Path("an empty cache"))
	lab.Finish(build).Out(t)
	root := lab.Disk(p.Path("out dir/qemu-amd64")).Mount(t)
	lab.Contains(t, lab.ReadFile(t, root+"/etc/apt/sources.list.d/debian.sources"), mirror.URL+"/main\n", mirror.URL+"/security\n")
	// This mirror has no signed index, so nothing can be locked from it.
	if r := lab.Finish(p.Offline("lock", "image.yaml", "--update", "packages")); r.Code != 1 || !strings.Contains(r.Stderr, mirror.URL) {
		t.Errorf("got %+v", r)
	}
}

func TestLargeNodeLayerGrowsTheDisk(t *testing.T) {
	p := lab.LockedProject(t)
	lab.Run("sh", "-c", `yes large | head -c 1500M >"$0"`, p.Path("large")).Out(t)
	p.Edit(t, func(image *api.Image) { image.Files = []api.File{{Path: "/srv/large", Source: "large"}} })
	lab.Finish(p.Offline("lock", "image.yaml")).Out(t)
	disk := p.Build(t)
	lab.Run("e2fsck", "-fn", disk.RootDevice(t)).Out(t)
	lab.Run("cmp", p.Path("large"), disk.Mount(t)+"/srv/large").Out(t)
}
