package lock

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/oci"
	"github.com/nodekiln/nodekiln/internal/artifact/release"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// allPackages is the name that --update takes for every package.
const allPackages = "packages"

// Plan is the next lock, as far as it is known with no network. What is still to be looked up has an empty digest.
type Plan struct {
	Old, Next *api.Lock

	project  *project.Project
	update   []string
	problems api.Problems
	// version is that of the vendor's disks, once it is known.
	version string
}

// NewPlan carries over each pin that still fits the spec and is not named in update, and reads local files.
func NewPlan(p *project.Project, update []string) (*Plan, error) {
	old, err := Read(p.LockPath())
	if err != nil {
		return nil, err
	}
	plan := &Plan{Old: old, project: p, update: update, Next: &api.Lock{
		TypeMeta: metav1.TypeMeta{APIVersion: api.Version, Kind: "Lock"},
		Distro:   p.Image.Distro, Release: p.Image.Release,
		Components: map[api.ComponentName]api.Component{},
		Packages:   slices.Compact(slices.Sorted(slices.Values(p.Image.Packages))),
	}}
	plan.Next.Repositories = append(plan.Next.Repositories, p.Image.Repositories...) // nil, if there are none
	plan.Next.Kernel = p.Image.Kernel.Package
	if p.Image.Hardening != api.HardeningDefault {
		plan.Next.Hardening = p.Image.Hardening
	}
	plan.components()
	plan.images()
	plan.files()
	plan.hooks()
	plan.packageFiles()
	plan.bases()
	if len(plan.problems) > 0 {
		return nil, plan.problems
	}
	for _, name := range update {
		if !plan.knows(name) {
			return nil, exit.Refuse("--update %s: the lock has no such input; "+
				"name a component, an image, a package, \"kernel\", or %q for all packages", name, allPackages)
		}
	}
	return plan, nil
}

func (p *Plan) components() {
	for _, name := range p.project.Pinned() {
		field, want, old := project.PinField(name), p.project.Pin(name), p.Old.Components[name]
		next := api.Component{Version: want.Version, URL: want.URL, SHA256: api.Digests{}}
		for _, arch := range p.project.Image.Archs {
			location, pinned := release.Location(name, want, arch), want.SHA256[arch]
			switch {
			case release.IsLocal(location):
				next.SHA256[arch] = p.digest(field+".url", p.project.Local(location))
				if got := next.SHA256[arch]; pinned != "" && got != "" && got != pinned {
					p.problems = append(p.problems, p.wrongDigest(name, location, &fetch.MismatchError{Got: got, Want: pinned}))
				}
			case slices.Contains(p.update, string(name)), old.Version != want.Version, old.URL != want.URL, pinned != "" &&
				pinned != old.SHA256[arch]:
				next.SHA256[arch] = ""
			default:
				next.SHA256[arch] = old.SHA256[arch]
			}
		}
		p.Next.Components[name] = next
	}
}

func (p *Plan) wrongDigest(name api.ComponentName, location string, mismatch error) api.Problem {
	return p.project.Doc.Problem(project.PinField(name)+".sha256", fmt.Sprintf("does not match %s: %v", location, mismatch),
		"correct the digest, or distrust that file")
}

func (p *Plan) images() {
	for i, source := range append([]string{p.project.Image.SandboxImage}, p.project.Image.Images...) {
		next := api.LockedImage{Source: source, SHA256: api.Digests{}}
		old := slices.IndexFunc(p.Old.Images, func(image api.LockedImage) bool { return image.Source == source })
		for _, arch := range p.project.Image.Archs {
			switch {
			case api.IsImageArchive(source):
				next.SHA256[arch] = p.archive(project.ImageField(i), p.project.LocalArchive(source, arch), arch)
			case old >= 0 && !slices.Contains(p.update, source):
				next.SHA256[arch] = p.Old.Images[old].SHA256[arch]
			default:
				next.SHA256[arch] = ""
			}
		}
		p.Next.Images = append(p.Next.Images, next)
	}
}

func (p *Plan) archive(field, path string, arch api.Arch) string {
	digest := p.digest(field, path)
	if digest == "" {
		return ""
	}
	refuse := func(err error, remedy string) {
		p.problems = append(p.problems, p.project.Doc.Problem(field, fmt.Sprintf("%s: %v", path, err), remedy))
	}
	images, err := oci.Images(path)
	if err != nil {
		refuse(err, "make it with `docker save NAME:TAG` or `ctr images export`")
	}
	for _, image := range images {
		if _, err := image.IDFor(string(arch)); err != nil {
			refuse(err, "save it with --platform linux/"+string(arch)+"; for an archive of each architecture, put {arch} in the path")
		}
	}
	return digest
}

// keyringMoved reports whether the keys are others than those that the old lock's signatures were checked with.
func (p *Plan) keyringMoved() bool {
	return slices.ContainsFunc(p.Next.Files, func(file api.LockedFile) bool {
		return file.Source == p.project.Image.Archive.Keyring && !slices.Contains(p.Old.Files, file)
	})
}

func (p *Plan) digest(field, path string) string {
	digest, err := fetch.Digest(path)
	if err != nil {
		p.problems = append(p.problems, p.project.Doc.Problem(field, fmt.Sprintf("cannot read %s: %v", path, errors.Unwrap(err)),
			"name a file, relative to the spec's folder"))
	}
	return digest
}

func (p *Plan) bases() {
	for _, target := range p.project.Targets {
		base := api.Base{Platform: target.Platform, Arch: target.Arch}
		if p.Old.Distro == p.Next.Distro && p.Old.Release == p.Next.Release {
			base = BaseOf(p.Old, target)
		}
		p.Next.Bases = append(p.Next.Bases, base)
	}
}

// BaseOf returns what a lock pins for one disk, which may be nothing.
func BaseOf(lock *api.Lock, target project.Target) api.Base {
	for _, base := range lock.Bases {
		if base.Platform == target.Platform && base.Arch == target.Arch {
			return base
		}
	}
	return api.Base{Platform: target.Platform, Arch: target.Arch}
}

// updatesBase reports whether --update asks for all of the distro, by either of its names.
func (p *Plan) updatesBase() bool {
	return slices.Contains(p.update, allPackages) || slices.Contains(p.update, string(p.Next.Distro))
}

func (p *Plan) knows(name string) bool {
	_, component := p.Next.Components[api.ComponentName(name)]
	return component || name == allPackages || name == string(p.Next.Distro) ||
		slices.ContainsFunc(p.Next.Images, func(image api.LockedImage) bool { return image.Source == name }) ||
		slices.ContainsFunc(p.Next.Bases, func(base api.Base) bool {
			return slices.ContainsFunc(base.Packages, func(pkg api.Package) bool { return isNamed(name, pkg, base.Packages) })
		})
}
