package unpack

import (
	"archive/tar"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/imagebuild/internal/ext4"
	"github.com/nodekiln/nodekiln/internal/artifact/oci"
	"github.com/nodekiln/nodekiln/internal/command/tool"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/test/awkward"
	"github.com/nodekiln/nodekiln/units/filetree"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func add(t *testing.T, u *Unpacker, layers [][]tar.Header) (outline []byte, err error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "image.tar")
	must(t, awkward.Save(file, "registry.example/awkward:1", layers))
	images, err := oci.Images(file)
	must(t, err)
	return u.Add(t.Context(), file, []string{images[0].IDs["amd64"]})
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := tool.Output(tool.Command(t.Context(), program, args...))
	if err != nil {
		t.Fatalf("%v, after:\n%s", err, out)
	}
	return out
}

func TestLayersBecomeTheFoldersOfOverlayfs(t *testing.T) {
	u := &Unpacker{Dir: t.TempDir()}
	_, err := add(t, u, awkward.Layers())
	must(t, err)
	disk := filepath.Join(t.TempDir(), "disk")
	run(t, "mke2fs", "-q", "-t", "ext4", "-b", "4096", "-I", "256", disk, "64M")
	must(t, ext4.FS{Disk: disk}.Write(t.Context(),
		ext4.Group{Entries: []filetree.Entry{filetree.Folder(store.UnpackedDir, 0o700)}, Trees: u.Trees}))
	run(t, "e2fsck", "-fn", disk)

	for _, c := range []struct {
		layer      int
		path, want string
	}{
		{0, "", `directory +Mode: +0755 `},
		{0, "bin/l251", `Mode: +04755 .*Size: 6\n.*Links: 401 .*mtime: 0x3b9aca00:1d6f3454`},
		{0, "bin/serve", `Mode: +0750 .*User: 100000 +Group: 70000 .*security.capability \(20\).*user.note \(9\)`},
		{0, "home", `Mode: +0711 `},
		{0, "home/made/on", `Mode: +0755 .*User: +0 +Group: +0 `},
		{0, "dev/null", `character special +Mode: +0666 .*number: 01:03`},
		{0, "sh", `User: +5 .*dest: "/bin/su"`},
		{1, "etc/gone", `character special +Mode: +0000 .*number: 00:00`},
		{1, "cache", `Mode: +0700 .*trusted.overlay.opaque \(1\) = "y"`},
		{1, "home/app", `Mode: +02770 .*User: +1000 +Group: +1001 `},
		{3, "cache", `Mode: +0700 .*fields: 32\n(Inode checksum|EXTENTS)`},
		{3, "tmp", `Mode: +01777 `},
	} {
		got := run(t, "debugfs", "-R", "stat "+u.Trees[c.layer].Path+"/"+c.path, disk)
		if !regexp.MustCompile("(?s)" + c.want).MatchString(got) {
			t.Errorf("/%s of layer %d: want %s in:\n%s", c.path, c.layer, c.want, got)
		}
	}
}

func TestALayerIsUnpackedOnceForEachStackThatItLiesOn(t *testing.T) {
	u, a, b := &Unpacker{Dir: t.TempDir()}, []tar.Header{{Name: "a"}}, []tar.Header{{Name: "b"}}
	for _, layers := range [][][]tar.Header{{a}, {a, b}, {b}, {a, b}} {
		_, err := add(t, u, layers)
		must(t, err)
	}
	if len(u.Trees) != 3 {
		t.Errorf("there are %d folders for a, b on a, and b", len(u.Trees))
	}
}

func TestACompressedArchiveIsUnpackedToo(t *testing.T) {
	u, file := &Unpacker{Dir: t.TempDir()}, filepath.Join(t.TempDir(), "image.tar")
	must(t, awkward.Save(file, "registry.example/awkward:1", awkward.Layers()))
	run(t, "gzip", file)
	images, err := oci.Images(file + ".gz")
	must(t, err)
	if _, err := u.Add(t.Context(), file+".gz", []string{images[0].IDs["amd64"]}); err != nil || len(u.Trees) != len(awkward.Layers()) {
		t.Errorf("there are %d folders: %v", len(u.Trees), err)
	}
}

func TestTheOutlineNamesTheImageAndHoldsNoLayer(t *testing.T) {
	outline, err := add(t, &Unpacker{Dir: t.TempDir()}, awkward.Layers())
	must(t, err)
	file := filepath.Join(t.TempDir(), "outline.tar")
	must(t, os.WriteFile(file, outline, 0o600))
	images, err := oci.Images(file)
	if files := strings.Fields(run(t, "tar", "-tf", file)); err != nil || images[0].Name != "registry.example/awkward:1" ||
		len(files) != 4 {
		t.Errorf("it has %v in %v: %v", images, files, err)
	}
}

func TestAnUnusualImageIsLeftToContainerd(t *testing.T) {
	lower := []tar.Header{{Name: "usr/bin/a"}, {Name: "bin", Typeflag: tar.TypeSymlink, Linkname: "usr/bin"}}
	for want, upper := range map[string][]tar.Header{
		"odd name":        {{Name: "two\nrm /etc/passwd"}},
		"name or target":  {{Name: "../../etc/passwd"}},
		"twice":           {{Name: "a"}, {Name: "a"}},
		"writes through":  {{Name: "out", Typeflag: tar.TypeSymlink, Linkname: "/etc"}, {Name: "out/passwd"}},
		"leaves out":      {{Name: "bin/b"}},
		"inherit a group": {{Name: "team", Typeflag: tar.TypeDir, Mode: 0o2775}, {Name: "team/a/b"}},
		"hard link":       {{Name: "b", Typeflag: tar.TypeLink, Linkname: "usr/bin/a"}},
		"odd whiteout":    {{Name: "usr/.wh..."}},
		"attribute":       {{Name: "a", PAXRecords: map[string]string{"SCHILY.xattr.trusted.overlay.redirect": "/etc"}}},
		"usual range":     {{Name: "a", Typeflag: tar.TypeChar, Devmajor: 4096}},
	} {
		u := &Unpacker{Dir: t.TempDir()}
		_, err := add(t, u, [][]tar.Header{lower, upper})
		if _, isUnusual := errors.AsType[*UnusualError](err); !isUnusual || !strings.Contains(fmt.Sprint(err), want) || u.Trees != nil {
			t.Errorf("got %v and %d folders, want %q and none", err, len(u.Trees), want)
		}
	}
}
