package imagebuild

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/output"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

func TestDiffLeavesOutWhatFollowsFromAComponent(t *testing.T) {
	build := func(version, own string) string {
		dir := t.TempDir()
		text, err := json.Marshal(output.Manifest{
			Format: 1, Platform: api.QEMU, Image: api.BootImage{Arch: api.AMD64},
			Disk: output.File{Name: "disk.raw", SHA256: version + own}, SBOM: output.File{Name: "sbom.cdx.json"},
			Components: map[api.ComponentName]api.Release{api.CNI: {Version: version, SHA256: version}},
			Files: map[string]string{
				store.ComponentDir(api.CNI, version) + "/bridge": "sha256:" + version, "/opt/cni/bin/bridge": "sha256:" + version,
				store.Archive{SHA256: version}.Outline(): "sha256:" + version, "/opt/cni/bin/own": "sha256:" + own,
			},
		})
		if err := errors.Join(err, os.WriteFile(filepath.Join(dir, output.ManifestFile), text, 0o644)); err != nil {
			t.Fatal(err)
		}
		return dir
	}
	if d, err := Diff(build("1.8.0", "a"), build("1.9.1", "a")); err != nil || len(d.Changes) != 1 || d.Drain {
		t.Errorf("for new plugins: %+v, %v", d, err)
	}
	if d, err := Diff(build("1.8.0", "a"), build("1.8.0", "b")); err != nil || len(d.Changes) != 1 || !d.Drain {
		t.Errorf("for a file of the Image's own: %+v, %v", d, err)
	}
}
