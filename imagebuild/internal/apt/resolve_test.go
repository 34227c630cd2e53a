package apt

import (
	"io/fs"
	"strings"
	"testing"
)

func FuzzEveryPackageIsPinnedInsideItsArchive(f *testing.F) {
	sum := " 1 SHA256:" + strings.Repeat("a", 64)
	f.Add("'http://main.example/pool/a%2bb.deb' a_1%3a2_all.deb" + sum)
	f.Add("'http://main.example/pool/%2e%2e/../../b.deb' a_1_all.deb" + sum)
	f.Add("'http://main.example/a.deb' a_1_all.deb 1")
	f.Fuzz(func(t *testing.T, out string) {
		// A refusal lists none.
		q := Query{Mirrors: Mirrors{Main: "http://main.example", Security: "http://main.example/security"}}
		packages, _ := q.parse(out)
		for _, p := range packages {
			if len(p.SHA256) != 64 || !fs.ValidPath(p.Path) {
				t.Errorf("got %+v", p)
			}
		}
	})
}
