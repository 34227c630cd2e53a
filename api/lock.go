package api

import (
	"io/fs"
	"maps"
	"regexp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Lock pins every input of an Image.
type Lock struct {
	metav1.TypeMeta `json:",inline"`

	Distro  Distro `json:"distro"`
	Release string `json:"release"`
	// Components also holds the credential providers and the runtimes.
	Components map[ComponentName]Component `json:"components"`
	// Images holds the sandbox image, then the preloaded ones.
	Images []LockedImage `json:"images"`
	Files  []LockedFile  `json:"files,omitempty"`
	// Packages are the ones that the Image asked for by name.
	Packages []string `json:"packages,omitempty"`
	// Repositories are the Image's, as the packages were chosen from them.
	Repositories []Repository `json:"repositories,omitempty"`
	// Kernel is the Image's `kernel.package`.
	Kernel string `json:"kernel,omitempty"`
	// Hardening is the Image's, unless that is the default.
	Hardening Hardening    `json:"hardening,omitempty"`
	Hooks     []LockedHook `json:"hooks,omitempty"`
	Bases     []Base       `json:"bases"`
}

// LockedImage pins a container image: an archive by its file, a reference by its manifest.
type LockedImage struct {
	Source string  `json:"source"`
	SHA256 Digests `json:"sha256"`
}

// LockedHook pins the script of a Hook. Its inputs are among the lock's files.
type LockedHook struct {
	Name   string `json:"name"`
	SHA256 string `json:"sha256"`
}

// LockedFile pins a local file or folder, or a File's URL.
type LockedFile struct {
	Source string `json:"source"`
	SHA256 string `json:"sha256"`
}

// Base lists all that the distro puts on one disk: packages, or the vendor's own disk.
type Base struct {
	Platform Platform    `json:"platform"`
	Arch     Arch        `json:"arch"`
	Packages []Package   `json:"packages,omitempty"`
	Disk     *VendorDisk `json:"disk,omitempty"`
}

// VendorDisk pins a disk that bore its vendor's signature when it was locked.
type VendorDisk struct {
	Version string `json:"version"`
	// Path is relative to the release site, so any mirror can serve it.
	Path   string `json:"path"`
	SHA256 string `json:"sha256"`
	// PackageList is the SHA-256 of the vendor's list of what the disk holds, if the site has one.
	PackageList string `json:"packageList,omitempty"`
}

// Package pins one package of the distro.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Archive is "main", "security", the name of a repository, or "local" for a file that the Image names.
	Archive string `json:"archive"`
	// Path is relative to that archive, so any mirror can serve it.
	Path   string `json:"path"`
	SHA256 string `json:"sha256"`
}

var packageVersionForm = regexp.MustCompile(`^[0-9][0-9A-Za-z.+~:-]*$`)

func (l *Lock) check(c *checker) {
	c.release(l.Distro, l.Release)
	providers := slices.DeleteFunc(slices.Sorted(maps.Keys(l.Components)), func(name ComponentName) bool { return !name.IsProvider() })
	c.components("components", l.Components, slices.Concat(imageComponents, providers, Runtimes(l.Components)), []Arch{AMD64, ARM64})
	for n, image := range l.Images {
		c.imageSource(index("images", n)+".source", image.Source)
		c.digests(index("images", n)+".sha256", image.SHA256)
	}
	for n, file := range l.Files {
		l.Files[n].SHA256 = c.digest(index("files", n)+".sha256", file.SHA256)
	}
	for n, hook := range l.Hooks {
		l.Hooks[n].SHA256 = c.digest(index("hooks", n)+".sha256", hook.SHA256)
	}
	archives := []string{MainArchive, SecurityArchive, LocalArchive}
	for n := range l.Repositories {
		l.Repositories[n].check(c, index("repositories", n))
		archives = append(archives, l.Repositories[n].Name)
	}
	for n, base := range l.Bases {
		field := index("bases", n)
		oneOf(c, field+".platform", base.Platform, AWS, Azure, QEMU)
		oneOf(c, field+".arch", base.Arch, AMD64, ARM64)
		if base.Disk != nil {
			base.Disk.check(c, field+".disk")
		} else if len(base.Packages) == 0 {
			c.add(field+".packages", "is empty", "restore the lock from version control, or delete it and lock again")
		}
		for i := range base.Packages {
			base.Packages[i].check(c, index(field+".packages", i), archives)
		}
		unique(c, field+".packages", base.Packages, func(p Package) string { return p.Name })
	}
}

func (p *Package) check(c *checker, field string, archives []string) {
	c.match(field+".name", p.Name, packageForm, "a package name")
	c.match(field+".version", p.Version, packageVersionForm, "a package version")
	oneOf(c, field+".archive", p.Archive, archives...)
	c.require(field+".path", p.Path, fs.ValidPath(p.Path), "a path inside the archive")
	p.SHA256 = c.digest(field+".sha256", p.SHA256)
}

func (d *VendorDisk) check(c *checker, field string) {
	c.match(field+".version", d.Version, versionForm, "a full version such as 1.2.3")
	c.require(field+".path", d.Path, fs.ValidPath(d.Path), "a path inside the release site")
	d.SHA256 = c.digest(field+".sha256", d.SHA256)
	if d.PackageList != "" {
		d.PackageList = c.digest(field+".packageList", d.PackageList)
	}
}
