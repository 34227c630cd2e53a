package lab

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// Archive is a signed one that holds Debian's own packages, as the example has locked them, and any later versions that a test adds.
type Archive struct {
	api.Archive

	// Served counts the bytes that it has sent. While IsDown, it sends none.
	Served atomic.Int64
	IsDown atomic.Bool

	dir    string
	key    Key
	locked map[string]api.Package
}

type countingWriter struct {
	http.ResponseWriter

	count *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.count.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

// NewArchive makes one.
func NewArchive(t T) *Archive {
	t.Helper()
	a := &Archive{dir: Dir(t, "archive"), key: NewKey(t), locked: map[string]api.Package{}}
	lock, _, err := spec.Load[*api.Lock](Example(t).Path("image.lock"))
	Must(t, err)
	for _, p := range lock.Bases[0].Packages {
		blob, _ := fetch.Blobs(Cache()).Lookup(p.SHA256) // the link reports one that is missing
		file := filepath.Join(a.dir, p.Path)
		Must(t, os.MkdirAll(filepath.Dir(file), 0o755))
		Must(t, os.Link(blob, file))
		a.locked[p.Name] = p
	}
	files := http.FileServer(http.Dir(a.dir))
	url := Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if a.IsDown.Load() {
			http.Error(w, "down", http.StatusServiceUnavailable)
		} else {
			files.ServeHTTP(countingWriter{w, &a.Served}, r)
		}
	}))
	a.Archive = api.Archive{URL: url, SecurityURL: url, Keyring: a.key.File}
	a.index(t)
	return a
}

const indexArchive = `cd "$0"; set=APT::FTPArchive::Release
apt-ftparchive --db cache.db --no-md5 --no-sha1 --no-sha512 packages pool >Packages
for suite in trixie trixie-updates trixie-security; do
	install -D -m 644 Packages dists/$suite/main/binary-amd64/Packages
	rm -f dists/$suite/Release*
	apt-ftparchive -o $set::Suite=$suite -o $set::Codename=$suite -o $set::Architectures=amd64 -o $set::Components=main \
		release dists/$suite >Release
	mv Release dists/$suite
done`

func (a *Archive) index(t T) {
	t.Helper()
	Run("sh", "-ec", indexArchive, a.dir).Out(t)
	for _, suite := range []string{"trixie", "trixie-updates", "trixie-security"} {
		release := filepath.Join(a.dir, "dists", suite, "Release")
		a.key.Sign(t, release, release+".gpg")
	}
}

// Version returns the one that the example has of a package.
func (a *Archive) Version(name string) string { return a.locked[name].Version }

// rebuild runs in an unpacked package. It gives that a later version, and each of its libraries other bytes.
const rebuild = `dpkg-deb --raw-extract "$0" "$1"; cd "$1"
sed -i "s/\(^Version: \|(= \)$2/&$3/g" DEBIAN/control
find . -name '*.so*' -type f | while read -r library; do echo "$3" >>"$library"; done
eval "$5"
find . -type f ! -path './DEBIAN/*' ! -path './etc/*' -printf '%P\0' | xargs -0 md5sum >DEBIAN/md5sums
dpkg-deb --root-owner-group -Zxz --build . "$4"`

// AddFix adds a later version of packages that come from one source. script may change each before it is packed.
func (a *Archive) AddFix(t T, suffix, script string, names ...string) {
	t.Helper()
	for _, name := range names {
		p := a.locked[name]
		file := filepath.Join(a.dir, p.Path)
		fixed := filepath.Join(filepath.Dir(file), fmt.Sprintf("%s_%s_amd64.deb", name, suffix))
		Run("sh", "-ec", rebuild, file, Dir(t, "deb")+"/tree", p.Version, suffix, fixed, script).Out(t)
	}
	a.index(t)
}

// OpenSSL names the example's packages of that source.
var OpenSSL = []string{"libssl3t64", "openssl", "openssl-provider-legacy"}

// Update runs `nodekiln lock --update` on a copy of the example that uses the archive, and returns the lock's path.
func (a *Archive) Update(t T, name string) string {
	t.Helper()
	p := LockedProject(t).OwnCache(t)
	p.Edit(t, func(image *api.Image) { image.Archive = a.Archive })
	Finish(p.Offline("lock", "image.yaml", "--update", name)).Out(t)
	return p.Path("image.lock")
}

// Use points a node's apt at the archive.
func (a *Archive) Use(t T, node Node) {
	t.Helper()
	node.Sh("sed -i 's|^URIs: .*|URIs: " + a.URL + "|' /etc/apt/sources.list.d/debian.sources; sync").Out(t)
}
