package containerd

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
)

const (
	freezeUnit = "nodekiln-freeze.service"
	// freezeLimit leaves systemd the time to thaw within ten seconds.
	freezeLimit = 8500 * time.Millisecond
)

// freezer is how one version of cgroups stops and resumes processes.
type freezer struct{ root, file, frozen, thawed string }

// findFreezer takes the folder at which cgroups are mounted.
func findFreezer(mount string) freezer {
	if _, err := os.Stat(filepath.Join(mount, "cgroup.controllers")); err == nil {
		return freezer{root: mount, file: "cgroup.freeze", frozen: "1", thawed: "0"}
	}
	return freezer{root: filepath.Join(mount, "freezer"), file: "freezer.state", frozen: "FROZEN", thawed: "THAWED"}
}

// podCgroup matches the names that the kubelet's two cgroup drivers give to a pod.
var podCgroup = regexp.MustCompile(`^(?:pod([-0-9a-f]+)|.*kubepods.*-pod([_0-9a-f]+)\.slice)$`)

// files returns the switches of these pods' cgroups. It leaves out any that someone else has frozen, and would expect to stay so.
func (f freezer) files(uids map[string]bool) (files []string) {
	_ = filepath.WalkDir(f.root, func(dir string, entry fs.DirEntry, err error) error {
		// An error is a cgroup that has just gone.
		if err != nil || !entry.IsDir() {
			return nil //nolint:nilerr // the walk goes on with the others
		}
		match := podCgroup.FindStringSubmatch(entry.Name())
		if match == nil {
			return nil
		}
		file := filepath.Join(dir, f.file)
		state, _ := os.ReadFile(file)
		if uids[match[1]+strings.ReplaceAll(match[2], "_", "-")] && strings.TrimSpace(string(state)) == f.thawed {
			files = append(files, file)
		}
		return fs.SkipDir
	})
	return files
}

// freeze returns once systemd has frozen the cgroups, which it thaws again by itself.
func (f freezer) freeze(ctx context.Context, m *machine.Machine, files []string) error {
	write := func(word string) []string {
		return append([]string{"sh", "-c", `echo "$0" | tee "$@" >/dev/null`, word}, files...)
	}
	return m.Systemd.Hold(ctx, systemd.Hold{
		Unit: freezeUnit, Description: "pods frozen while containerd restarts", Do: write(f.frozen), Undo: write(f.thawed),
		Limit: freezeLimit,
	})
}
