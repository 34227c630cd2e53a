package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/oci"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// The images that the lab makes from test/workload.
const (
	PauseImage    = "registry.example/lab/pause:1"
	WorkloadImage = "registry.example/lab/workload:1"
)

// nobody is the user that builds run as, which shows that they need no root.
const nobody = 65534

// Cache is the builder's cache. It outlasts a run.
func Cache() string { return filepath.Join(home, "cache") }

// Repository returns a path in the checkout.
func Repository(t T, path string) string {
	t.Helper()
	dir, err := os.Getwd()
	Must(t, err)
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, path)
		}
	}
	t.Fatalf("the lab must run inside the checkout")
	return ""
}

// prepareBuilder copies from the checkout, which the builder may not be able to read.
func prepareBuilder(t T) {
	for _, dir := range []string{work("bin"), work("parts"), Cache()} {
		Must(t, os.MkdirAll(dir, 0o755))
		Must(t, os.Chmod(dir, 0o755))
	}
	Must(t, os.Chown(Cache(), nobody, nobody))
	Run("install", Repository(t, "out/nodekiln"), Repository(t, "out/nodekiln-agent"), Repository(t, "out/nodekiln-controller"),
		Repository(t, "out/lab/workload"), work("bin")).Out(t)
	Run("install", "-m", "644", Repository(t, "out/nodekiln-controller.tar"), work("parts/controller.tar")).Out(t)
	Must(t, oci.Pack(work("parts/pause.tar"), PauseImage, work("bin/workload"), "amd64"))
	Must(t, oci.Pack(work("parts/workload.tar"), WorkloadImage, work("bin/workload"), "amd64"))
	for _, name := range []string{
		"containerd", "unpatched", "bookworm", "trixie", "kubernetes", "bullseye", "arm64", "ubuntu", "providers",
		"crun", "lynis", "signing",
	} {
		Must(t, os.Symlink(filepath.Join(home, "tools", name), work("parts", name)))
	}
	// Only the lab's mount namespace sees this.
	ranges := WriteFile(t, work("subid"), "nobody:1000000:65536\n")
	Run("mount", "--bind", ranges, "/etc/subuid").Out(t)
	Run("mount", "--bind", ranges, "/etc/subgid").Out(t)
}

// Project is a folder with an Image in image.yaml.
type Project string

// NewProject copies the example, and applies edits to it.
func NewProject(t T, edits ...func(*api.Image)) Project {
	t.Helper()
	p := Project(Dir(t, "project"))
	WriteFile(t, p.Path("image.yaml"), ReadFile(t, Repository(t, "examples/lab/image.yaml")))
	Must(t, os.Symlink(work("parts"), p.Path("parts")))
	for _, edit := range edits {
		p.Edit(t, edit)
	}
	return p
}

// Path returns a path in the folder.
func (p Project) Path(name string) string { return filepath.Join(string(p), name) }

// Edit changes the Image.
func (p Project) Edit(t T, edit func(*api.Image)) {
	t.Helper()
	image, _, err := spec.Load[*api.Image](p.Path("image.yaml"))
	Must(t, err)
	edit(image)
	text, err := spec.Encode(image)
	Must(t, err)
	WriteFile(t, p.Path("image.yaml"), string(text))
}

// OwnCache keeps what differs in each run out of the cache that lasts.
func (p Project) OwnCache(t T) Project {
	t.Helper()
	Must(t, os.Symlink(Dir(t, "cache"), p.Path("cache")))
	return p
}

// Offline prepares nodekiln in the folder, as an unprivileged user on the lab's network. A nodekiln that lies in the folder wins.
func (p Project) Offline(args ...string) *exec.Cmd {
	program := p.Path("nodekiln")
	if _, err := os.Stat(program); err != nil {
		program = "nodekiln"
	}
	cmd := Command("setpriv",
		append([]string{fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody), "--clear-groups", program}, args...)...)
	cache := p.Path("cache")
	if _, err := os.Stat(cache); err != nil {
		cache = Cache()
	}
	cmd.Dir, cmd.Env = string(p), append(os.Environ(), "NODEKILN_CACHE="+cache, "HOME="+string(p), "TMPDIR="+string(p))
	return cmd
}

// Online is Offline on the machine's own network, where the distro's archive is in reach.
func (p Project) Online(args ...string) *exec.Cmd { return Outside(p.Offline(args...)) }

// Outside moves a prepared command to the machine's own network.
func Outside(inner *exec.Cmd) *exec.Cmd {
	cmd := Command("nsenter", append([]string{"--net=" + outside}, inner.Args...)...)
	cmd.Dir, cmd.Env = inner.Dir, inner.Env
	return cmd
}

// Build locks and builds.
func (p Project) Build(t T) Disk {
	t.Helper()
	cmd := p.Online("build", "image.yaml", "--out", "out")
	cmd.Stderr = os.Stderr
	Finish(cmd).Out(t)
	return p.Disk()
}

// Disk returns where Build writes.
func (p Project) Disk() Disk { return p.DiskFor("qemu-amd64") }

// DiskFor returns where Build writes for a PLATFORM-ARCH.
func (p Project) DiskFor(target string) Disk { return Disk(p.Path("out/" + target)) }

var (
	example  Project
	building sync.Mutex
)

// Example returns the unchanged example, which is built once in a run.
func Example(t T) Project {
	t.Helper()
	building.Lock()
	defer building.Unlock()
	if example == "" {
		p := NewProject(t)
		p.Build(t)
		example = p
	}
	return example
}

// LockedProject returns a copy of the example with its lock, so it builds with no network.
func LockedProject(t T) Project {
	t.Helper()
	p := NewProject(t)
	WriteFile(t, p.Path("image.lock"), ReadFile(t, Example(t).Path("image.lock")))
	return p
}

// ColdCache returns a new cache that has the downloads of Cache, and no base.
func ColdCache(t T) string {
	t.Helper()
	dir := Dir(t, "cache")
	Run("cp", "--archive", "--link", filepath.Join(Cache(), "blobs"), dir).Out(t)
	// A run that was killed may have left half a download.
	Run("sh", "-c", `rm -rf "$0"/blobs/.partial-*`, dir).Out(t)
	return dir
}

// Programs returns the folder with nodekiln and its agent.
func Programs() string { return work("bin") }
