package api

import (
	"cmp"
	"regexp"
	"strings"
)

// The archives that a locked Package can name, beside the Image's repositories.
const (
	MainArchive     = "main"
	SecurityArchive = "security"
	// LocalArchive stands for a file that the Image names.
	LocalArchive = "local"
)

var (
	suiteForm     = regexp.MustCompile(`^[\w./+~-]{1,200}$`)
	componentForm = regexp.MustCompile(`^\w[\w./+-]{0,99}$`)
)

// IsPackageFile tells the path of a .deb from the other entries of an Image's packages.
func IsPackageFile(entry string) bool { return strings.HasSuffix(entry, ".deb") }

// SplitPackage takes an entry that is no file. The version may be empty.
func SplitPackage(entry string) (name, version string) {
	name, version, _ = strings.Cut(entry, "=")
	return name, version
}

func (c *checker) packages(entries []string) {
	first := map[string]string{}
	for n, entry := range entries {
		field := index("packages", n)
		if IsPackageFile(entry) {
			c.require(field, entry, !strings.Contains(entry, "://"), "the path of a file that you have downloaded")
			continue
		}
		name, version := SplitPackage(entry)
		isValid := packageForm.MatchString(name) && (name == entry || packageVersionForm.MatchString(version))
		c.require(field, entry, isValid, "one package, as NAME, NAME=VERSION or the path of a .deb")
		c.refuseDocker(field, name)
		if first[name] = cmp.Or(first[name], entry); first[name] != entry {
			c.add(field, "is also listed as "+first[name], "keep one of the two")
		}
	}
}

func (r *Repository) check(c *checker, field string) {
	c.dnsLabel(field+".name", r.Name)
	if r.Name == MainArchive || r.Name == SecurityArchive || r.Name == LocalArchive {
		c.add(field+".name", "is one that the lock uses itself", "choose another")
	}
	if r.URL != "" {
		c.url(field+".url", r.URL, "https", "http")
		c.require(field+".key", r.Key, r.Key != "", "the path of the archive's public key")
	} else if r.Key != "" {
		c.add(field+".key", "has no effect on the distro's own archive", "remove it, or set url")
	}
	if r.Suite != "" {
		c.match(field+".suite", r.Suite, suiteForm, "one suite, such as stable, or / for a flat archive")
	}
	switch isFlat := strings.HasSuffix(r.Suite, "/"); {
	case isFlat && len(r.Components) > 0:
		c.add(field+".components", "has no effect on a flat archive", "remove it, or the slash at the end of suite")
	case !isFlat && len(r.Components) == 0:
		r.Components = []string{"main"}
	}
	for n, component := range r.Components {
		c.match(index(field+".components", n), component, componentForm, "one component, such as contrib")
	}
}
