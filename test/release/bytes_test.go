//go:build lab

package release

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// later starts a tool 400 days from now. Through /proc/1, the library is in reach from inside the new root too.
const later = `#!/bin/sh
export LD_PRELOAD=/proc/1/root/usr/lib/x86_64-linux-gnu/faketime/libfaketime.so.1 \
			FAKETIME=+400d NO_FAKE_STAT=1 FAKETIME_DONT_FAKE_MONOTONIC=1
[ "$1" != --verbose ] || set -- --customize-hook='chroot "$1" date +%%Y >%[2]s/year' "$@"
exec %[1]s "$@"
`

// onAnotherDay returns a folder of wrappers for the builder's tools. They note the year that the new root sees.
func onAnotherDay(t *testing.T) string {
	t.Helper()
	dir := lab.Dir(t, "later")
	for _, name := range []string{"mmdebstrap", "mke2fs", "mkfs.vfat", "mcopy", "debugfs"} {
		program, err := exec.LookPath(name)
		lab.Must(t, err)
		lab.Must(t, os.Chmod(lab.WriteFile(t, filepath.Join(dir, name), fmt.Sprintf(later, program, dir)), 0o755))
	}
	return dir
}

func TestIdenticalBytes(t *testing.T) {
	both := func(image *api.Image) { image.Platforms = []api.Platform{api.QEMU, api.Azure} }
	first, second, tools := lab.NewProject(t, both).OwnCache(t), lab.NewProject(t, both), onAnotherDay(t)
	first.Build(t)
	same := func(out string) {
		t.Helper()
		for _, target := range []string{"qemu-amd64", "azure-amd64"} {
			ours, theirs := first.Path("out/"+target), filepath.Join(out, target)
			if r := lab.Run("diff", "-rq", ours, theirs); r.Code != 0 {
				t.Errorf("%s%s%s", r.Stdout, r.Stderr,
					lab.Run("diff", "-r", "--no-dereference", lab.Disk(ours).Mount(t), lab.Disk(theirs).Mount(t)).Stdout)
			}
		}
	}

	lab.WriteFile(t, second.Path("image.lock"), lab.ReadFile(t, first.Path("image.lock")))
	// libfaketime leaves semaphores that are named by PID, and trips over an earlier run's.
	asRoot := lab.Command("unshare", "--mount", "sh", "-ec", `mount -t tmpfs shm /dev/shm; umask 077
		PATH=$0:$PATH TZ=Pacific/Kiritimati LANG=de_DE.UTF-8 NODEKILN_CACHE="an empty cache" \
			nodekiln build image.yaml --out "other folder"`, tools)
	asRoot.Dir = string(second)
	lab.Finish(lab.Outside(asRoot)).Out(t)
	if year := strings.TrimSpace(lab.ReadFile(t, tools+"/year")); year <= fmt.Sprint(time.Now().Year()) {
		t.Errorf("the second build ran in %s", year)
	}
	same(second.Path("other folder"))

	lab.Finish(first.Offline("build", "image.yaml", "--out", "offline")).Out(t)
	same(first.Path("offline"))
}
