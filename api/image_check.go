package api

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
)

var releases = map[Distro][]string{
	Debian:  {"12", "13"},
	Ubuntu:  {"20.04", "22.04", "24.04"},
	Flatcar: {"stable", "beta", "alpha", "lts"},
}

var (
	channelVersion = regexp.MustCompile(`^([a-z]+)/[0-9]+\.[0-9]+\.[0-9]+$`)
	packageForm    = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]*[a-z0-9+]$`)
	archiveForm    = regexp.MustCompile(`^\.{0,2}/|\.(tar|tar\.gz|tgz)$`)
)

// IsImageArchive tells the path of an image archive from a registry reference.
func IsImageArchive(source string) bool { return archiveForm.MatchString(source) }

func (i *Image) check(c *checker) {
	if len(i.Platforms) == 0 {
		i.Platforms = []Platform{QEMU}
	}
	if len(i.Archs) == 0 {
		i.Archs = []Arch{AMD64}
	}
	i.SandboxImage = cmp.Or(i.SandboxImage, "registry.k8s.io/pause:3.10.1")

	c.dnsLabel("name", i.Name)
	i.Distro, i.Release = Distro(strings.ToLower(string(i.Distro))), strings.Replace(strings.ToLower(i.Release), "/v", "/", 1)
	c.release(i.Distro, i.Release)
	for n, platform := range i.Platforms {
		i.Platforms[n] = matchCase(platform, AWS, Azure, QEMU)
		oneOf(c, index("platforms", n), i.Platforms[n], AWS, Azure, QEMU)
	}
	unique(c, "platforms", i.Platforms, asString)
	for n, arch := range i.Archs {
		i.Archs[n] = matchCase(arch, AMD64, ARM64)
		oneOf(c, index("archs", n), i.Archs[n], AMD64, ARM64)
	}
	unique(c, "archs", i.Archs, asString)
	c.components("components", i.Components, imageComponents, i.Archs)
	for _, name := range RuntimeComponents {
		if _, ok := i.Components[name]; !ok {
			c.add("components."+string(name), "is missing", "pin it, as in `"+string(name)+": {version: 1.2.3}`")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(i.CredentialProviders)) {
		i.CredentialProviders[name] = i.CredentialProviders[name].check(c, name, i.Archs)
	}
	i.checkRuntimes(c)
	i.checkSystem(c)
	c.imageSource("sandboxImage", i.SandboxImage)
	for n, source := range i.Images {
		c.imageSource(index("images", n), source)
	}
	unique(c, "images", i.Images, asString)
	c.packages(i.Packages)
	for n := range i.Repositories {
		i.Repositories[n].check(c, index("repositories", n))
	}
	unique(c, "repositories", i.Repositories, func(r Repository) string { return r.Name })
	if i.Archive.URL != "" {
		c.url("archive.url", i.Archive.URL, "https", "http")
	}
	if i.Archive.SecurityURL != "" {
		c.url("archive.securityURL", i.Archive.SecurityURL, "https", "http")
	}
	if i.Archive.SnapshotURL != "" {
		c.url("archive.snapshotURL", i.Archive.SnapshotURL, "https", "http")
	}
	if strings.Contains(i.Mirror, "://") {
		c.mirrorURL("mirror", i.Mirror)
	}
	for n := range i.Files {
		i.Files[n].check(c, index("files", n))
	}
	unique(c, "files", i.Files, func(f File) string { return f.Path })
	for n, pattern := range i.AllowShared {
		_, err := path.Match(pattern, "")
		c.require(index("allowShared", n), pattern, err == nil && path.IsAbs(pattern) &&
			pattern == path.Clean(pattern), "a file's absolute path, as the build names it")
	}
	for n, key := range i.TrustedKeys {
		c.publicKey(index("trustedKeys", n), key)
	}
}

func (c *checker) release(distro Distro, release string) {
	if c.retiredDistro(distro) || !oneOf(c, "distro", distro, slices.Sorted(maps.Keys(releases))...) {
		return
	}
	if m := channelVersion.FindStringSubmatch(release); m != nil {
		release = m[1]
	}
	if !c.retiredRelease(distro, release) {
		oneOf(c, "release", release, releases[distro]...)
	}
}

func (c *checker) imageSource(field, source string) {
	if !IsImageArchive(source) {
		_, err := reference.ParseDockerRef(source)
		c.require(field, source, err == nil, "a reference such as registry.example/app:1.0, or a path that ends in .tar")
	}
}

func (c *checker) publicKey(field, text string) {
	if block, _ := pem.Decode([]byte(text)); block != nil {
		if _, err := x509.ParsePKIXPublicKey(block.Bytes); err == nil {
			return
		}
	}
	c.add(field, "is not a PEM public key", "paste what `openssl pkey -pubout` prints")
}
