package api

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const maxExtends = 16

// origin is a field as its own file has it.
type origin struct {
	doc   Document
	field string
}

// extend lays the Image over the one that it names, and reports whether it could.
func (p parser) extend(c *checker, image *Image) bool {
	file := image.Extends
	if !filepath.IsAbs(file) {
		file = filepath.Join(filepath.Dir(c.doc.file), file)
	}
	p.extenders = append(slices.Clone(p.extenders), filepath.Clean(c.doc.file))
	if slices.Contains(p.extenders, file) {
		c.add("extends", "makes a loop: "+strings.Join(append(p.extenders, file), " extends "), "remove one of those")
		return false
	} else if len(p.extenders) > maxExtends {
		c.add("extends", fmt.Sprintf("is over %d deep", maxExtends), "merge some of the files, or remove a loop of links")
		return false
	}
	doc, err := p.readBase(file)
	if problems, inBase := errors.AsType[Problems](err); inBase {
		c.problems = append(c.problems, problems...)
		return false
	} else if err != nil {
		c.add("extends", err.Error(), "name the file of one Image, relative to this one")
		return false
	}
	base, _ := doc.Object.(*Image) // readBase has checked that
	base.moveTo(path.Dir(image.Extends))
	m := merge{own: c.doc, base: doc, origins: map[string]origin{}}
	m.images(image, base)
	c.doc.origins = m.origins
	return true
}

func (p parser) readBase(file string) (Document, error) {
	content, err := p.open(file)
	if err != nil {
		return Document{}, err
	}
	defer content.Close()
	docs, err := p.parse(file, content)
	if err != nil {
		return Document{}, err
	}
	docs = slices.DeleteFunc(docs, func(doc Document) bool {
		_, isImage := doc.Object.(*Image)
		return !isImage
	})
	if len(docs) != 1 {
		return Document{}, fmt.Errorf("%s holds %d Images", file, len(docs))
	}
	return docs[0], nil
}

// moveTo rewrites each relative path, so that it leads to the same file from an Image that finds this one in dir.
func (i *Image) moveTo(dir string) {
	move := func(file *string) {
		if *file != "" && dir != "." && !path.IsAbs(*file) && !strings.Contains(*file, "://") {
			*file = path.Join(dir, *file)
		}
	}
	moveImage := func(source *string) {
		if IsImageArchive(*source) {
			if move(source); !IsImageArchive(*source) {
				*source = "./" + *source
			}
		}
	}
	for name, component := range i.Components {
		move(&component.URL)
		i.Components[name] = component
	}
	for name, provider := range i.CredentialProviders {
		move(&provider.URL)
		i.CredentialProviders[name] = provider
	}
	for handler, runtime := range i.Runtimes {
		move(&runtime.URL)
		i.Runtimes[handler] = runtime
	}
	for n := range i.Hooks {
		move(&i.Hooks[n].Source)
		for input := range i.Hooks[n].Inputs {
			move(&i.Hooks[n].Inputs[input])
		}
	}
	move(&i.Kernel.SigningKey)
	move(&i.Kernel.SigningCertificate)
	moveImage(&i.SandboxImage)
	for n := range i.Images {
		moveImage(&i.Images[n])
	}
	for n := range i.Packages {
		if IsPackageFile(i.Packages[n]) {
			move(&i.Packages[n])
		}
	}
	for n := range i.Repositories {
		move(&i.Repositories[n].Key)
	}
	for n := range i.Files {
		move(&i.Files[n].Source)
	}
	move(&i.Archive.Keyring)
	move(&i.Mirror)
}

type merge struct {
	own, base Document
	origins   map[string]origin
}

