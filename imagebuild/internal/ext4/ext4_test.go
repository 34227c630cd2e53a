package ext4

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/internal/command/tool"
	"github.com/nodekiln/nodekiln/units/filetree"
)

func newFS(t *testing.T) (FS, string) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), `odd "name" ?x`)
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	long := "/usr/" + strings.Repeat("long", 20)
	cmd := tool.Command(t.Context(), "sh", "-ec",
		`mkdir -p root/usr/lib root/etc root`+long+`; echo old >root/etc/motd; echo content >source
		ln -s usr/lib root/lib; ln -s ../../../../etc root/usr/up; ln -s `+long+
			` root/far; ln -s loop root/loop; ln -s /etc/motd root/etc/link
		mke2fs -q -t ext4 -b 4096 -d root disk 200M`)
	cmd.Dir = dir
	if _, err := tool.Output(cmd); err != nil {
		t.Fatal(err)
	}
	return FS{Disk: filepath.Join(dir, "disk")}, filepath.Join(dir, "source")
}

func TestWriteFollowsLinksInsideTheImage(t *testing.T) {
	f, source := newFS(t)
	var group []filetree.Entry
	landsAt := map[string]string{
		"/lib/new/a": "/usr/lib/new/a", "/usr/up/b": "/etc/b", "/far/c": "/usr/" + strings.Repeat("long", 20) + "/c",
		"/etc/link": "/etc/link", `/etc/ "-x" #<2>`: `/etc/ "-x" #<2>`,
	}
	for path := range landsAt {
		group = append(group, filetree.Entry{Path: path, Source: source, Mode: 0o644})
	}
	if err := f.Write(t.Context(), Group{Entries: group[:2]}, Group{Entries: group[2:]}); err != nil {
		t.Fatal(err)
	}
	want := map[string]string{"/etc/motd": "old\n"}
	for _, path := range landsAt {
		want[path] = "content\n"
	}
	for path, content := range want {
		if out, err := f.debugfs(t.Context(), false, "cat "+quote(path)); err != nil || !strings.HasSuffix(out, content) {
			t.Errorf("%s: got %q, %v", path, out, err)
		}
	}
	check := tool.Command(t.Context(), "e2fsck", "-fn", "disk")
	check.Dir = filepath.Dir(f.Disk)
	if out, err := tool.Output(check); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestWriteReportsWhatDoesNotFit(t *testing.T) {
	f, source := newFS(t)
	large := source + ".large"
	if err := os.WriteFile(large, []byte(strings.Repeat("x", 200<<20)), 0o644); err != nil {
		t.Fatal(err)
	}
	for want, entry := range map[string]filetree.Entry{
		"it is a folder":           {Path: "/usr", Source: source},
		"is a file, not a folder":  {Path: "/etc/motd/a", Source: source},
		"links form a loop":        {Path: "/loop/a", Source: source},
		"Could not allocate block": {Path: "/large", Source: large},
	} {
		if err := f.Write(t.Context(), Group{Entries: []filetree.Entry{entry}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestViewReadsAsTheBootedSystemWould(t *testing.T) {
	f, _ := newFS(t)
	root := f.View(t.Context())
	for _, name := range []string{"etc/motd", "etc/link", "usr/up/link"} {
		if content, err := fs.ReadFile(root, name); string(content) != "old\n" {
			t.Errorf("%s: got %q, %v", name, content, err)
		}
	}
	if found, err := fs.Glob(root, "*/up/m*"); !slices.Equal(found, []string{"usr/up/motd"}) {
		t.Errorf("got %q, %v", found, err)
	}
	if target, err := fs.ReadLink(root, "far"); target != "/usr/"+strings.Repeat("long", 20) {
		t.Errorf("got %q, %v", target, err)
	}
	for _, name := range []string{"none/a", "etc/none", "etc/motd/a"} {
		if _, err := fs.Stat(root, name); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if _, err := fs.Stat(root, "loop"); err == nil {
		t.Error("a loop was followed")
	}
}

func TestEachFileIsReadWithItsPathAndMode(t *testing.T) {
	f, source := newFS(t)
	empty := source + ".empty"
	entries := []filetree.Entry{
		{Path: `/lib/a/b/ "odd" <2>`, Source: source, Mode: 0o600}, {Path: "/etc/empty", Source: empty, Mode: 0o644},
		{Path: "/unwanted", Source: source},
	}
	if err := errors.Join(os.WriteFile(empty, nil, 0o644), f.Write(t.Context(), Group{Entries: entries})); err != nil {
		t.Fatal(err)
	}
	var got []string
	err := f.EachFile(t.Context(), func(path string, _ int64) bool { return path != "/unwanted" },
		func(path string, mode fs.FileMode, content []byte) {
			got = append(got, fmt.Sprintf("%s %o %s", path, mode&0o604, content))
		})
	slices.Sort(got)
	if want := []string{"/etc/empty 604 ", "/etc/motd 604 old\n", "/usr/lib/a/b/ \"odd\" <2> 600 content\n"}; err != nil ||
		!slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}
