package apt

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

func TestDroppedPackageComesFromTheSnapshotByItsDigest(t *testing.T) {
	files := map[string]string{
		"/debian/mr/binary/libc++1/1:2+b1/binfiles": `{"result": [{"architecture": "arm64", "hash": "a"}, {"architecture": "amd64",
			"hash": "b"}, {"architecture": "amd64", "hash": "c"}]}`,
		"/debian/file/b":                           "another build",
		"/debian/file/c":                           "locked",
		"/ubuntu/libc++1_2+b1_amd64.deb":           "locked",
		"/forged/libc++1_2+b1_amd64.deb":           "forged",
		"/empty/mr/binary/libc++1/1:2+b1/binfiles": `{"result": []}`,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if content, ok := files[r.URL.Path]; ok {
			fmt.Fprint(w, content)
		} else {
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	pin := api.Package{
		Name: "libc++1", Version: "1:2+b1", Archive: api.MainArchive, Path: "pool/libc++1_2+b1_amd64.deb",
		SHA256: fetch.Sum([]byte("locked")),
	}
	for _, c := range []struct {
		recipe, chosen string
		byHash         bool
		mirror, want   string
	}{
		{recipe: "/debian", byHash: true},
		{recipe: "/ubuntu"},
		{recipe: "/forged", chosen: "/ubuntu", mirror: "/private"},
		{recipe: "/ubuntu", mirror: "/private", want: "404"},
		{recipe: "/forged", want: fetch.Sum([]byte("forged"))},
		{recipe: "/empty", byHash: true, want: "lists no libc++1_2+b1_amd64.deb"},
	} {
		at := func(path string) string { return map[bool]string{true: server.URL + path}[path != ""] }
		recipe := distros.Apt{Mirror: at("/main"), SecurityMirror: at("/security"), Snapshot: at(c.recipe), SnapshotByHash: c.byHash}
		mirrors, err := FindMirrors(t.Context(), recipe, api.Archive{URL: at(c.mirror), SnapshotURL: at(c.chosen)})
		if err != nil {
			t.Fatal(err)
		}
		blob, err := mirrors.get(t.Context(), pin, fetch.Cache{Dir: t.TempDir(), Client: server.Client()}, io.Discard)
		if got, _ := fetch.Digest(blob); c.want == "" && got != pin.SHA256 || c.want != "" && !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}