// images leaves out the name, since disks are published and pruned by it.
func (m merge) images(own, base *Image) {
	mergeText(m, "distro", &own.Distro, base.Distro)
	mergeText(m, "release", &own.Release, base.Release)
	mergeText(m, "sandboxImage", &own.SandboxImage, base.SandboxImage)
	mergeText(m, "mirror", &own.Mirror, base.Mirror)
	mergeText(m, "archive.url", &own.Archive.URL, base.Archive.URL)
	mergeText(m, "archive.securityURL", &own.Archive.SecurityURL, base.Archive.SecurityURL)
	mergeText(m, "archive.snapshotURL", &own.Archive.SnapshotURL, base.Archive.SnapshotURL)
	mergeText(m, "archive.keyring", &own.Archive.Keyring, base.Archive.Keyring)
	mergeText(m, "hardening", &own.Hardening, base.Hardening)
	m.kernels(&own.Kernel, base.Kernel)
	mergeWhole(m, "platforms", &own.Platforms, base.Platforms)
	mergeWhole(m, "archs", &own.Archs, base.Archs)
	mergeByName(m, "components", &own.Components, base.Components)
	mergeByName(m, "credentialProviders", &own.CredentialProviders, base.CredentialProviders)
	mergeByName(m, "runtimes", &own.Runtimes, base.Runtimes)
	mergeByName(m, "sysctls", &own.Sysctls, base.Sysctls)
	mergeList(m, "trustedCAs", &own.TrustedCAs, base.TrustedCAs, asString)
	mergeList(m, "units", &own.Units, base.Units, Unit.fullName)
	mergeList(m, "users", &own.Users, base.Users, func(u User) string { return u.Name })
	mergeList(m, "hooks", &own.Hooks, base.Hooks, func(h Hook) string { return h.Name })
	mergeList(m, "images", &own.Images, base.Images, asString)
	mergeList(m, "allowShared", &own.AllowShared, base.AllowShared, asString)
	mergeList(m, "trustedKeys", &own.TrustedKeys, base.TrustedKeys, asString)
	mergeList(m, "files", &own.Files, base.Files, func(f File) string { return f.Path })
	mergeList(m, "repositories", &own.Repositories, base.Repositories, func(r Repository) string { return r.Name })
	mergeList(m, "packages", &own.Packages, base.Packages, func(entry string) string {
		name, _ := SplitPackage(entry)
		return name
	})
}

func (m merge) kernels(own *Kernel, base Kernel) {
	mergeText(m, "kernel.package", &own.Package, base.Package)
	mergeText(m, "kernel.signingKey", &own.SigningKey, base.SigningKey)
	mergeText(m, "kernel.signingCertificate", &own.SigningCertificate, base.SigningCertificate)
	mergeList(m, "kernel.args", &own.Args, base.Args, asString)
	mergeList(m, "kernel.modules", &own.Modules, base.Modules, asString)
	mergeList(m, "kernel.blockedModules", &own.BlockedModules, base.BlockedModules, asString)
}

func mergeText[T ~string](m merge, field string, own *T, base T) {
	if *own == "" && base != "" {
		*own, m.origins[field] = base, origin{m.base, field}
	}
}

func mergeWhole[T Platform | Arch](m merge, field string, own *[]T, base []T) {
	if len(*own) == 0 {
		*own, m.origins[field] = base, origin{m.base, field}
	}
}

// mergeByName takes a pin whole, since its version, URL and digest belong together.
func mergeByName[M ~map[K]T, K ~string, T Component | CredentialProvider | Runtime | SysctlValue](m merge, field string, own *M, base M) {
	merged := M{}
	maps.Copy(merged, *own)
	for name, value := range base {
		if _, isOwn := merged[name]; !isOwn {
			at := field + "." + string(name)
			merged[name], m.origins[at] = value, origin{m.base, at}
		}
	}
	*own = merged
}

// mergeList puts the base's items first, but for those with the same key as one of the Image's own.
func mergeList[T string | File | Repository | Unit | User | Hook](m merge, field string, own *[]T, base []T, key func(T) string) {
	var merged []T
	add := func(doc Document, n int, item T) {
		m.origins[index(field, len(merged))] = origin{doc, index(field, n)}
		merged = append(merged, item)
	}
	isOwn := map[string]bool{}
	for _, item := range *own {
		isOwn[key(item)] = true
	}
	for n, item := range base {
		if !isOwn[key(item)] {
			add(m.base, n, item)
		}
	}
	for n, item := range *own {
		add(m.own, n, item)
	}
	*own = merged
}
