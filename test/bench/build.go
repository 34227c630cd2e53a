package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const mb = 1e6

func sizes(b *bench) {
	var agent, disk syscall.Stat_t
	lab.Must(b, syscall.Stat(lab.Programs()+"/nodekiln-agent", &agent))
	b.record("agent_mb", float64(agent.Size)/mb, "static and stripped, for amd64")
	if b.wants("image_mb") {
		lab.Must(b, syscall.Stat(lab.Example(b).Disk().File(), &disk))
		b.record("image_mb", float64(disk.Blocks*512)/mb, fmt.Sprintf("written, of a disk of %.0f MB", float64(disk.Size)/mb))
	}
}

// withContainerd changes the spec, and leaves the lock stale.
func withContainerd(t lab.T, p lab.Project, part lab.Part) {
	p.Edit(t, func(image *api.Image) {
		image.Components[api.Containerd] = api.Component{Version: part.Version, URL: "parts/" + part.File}
	})
}

// bump returns a containerd that no cache has seen.
func bump(t lab.T, round int) lab.Part {
	return lab.Patched.Altered(t,
		fmt.Sprintf(`mkdir x; tar -C x -xf "$0"; echo %d >>x/bin/containerd; tar -C x -cf - bin | gzip -1 >"$0"`, round))
}

// flushed times commands once no earlier write is left to slow them.
func flushed(t lab.T, commands ...*exec.Cmd) time.Duration {
	syscall.Sync()
	return timed(func() {
		for _, cmd := range commands {
			lab.Finish(cmd).Out(t)
		}
	})
}

const mkosiConfig = `[Distribution]
Distribution=debian
Release=trixie
[Output]
Format=disk
OutputDirectory=out
[Build]
CacheDirectory=cache
PackageCacheDirectory=packages
WorkspaceDirectory=space
BuildSources=
[Content]
Bootable=yes
Bootloader=grub-signed
ShimBootloader=signed
UnifiedKernelImages=no
ExtraTrees=layer
Packages=%s
`

// mkosi is a folder in which that builds the packages and the node layer of one of our disks.
type mkosi string

func newMkosi(t lab.T, p lab.Project) mkosi {
	lock, _, err := spec.Load[*api.Lock](p.Path("image.lock"))
	lab.Must(t, err)
	var names []string
	for _, pkg := range lock.Bases[0].Packages {
		names = append(names, pkg.Name)
	}
	dir, root := lab.Dir(t, "mkosi"), p.Disk().Mount(t)
	lab.WriteFile(t, dir+"/mkosi.conf", fmt.Sprintf(mkosiConfig, strings.Join(names, ",")))
	// Our own sources, since its default ones include the debug archive.
	lab.WriteFile(t, dir+"/mkosi.sandbox/etc/apt/sources.list.d/mkosi.sources",
		lab.ReadFile(t, root+"/etc/apt/sources.list.d/debian.sources"))
	copyLayer := lab.Command("cp", "--archive", "--parents", "--target-directory", dir+"/layer", "."+store.UnpackedDir)
	for name := range p.Disk().Manifest(t).Files {
		if !strings.HasPrefix(name, store.UnpackedDir) {
			copyLayer.Args = append(copyLayer.Args, "."+name)
		}
	}
	copyLayer.Dir = root
	lab.Must(t, os.Mkdir(dir+"/layer", 0o755))
	lab.Finish(copyLayer).Out(t)
	return mkosi(dir)
}

func (m mkosi) build(flags string) *exec.Cmd {
	return lab.Outside(lab.InRoot(lab.Tool("mkosi/root"), string(m), "mkdir -p cache packages space; mkosi --force "+flags+" build"))
}

func builds(b *bench) {
	peer := newMkosi(b, lab.Example(b))
	if b.wants("build_cold_ratio") {
		times := b.alternate(b.rounds, func() time.Duration {
			p := lab.NewProject(b).OwnCache(b)
			defer func() { lab.Run("rm", "-r", p.Path("out"), p.Path("cache/bases")).Out(b) }()
			return flushed(b, p.Online("build", "image.yaml", "--out", "out"))
		}, func() time.Duration {
			lab.Run("sh", "-ec", `cd "$0"; rm -rf cache packages out`, string(peer)).Out(b)
			return flushed(b, peer.build(""))
		})
		b.ratio("build_cold_ratio", times[0], times[1], "mkosi")
	}
	if !b.wants("build_warm_ratio") {
		return
	}
	p := lab.LockedProject(b)
	p.Build(b)
	lab.Finish(peer.build("--incremental=yes")).Out(b)
	var (
		round int
		part  lab.Part
	)
	times := b.alternate(b.rounds, func() time.Duration {
		round++
		part = bump(b, round)
		p.Edit(b, func(image *api.Image) {
			image.Components[api.Containerd] = api.Component{Version: part.Version, URL: part.Path()}
		})
		return flushed(b, p.Offline("lock", "image.yaml"), p.Offline("build", "image.yaml", "--out", "out"))
	}, func() time.Duration {
		lab.Run("sh", "-ec", `tar -C "$0"/layer/opt/nodekiln/components/containerd/* --strip-components 1 -xf "$1"`, string(peer),
			part.Path()).Out(b)
		return flushed(b, peer.build("--incremental=yes"))
	})
	b.ratio("build_warm_ratio", times[0], times[1], "incremental mkosi")
}

// upload needs no rounds: the same disks always send the same bytes.
func upload(b *bench) {
	clouds, p := lab.StartClouds(b), lab.NewProject(b, func(image *api.Image) { image.Platforms = []api.Platform{api.AWS} })
	var sent []float64
	for _, part := range []lab.Part{lab.Unpatched, lab.Patched} {
		withContainerd(b, p, part)
		lab.Finish(p.Online("lock", "image.yaml")).Out(b)
		p.Build(b)
		publish := clouds.For(p.Offline("publish", "aws", "out/aws-amd64", "--region", "eu-west-1", "--parent", "latest", "-o", "json"))
		sent = append(sent, float64(lab.JSON[lab.Published](b, lab.Finish(publish)).UploadedBytes))
	}
	b.record("upload_ratio", sent[1]/sent[0], fmt.Sprintf("%.0f MB against %.0f MB for a full upload", sent[1]/mb, sent[0]/mb))
}
