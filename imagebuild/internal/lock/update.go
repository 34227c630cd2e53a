package lock

import (
	"path"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/deb"
)

// sourceOf reads the folder of a package in an archive's pool, such as pool/main/o/openssl. It is empty in an archive of another shape.
func sourceOf(p api.Package) string {
	dir, source := path.Split(path.Dir(p.Path))
	if initial := path.Base(dir); strings.HasPrefix(p.Path, "pool/") && len(initial) <= len("libx") && strings.HasPrefix(source, initial) {
		return source
	}
	return ""
}

// isNamed reports whether a name of --update stands for a package. Advisories go by sources, so it stands for all of its source.
func isNamed(name string, p api.Package, all []api.Package) bool {
	source := sourceOf(p)
	if name == p.Name || name == source {
		return true
	}
	// A kernel comes from several.
	if deb.IsKernel(p.Name) && (name == "kernel" || name == "linux") {
		return true
	}
	return slices.ContainsFunc(all, func(other api.Package) bool {
		return other.Name == name && (source != "" && sourceOf(other) == source || deb.IsKernel(name) && deb.IsKernel(p.Name))
	})
}

func (p *Plan) updatesPackage(pkg api.Package, all []api.Package) bool {
	return slices.ContainsFunc(p.update, func(name string) bool { return isNamed(name, pkg, all) })
}
