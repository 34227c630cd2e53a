// Package verify reads a finished disk, and trusts nothing that the build said of it.
package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/disk"
	"github.com/nodekiln/nodekiln/imagebuild/internal/leftover"
	"github.com/nodekiln/nodekiln/imagebuild/internal/output"
	"github.com/nodekiln/nodekiln/imagebuild/internal/vhd"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Needs lists what this package takes from the host.
var Needs = []tool.Need{{Name: "debugfs", Package: "e2fsprogs"}, {Name: "mdir", Package: "mtools"}}

const again = "; build again"

// Folder checks a build's disk, and the digests of its files.
func Folder(ctx context.Context, dir string, m output.Manifest, recipe distros.Recipe, progress io.Writer) checks.Result {
	result := Content(ctx, filepath.Join(dir, m.Disk.Name), m, recipe)
	compare := func(check string, want output.File) {
		got, err := output.Describe(ctx, filepath.Join(dir, want.Name), progress)
		if err == nil && got != want {
			mismatch := &fetch.MismatchError{Got: got.SHA256, Want: want.SHA256}
			err = fmt.Errorf("%s has changed since it was built: %w%s", want.Name, mismatch, again)
		}
		result.AddOutcome(check, want.Name+" is sha256:"+want.SHA256, err)
	}
	compare("digest", m.Disk)
	compare("sbom", m.SBOM)
	return result
}

// Content checks what is on a disk.
func Content(ctx context.Context, path string, m output.Manifest, recipe distros.Recipe) (result checks.Result) {
	if m.Platform == api.Azure {
		size, err := vhd.Check(path)
		if err != nil {
			err = fmt.Errorf("%w%s", err, again)
		}
		result.AddOutcome("footer", fmt.Sprintf("a fixed VHD of %d MiB", size>>20), err)
	}
	partition, err := disk.Root(path, recipe)
	if err == nil {
		_, err = partition.Usage()
	}
	if err != nil {
		result.AddOutcome("boot", "", fmt.Errorf("%w%s", err, again))
		return result
	}
	root := partition.View(ctx)
	detail, err := boots(ctx, path, root, m.Image.Arch, recipe)
	result.AddOutcome("boot", detail, err)
	Leftovers(&result, root, m.Files)
	if recipe.Vendor == nil {
		search := leftover.NewSearch(m.Files, m.AllowShared)
		err = searchDisk(ctx, partition, root, search)
		Generated(&result, search, err)
		detail, err = drivers(root, recipe.Apt.Drivers)
		result.AddOutcome("drivers", detail, err)
	}
	if m.Files != nil {
		result.AddOutcome("layer", fmt.Sprintf("%d files and links match the manifest", len(m.Files)), layerMatches(root, m.Files))
	}
	return result
}

// Leftovers adds the checks for identity and secrets.
func Leftovers(result *checks.Result, root fs.FS, layer map[string]string) {
	found, failure := leftover.Find(root, layer)
	for _, kind := range []leftover.Kind{leftover.Identity, leftover.Secret} {
		var named []string
		err := failure
		for _, l := range found {
			if l.Kind == kind && l.Remedy != "" {
				err = errors.Join(err, fmt.Errorf("%s; every node would share that: %s", l, l.Remedy))
			} else if l.Kind == kind {
				named = append(named, l.String())
			}
		}
		if named != nil {
			const remedy = "remove it, or the package or file that brings it"
			err = errors.Join(err, fmt.Errorf("%s; every node would share that: %s", strings.Join(named, ", "), remedy))
		}
		result.AddOutcome(string(kind), "nothing that every node would share", err)
	}
}

// Generated adds the check for what the packages' scripts wrote, from a search and how it ended.
func Generated(result *checks.Result, search *leftover.Search, failure error) {
	var named []string
	for _, l := range search.Found() {
		named = append(named, l.String())
	}
	if failure == nil && named != nil {
		failure = fmt.Errorf("%s; every node would share that: remove the package or the hook that made it or, if that does no harm, "+
			"list the path in the Image's allowShared",
			strings.Join(named, ", "))
	}
	result.AddOutcome("generated", "no package's script has left a key or a random secret", failure)
}

var loaders = map[api.Arch]string{api.AMD64: "EFI/BOOT/BOOTX64.EFI", api.ARM64: "EFI/BOOT/BOOTAA64.EFI"}

func boots(ctx context.Context, path string, root fs.FS, arch api.Arch, recipe distros.Recipe) (string, error) {
	esp, err := disk.ESP(path)
	if err != nil {
		return "", fmt.Errorf("%w%s", err, again)
	}
	wanted := []string{loaders[arch]}
	if recipe.Vendor != nil {
		wanted = append(wanted, recipe.Vendor.Marker)
		if _, err := fs.Lstat(root, "etc/machine-id"); err == nil {
			return "", errors.New("/etc/machine-id exists, so no boot would count as the first" + again + ", and boot only overlays")
		}
	}
	for _, name := range wanted {
		if onESP(ctx, "mdir", path, esp, name).Run() != nil {
			return "", fmt.Errorf("the EFI system partition lacks %s%s, and boot only overlays", name, again)
		}
	}
	return "GPT, with " + strings.Join(wanted, " and "), nil
}

// onESP prepares one of the mtools for a file of the EFI system partition.
func onESP(ctx context.Context, program, path string, esp disk.Partition, name string) *exec.Cmd {
	cmd := tool.Command(ctx, program, "-i", fmt.Sprintf("./%s@@%d", filepath.Base(path), esp.Offset), "::/"+name)
	cmd.Dir, cmd.Env = filepath.Dir(path), append(cmd.Env, "MTOOLS_SKIP_CHECK=1")
	return cmd
}

func layerMatches(root fs.FS, files map[string]string) error {
	var changed []string
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if !matches(root, strings.TrimPrefix(name, "/"), files[name]) {
			changed = append(changed, name)
		}
	}
	if changed != nil {
		return fmt.Errorf("%d are missing or changed, such as %s%s", len(changed), strings.Join(changed[:min(len(changed), 5)], ", "),
			again)
	}
	return nil
}

func matches(root fs.FS, name, want string) bool {
	if target, isLink := strings.CutPrefix(want, "-> "); isLink {
		got, err := fs.ReadLink(root, name)
		return err == nil && got == target
	}
	file, err := root.Open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = io.Copy(io.Discard, fetch.Verify(file, strings.TrimPrefix(want, "sha256:")))
	return err == nil
}
