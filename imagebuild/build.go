package imagebuild

import (
	"cmp"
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
	"github.com/nodekiln/nodekiln/imagebuild/internal/scratch"
	"github.com/nodekiln/nodekiln/imagebuild/internal/signed"
	"github.com/nodekiln/nodekiln/imagebuild/internal/verify"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/progress"
	"github.com/nodekiln/nodekiln/internal/command/tool"
	"github.com/nodekiln/nodekiln/internal/spec"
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
	// Build is the id that its nodes report.
	Build string `json:"build"`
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
		dir := filepath.Join(o.Out, target.String())
		manifest, err := build(ctx, p, plan.Next, target, agents[i], dir)
		if err != nil {
			return nil, err
		}
		disks[i] = Disk{Dir: dir, Platform: target.Platform, Arch: target.Arch, SHA256: manifest.Disk.SHA256, Build: manifest.Image.Build}
	}
	return disks, nil
}

func build(ctx context.Context, p *project.Project, pins *api.Lock, target project.Target, agent, dir string) (*output.Manifest, error) {
	work, err := scratch.Claim(ctx, dir, p.Progress)
	if err != nil {
		return nil, fmt.Errorf("%w; choose an --out that you can write", err)
	}
	defer work.Release()
	basePins, release := lock.BaseOf(pins, target), pins.Release
	if basePins.Disk != nil {
		channel, _, _ := strings.Cut(release, "/")
		release = channel + "/" + basePins.Disk.Version
		// The version tells which libc there is.
		if target.Recipe, err = distros.For(pins.Distro, release, target.Platform, target.Arch); err != nil {
			return nil, exit.Refuse("%w; run `nodekiln lock --update %s`", err, pins.Distro)
		}
	}
	// The layer comes first: a wrong digest should not cost the time of a base.
	nodeLayer, err := layer.Stage(ctx, p, pins, target, release, agent, filepath.Join(work.Dir, "stage"))
	if err != nil {
		return nil, err
	}
	b, err := getBase(ctx, p, target, basePins, nodeLayer)
	if err != nil {
		return nil, err
	}
	var root fs.FS
	if basePins.Disk == nil {
		root = ext4.FS{Disk: b.Root()}.View(ctx)
		nodeLayer.WorkAhead(root)
	}
	if err := nodeLayer.Complete(root, b.Key); err != nil {
		return nil, err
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
		return nil, err
	}
	if err := seal(ctx, p, &manifest, target, result); err != nil {
		return nil, err
	}
	vendorList, err := signed.PackageList(ctx, p, target, basePins.Disk)
	if err != nil {
		return nil, err
	}
	bill, errBill := encodeSBOM(manifest, nodeLayer.Programs(), root, vendorList)
	lockText, errLock := spec.Encode(pins)
	if err := cmp.Or(errBill, errLock); err != nil {
		return nil, err
	}
	return &manifest, manifest.Publish(result, dir, bill, lockText)
}

// getBase meanwhile unpacks the images, unless the base is a vendor's disk, whose root has a fixed size.
func getBase(ctx context.Context, p *project.Project, target project.Target, pins api.Base, nodeLayer *layer.Layer) (base.Base, error) {
	both, ctx := errgroup.WithContext(ctx)
	if pins.Disk == nil {
		both.Go(func() error { return nodeLayer.UnpackImages(ctx) })
	}
	var b base.Base
	both.Go(func() (err error) {
		b, err = base.Get(ctx, p, target, pins, nodeLayer.Files)
		return err
	})
	err := both.Wait()
	for _, warning := range nodeLayer.Warnings {
		fmt.Fprintln(p.Progress, "warning:", warning)
	}
	return b, err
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

// BuildID returns that of a build's folder.
func BuildID(dir string) (string, error) {
	manifest, err := output.ReadManifest(dir)
	if err == nil && manifest.Image.Build == "" {
		err = exit.Refuse("%s was built by 0.1.0, and has no id; build it again", dir)
	}
	return manifest.Image.Build, err
}
