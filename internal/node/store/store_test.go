package store

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
)

func archive(t *testing.T, entries ...tar.Header) []byte {
	t.Helper()
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	w := tar.NewWriter(zipped)
	for _, entry := range entries {
		if err := w.WriteHeader(&entry); err != nil {
			t.Fatal(err)
		}
	}
	_ = w.Close() // fails after a header that promises content
	if err := zipped.Close(); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestUnpackKeepsNothingOfABadArchive(t *testing.T) {
	loopback := tar.Header{Name: "./loopback", Mode: 0o755}
	for want, file := range map[string][]byte{
		"leaves the archive's folder": archive(t, loopback, tar.Header{Name: "../../evil", Mode: 0o755}),
		"is a link":                   archive(t, loopback, tar.Header{Name: "bridge", Typeflag: tar.TypeSymlink, Linkname: "/etc/shadow"}),
		"over 2 GiB":                  archive(t, loopback, tar.Header{Name: "huge", Size: 3 << 30}),
		"no executable loopback":      archive(t, tar.Header{Name: "loopback", Mode: 0o644}),
		"shaped like the official":    []byte("<html>a portal</html>"),
	} {
		s := Store{Root: t.TempDir()}
		err := s.Unpack(api.CNI, fetch.Sum(file), bytes.NewReader(file))
		if left, _ := filepath.Glob(s.Path(Dir + "/components/cni/*")); err == nil || !strings.Contains(err.Error(), want) || left != nil {
			t.Errorf("want %q, got %v, leaving %v", want, err, left)
		}
	}
}

func TestUnpackChecksTheDigestToTheLastByte(t *testing.T) {
	file := archive(t, tar.Header{Name: "loopback", Mode: 0o755})
	for _, name := range []api.ComponentName{api.CNI, api.Runc} {
		s := Store{Root: t.TempDir()}
		err := s.Unpack(name, fetch.Sum(file), bytes.NewReader(append(file, 0)))
		_, kept := os.Stat(s.Path(ComponentDir(name, fetch.Sum(file))))
		if _, ok := errors.AsType[*fetch.MismatchError](err); !ok || kept == nil {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestSwitchPicksAWholeSet(t *testing.T) {
	s := Store{Root: t.TempDir()}
	for _, version := range []string{"1.0.0", "2.0.0", "1.0.0"} {
		digest := fetch.Sum([]byte(version))
		set := Set{
			Components: map[api.ComponentName]api.Release{api.Runc: {Version: version, SHA256: digest}},
			Config:     map[string]string{"config": version},
		}
		errUnpack := s.Unpack(api.Runc, digest, strings.NewReader(version))
		id, errAdd := s.Add(set)
		errSwitch := s.Switch(id)
		current, currentID, errCurrent := s.Current()
		runc, errRunc := os.ReadFile(s.Path(Current + "/runc"))
		config, errConfig := os.ReadFile(s.Path(Current + "/config"))
		if err := errors.Join(errUnpack, errAdd, errSwitch, errCurrent, errRunc, errConfig); err != nil {
			t.Fatal(err)
		}
		if currentID != id || current.Components[api.Runc].Version != version || string(runc) != version || string(config) != version {
			t.Errorf("want %s, got %+v with runc %s and config %s", version, current, runc, config)
		}
	}
	if sets, _ := os.ReadDir(s.Path(Dir + "/sets")); len(sets) != 2 {
		t.Errorf("the sets are %v", sets)
	}
}

func TestPruneKeepsWhatALinkOrAProcessNeeds(t *testing.T) {
	s, dirs := Store{Root: t.TempDir()}, map[string]string{}
	for _, name := range []string{Current, Baked, Previous, Staged, "used", "spare"} {
		digest := fetch.Sum([]byte(name))
		dirs[name] = ComponentDir(api.Containerd, digest)
		id, err := s.Add(Set{Components: map[api.ComponentName]api.Release{api.Containerd: {Version: name, SHA256: digest}}})
		if err == nil && strings.HasPrefix(name, Dir) {
			err = s.Link(name, id)
		}
		if err := errors.Join(err, os.MkdirAll(s.Path(dirs[name]), 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	if removed, err := s.Prune(func() ([]string, error) { return nil, os.ErrPermission }); removed != nil || err == nil {
		t.Errorf("not knowing what is in use, it removed %v", removed)
	}
	inUse := func() ([]string, error) { return []string{dirs["used"] + "/containerd-shim-runc-v2"}, nil }
	removed, err := s.Prune(inUse)
	if err != nil || len(removed) != 2 || removed[0] != dirs["spare"] {
		t.Errorf("want the spare component and its set, got %v: %v", removed, err)
	}
	versions := s.Versions(api.Containerd)
	for name := range dirs {
		if digest := fetch.Sum([]byte(name)); s.Has(api.Containerd, digest) != (name != "spare") ||
			(versions[digest] == name) != (name != "spare") {
			t.Errorf("%s: the store has %v", name, versions)
		}
	}
	if removed, err := s.Prune(inUse); removed != nil || err != nil {
		t.Errorf("a second run removed %v: %v", removed, err)
	}
}

func TestOnlyADamagedComponentIsDropped(t *testing.T) {
	s, file := Store{Root: t.TempDir()},
		archive(t, tar.Header{Name: "containerd", Mode: 0o755}, tar.Header{Name: "containerd-shim-runc-v2", Mode: 0o755})
	digest := fetch.Sum(file)
	err := errors.Join(s.DropDamaged(api.Containerd, digest), s.Unpack(api.Containerd, digest, bytes.NewReader(file)),
		s.DropDamaged(api.Containerd, digest))
	if err != nil || !s.Has(api.Containerd, digest) {
		t.Fatalf("a whole one is gone: %v", err)
	}
	err = errors.Join(os.Remove(s.Path(ComponentDir(api.Containerd, digest)+"/containerd-shim-runc-v2")),
		s.DropDamaged(api.Containerd, digest))
	if err != nil || s.Has(api.Containerd, digest) {
		t.Errorf("a damaged one is kept: %v", err)
	}
}

func FuzzExtractStaysInItsFolder(f *testing.F) {
	f.Add("bin/../../a", "/etc/passwd", byte(tar.TypeReg))
	f.Add("a", "..", byte(tar.TypeSymlink))
	f.Add(".", "", byte(tar.TypeReg))
	f.Fuzz(func(t *testing.T, name, target string, kind byte) {
		var file bytes.Buffer
		zipped, root := gzip.NewWriter(&file), t.TempDir()
		w, dir := tar.NewWriter(zipped), filepath.Join(root, "in")
		_ = w.WriteHeader(&tar.Header{Name: name, Linkname: target, Typeflag: kind, Mode: 0o4777}) // one that tar refuses is left out
		if err := errors.Join(w.WriteHeader(&tar.Header{Name: "last", Mode: 0o755}), w.Close(), zipped.Close(),
			os.Mkdir(dir, 0o755)); err != nil {
			t.Fatal(err)
		}
		_ = extractPrograms(dir, &file) // what matters is what it leaves
		outside, _ := os.ReadDir(root)
		inside, _ := os.ReadDir(dir)
		if len(outside) != 1 || slices.ContainsFunc(inside, func(entry os.DirEntry) bool {
			info, err := entry.Info()
			return err != nil || info.Mode() != 0o755
		}) {
			t.Errorf("it left %v, and %v in it", outside, inside)
		}
	})
}
