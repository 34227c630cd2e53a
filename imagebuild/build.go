package imagebuild

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/base"
	"github.com/nodekiln/nodekiln/imagebuild/internal/disk"
	"github.com/nodekiln/nodekiln/imagebuild/internal/ext4"
	"github.com/nodekiln/nodekiln/imagebuild/internal/layer"
	"github.com/nodekiln/nodekiln/imagebuild/internal/lock"
	"github.com/nodekiln/nodekiln/imagebuild/internal/output"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/imagebuild/internal/sbom"
	"github.com/nodekiln/nodekiln/imagebuild/internal/scratch"
	"github.com/nodekiln/nodekiln/imagebuild/internal/signed"
	"github.com/nodekiln/nodekiln/imagebuild/internal/verify"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/progress"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// BuildOptions are the arguments of `nodekiln build`.
type BuildOptions struct {
	Spec, Out string
	// Platform and Arch, if set, pick among the spec's.
	Platform api.Platform
	Arch     api.Arch
	// Agents are tried in order. With none, the agent beside this program is used.
	Agents   []string
	Progress io.Writer
}

// Disk is one result of Build.
type Disk struct {
	Dir      string       `json:"dir"`
	Platform api.Platform `json:"platform"`
	Arch     api.Arch     `json:"arch"`
	SHA256   string       `json:"sha256"`
}

// Build writes a folder under Out for each disk. It locks first if there is no lock, and refuses a stale one.
func Build(ctx context.Context, o BuildOptions) ([]Disk, error) {
	p, err := project.Load(o.Spec, o.Progress)
	if err != nil {
		return nil, err
	}
	targets := slices.DeleteFunc(slices.Clone(p.Targets), func(t project.Target) bool {
		return o.Platform != "" && t.Platform != o.Platform || o.Arch != "" && t.Arch != o.Arch
	})
	if len(targets) == 0 {
		return nil, exit.Refuse("--platform and --arch match none of %v; choose among those, or add to the spec", p.Targets)
	}
	plan, err := lock.NewPlan(p, nil)
	if err != nil {
		return nil, err
	}
	if stale := plan.Stale(); plan.Old.Kind != "" && stale != nil {
		return nil, stale
	}
	agents, needs := make([]string, len(targets)), []tool.Need{}
	for i, target := range targets {
		if agents[i], err = layer.FindAgent(o.Agents, target); err != nil {
			return nil, err
		}
		needs = slices.Concat(needs, base.Needs(target), lock.Needs(p, target))
	}
	if err := tool.Require(needs...); err != nil {
		return nil, err
	}
	release, err := p.HoldCache(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	if err := complete(ctx, p, plan); err != nil {
		return nil, err
	}
	disks := make([]Disk, len(targets))
	for i, target := range targets {
		disks[i] = Disk{Dir: filepath.Join(o.Out, target.String()), Platform: target.Platform, Arch: target.Arch}
		if disks[i].SHA256, err = build(ctx, p, plan.Next, target, agents[i], disks[i].Dir); err != nil {
			return nil, err
		}
	}
	return disks, nil
}

func build(ctx context.Context, p *project.Project, pins *api.Lock, target project.Target, agent, dir string) (digest string, err error) {
	work, err := scratch.Claim(ctx, dir, p.Progress)
	if err != nil {
		return "", fmt.Errorf("%w; choose an --out that you can write", err)
	}
	defer work.Release()
	basePins, release := lock.BaseOf(pins, target), pins.Release
	if basePins.Disk != nil {
		channel, _, _ := strings.Cut(release, "/")
		release = channel + "/" + basePins.Disk.Version
		// The version tells which libc there is.
		if target.Recipe, err = distros.For(pins.Distro, release, target.Platform, target.Arch); err != nil {
			return "", exit.Refuse("%w; run `nodekiln lock --update %s`", err, pins.Distro)
		}
	}
	// The layer comes first: a wrong digest should not cost the time of a base.
	nodeLayer, err := layer.Stage(ctx, p, pins, target, release, agent, filepath.Join(work.Dir, "stage"))
	if err != nil {
		return "", err
	}
	b, err := base.Get(ctx, p, target, basePins, nodeLayer.Files)
	if err != nil {
		return "", err
	}
	var root fs.FS
	if basePins.Disk == nil {
		root = ext4.FS{Disk: b.Root()}.View(ctx)
	}
	if err := nodeLayer.Complete(root); err != nil {
		return "", err
	}
	result := filepath.Join(work.Dir, "result")
	manifest := output.Manifest{
		Image: nodeLayer.Image.BootImage, Platform: target.Platform, Base: b.Key, VendorDisk: basePins.Disk,
		Components: nodeLayer.Set.Components, Providers: nodeLayer.Providers, AllowShared: p.Image.AllowShared,
		Images: nodeLayer.Image.Archives, Packages: append([]api.Package{}, basePins.Packages...),
		System: output.SystemOf(p.Image, pins),
	}
	err = progress.Run(p.Progress, "writing the disk", func(*progress.Step) error {
		var both errgroup.Group
		both.Go(func() (err error) {
			manifest.Files, err = nodeLayer.Contents()
			return err
		})
		both.Go(func() error {
			return write(ctx, filepath.Join(result, output.DiskFile(target.Platform)), b, target, nodeLayer)
		})
		return both.Wait()
	})
	if err != nil {
		return "", err
	}
	if err := seal(ctx, p, &manifest, target, result); err != nil {
		return "", err
	}
	vendorList, err := signed.PackageList(ctx, p, target, basePins.Disk)
	if err != nil {
		return "", err
	}
	bill, err := sbom.Encode(manifest, vendorList)
	if err != nil {
		return "", err
	}
	return manifest.Disk.SHA256, manifest.Publish(result, dir, bill)
}

func write(ctx context.Context, path string, b base.Base, target project.Target, nodeLayer *layer.Layer) error {
	room, err := nodeLayer.Room()
	if err != nil {
		return err
	}
	if err := os.Mkdir(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	root, err := disk.Create(ctx, path, b, target, room)
	if err != nil {
		return err
	}
	return nodeLayer.Write(ctx, root)
}

// seal takes the disk's digest, and meanwhile verifies what is on it.
func seal(ctx context.Context, p *project.Project, manifest *output.Manifest, target project.Target, dir string) error {
	unsealed := *manifest
	return progress.Run(p.Progress, "verifying the disk", func(step *progress.Step) error {
		var both errgroup.Group
		both.Go(func() error { return manifest.Seal(ctx, dir, step) })
		both.Go(func() error {
			result := verify.Content(ctx, filepath.Join(dir, output.DiskFile(target.Platform)), unsealed, target.Recipe)
			if !result.OK {
				return exit.Report("the disk for %s failed verification, and was not kept: %s", target, result.Faults())
			}
			return nil
		})
		return both.Wait()
	})
}
