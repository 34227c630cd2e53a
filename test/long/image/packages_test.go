//go:build lab

package image

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func packagesOf(t *testing.T, p lab.Project) map[string]api.Package {
	t.Helper()
	lock, _, err := spec.Load[*api.Lock](p.Path("image.lock"))
	lab.Must(t, err)
	packages := map[string]api.Package{}
	for _, pin := range lock.Bases[0].Packages {
		packages[pin.Name] = pin
	}
	return packages
}

func TestCustomPackagesOfDebianByComponentAndByVirtualName(t *testing.T) {
	p := lab.NewProject(t, func(image *api.Image) { image.Packages = []string{"netcat", "dnsutils", "zfsutils-linux", "jq=0.1"} })
	refused := lab.Finish(p.Online("lock", "image.yaml")).Stderr
	lab.Contains(t, refused, `packages[0]: "netcat" is a virtual name; name one of netcat-openbsd, netcat-traditional`,
		`has no package "zfsutils-linux"`, `has no package "jq=0.1"; name one of the versions 1.`)

	p.Edit(t, func(image *api.Image) {
		image.Packages = []string{"dnsutils", "zfsutils-linux", "chrony"}
		image.Repositories = []api.Repository{{Name: "contrib", Components: []string{"contrib"}}}
	})
	root := p.Build(t).Mount(t)
	locked := packagesOf(t, p)
	if !strings.Contains(locked["zfsutils-linux"].Path, "/contrib/") || locked["bind9-dnsutils"].Name == "" ||
		locked["systemd-timesyncd"].Name != "" {
		t.Errorf("the lock has %v", slices.Sorted(maps.Keys(locked)))
	}
	lab.Contains(t, lab.ReadFile(t, root+"/etc/apt/sources.list.d/nodekiln-contrib.sources"), "trixie-security", "Components: contrib")
	lab.Run("test", "-L", root+"/etc/systemd/system/multi-user.target.wants/chrony.service").Out(t)
}

// vendorArchive serves a flat archive with two versions of one package.
func vendorArchive(t *testing.T, name string) api.Repository {
	t.Helper()
	dir, key := lab.Dir(t, name), lab.NewKey(t)
	lab.Deb(t, dir, name, "1.0", "", "")
	lab.Deb(t, dir, name, "2.0", "", "")
	lab.Run("sh", "-ec", `cd "$0"; apt-ftparchive packages . >Packages; apt-ftparchive release . >../Release; mv ../Release .`, dir).Out(t)
	key.Sign(t, dir+"/Release", dir+"/Release.gpg")
	return api.Repository{Name: name, URL: lab.ServeFolder(t, dir), Suite: "/", Key: key.File}
}

func TestCustomPackagesOfVendorsAndOfFiles(t *testing.T) {
	one, other := vendorArchive(t, "one"), vendorArchive(t, "other")
	own := lab.Deb(t, lab.Dir(t, "own"), "own", "1:3", "Depends: other\n", "echo first >/etc/own")
	p := lab.NewProject(t, func(image *api.Image) {
		image.Distro, image.Release, image.Archive = api.Ubuntu, "20.04", lab.UbuntuArchive(t)
		image.Components[api.Runc] = api.Component{Version: "1.0.0", URL: "parts/bullseye/runc"}
		image.Components[api.CNI] = api.Component{Version: "0.9.0", URL: "parts/bullseye/cni.tgz"}
		image.Packages, image.Repositories = []string{"one=1.0", own}, []api.Repository{one, other}
		image.Repositories[1].Key = one.Key
	}).OwnCache(t)
	lab.Contains(t, lab.Finish(p.Offline("lock", "image.yaml")).Stderr, "NO_PUBKEY")

	p.Edit(t, func(image *api.Image) { image.Repositories[1].Key = other.Key })
	lab.Finish(p.Offline("lock", "image.yaml")).Out(t)
	locked := packagesOf(t, p)
	for name, want := range map[string]string{"one": "one 1.0", "other": "other 2.0", "own": "local 1:3"} {
		if got := locked[name].Archive + " " + locked[name].Version; got != want {
			t.Errorf("want %s, got %s", want, got)
		}
	}

	lab.Deb(t, filepath.Dir(own), "own", "1:3", "Depends: other\n", "echo second >/etc/own")
	lab.Refused(t, lab.Finish(p.Offline("build", "image.yaml", "--out", "out")), exit.BadInput, "run `nodekiln lock image.yaml`")
	lab.Finish(p.Offline("lock", "image.yaml")).Out(t)
	lab.Finish(p.Offline("mirror", "image.yaml", "--to", "copies")).Out(t)
	lab.Run("test", "-n", lab.Run("find", p.Path("copies"), "-name", "*"+locked["other"].SHA256+"*").Out(t)).Out(t)
	lab.Finish(p.Offline("cache", "prune", "--unused-for", "0")).Out(t)
	lab.Finish(p.Offline("build", "image.yaml", "--out", "out")).Out(t)

	root := p.Disk().Mount(t)
	lab.Contains(t, lab.Run("dpkg-query", "--admindir", root+"/var/lib/dpkg", "-W", "one", "other", "own").Out(t), "one\t1.0", "other\t2.0")
	lab.Contains(t, lab.ReadFile(t, root+"/etc/own")+lab.ReadFile(t, root+"/etc/apt/sources.list.d/nodekiln-one.sources"),
		"second", one.URL, "Signed-By: /etc/apt/keyrings/nodekiln-one.gpg")
	lab.Contains(t, lab.Run("sh", "-c", `cat "$0"/*.json`, string(p.Disk())).Out(t), "pkg:deb/ubuntu/own@", "pkg:deb/ubuntu/one@1.0")
}
