package apt

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Query asks for the packages of a recipe and of an Image, with all that they need.
type Query struct {
	Project *project.Project
	Target  project.Target
	Mirrors Mirrors
	// Keep holds the versions to prefer over the archive's.
	Keep []api.Package
}

// workspace is a folder that holds all of apt's config and state.
type workspace struct {
	run func(program string, args ...string) (string, error)
}

// Resolve has apt verify the archives' signatures and choose the packages of a new system.
func Resolve(ctx context.Context, q Query, progress io.Writer) ([]api.Package, error) {
	entries, err := q.pinFiles(ctx)
	if err != nil {
		return nil, err
	}
	blobs := q.Project.Blobs
	if err := os.MkdirAll(blobs.Dir, 0o755); err != nil {
		return nil, fmt.Errorf("making the cache: %w; set NODEKILN_CACHE to a folder that you can write", err)
	}
	dir, err := os.MkdirTemp(blobs.Dir, ".partial-")
	if err != nil {
		return nil, fmt.Errorf("writing to the cache: %w; set NODEKILN_CACHE to a folder that you can write", err)
	}
	defer os.RemoveAll(dir)
	if _, err := Repo(ctx, filepath.Join(dir, "kept"), q.Keep, q.Mirrors, blobs, progress); err != nil {
		return nil, err
	}
	if err := q.configure(dir); err != nil {
		return nil, err
	}
	a := workspace{run: func(program string, args ...string) (string, error) {
		cmd := tool.Command(ctx, program, args...)
		cmd.Dir, cmd.Env = dir, append(cmd.Env, "APT_CONFIG=apt.conf")
		return tool.Output(cmd)
	}}
	if _, err := a.run("apt-get", "update", "--error-on=any"); err != nil {
		return nil, fmt.Errorf("reading the package lists: %w; "+
			"check the network, `archive` and `repositories`, and if a key is missing, set archive.keyring or the repository's key", err)
	}
	if kernel := q.Project.Image.Kernel.PackageFor(q.Target.Arch); kernel != "" {
		entries = append(entries, kernel)
	}
	packages, err := q.install(a, entries)
	if err != nil || !slices.ContainsFunc(packages, func(p api.Package) bool { return distros.IsDKMSModule(p.Name) }) {
		return packages, err
	}
	// No DKMS package depends on the headers of the kernel that it will be compiled for.
	return q.install(a, append(entries, q.Target.Recipe.Apt.Headers()))
}

func (q *Query) install(a workspace, entries []string) ([]api.Package, error) {
	wanted, err := a.choose(q.Target.Recipe.Apt.Packages, entries)
	if err != nil {
		return nil, err
	}
	out, err := a.run("apt-get", append([]string{"install", "--print-uris", "--yes", "--quiet", "?essential"}, wanted...)...)
	if err != nil {
		return nil, exit.Refuse("choosing packages: %w\n%s\nremove the package at fault or, if it needs newer versions, "+
			"run `nodekiln lock --update packages`", err, tool.Tail(out, 8))
	}
	return q.parse(out)
}

// pinFiles adds the Image's own packages to those to keep, and returns its entries with NAME=VERSION in place of each path.
func (q *Query) pinFiles(ctx context.Context) ([]string, error) {
	entries := slices.DeleteFunc(slices.Clone(q.Project.Image.Packages), api.IsPackageFile)
	for _, file := range q.Mirrors.files {
		pin, err := pinFile(ctx, file)
		if err != nil {
			return nil, err
		}
		q.Keep = append(slices.DeleteFunc(slices.Clone(q.Keep), func(p api.Package) bool { return p.Name == pin.Name }), pin)
		entries = append(entries, pin.Name+"="+pin.Version)
	}
	return entries, nil
}

func (q *Query) configure(dir string) error {
	// Through /proc, so that no character of the cache's path needs quoting.
	const here = "/proc/self/cwd"
	recipe := q.Target.Recipe.Apt
	keyring, suite := recipe.Keyring, recipe.Suite
	keys, errKeys := q.Project.Keyring()
	if keys != nil {
		keyring = here + "/keyring.gpg"
	}
	more, errMore := sourcesUnder(here, keyring, q.Project, suite, q.Mirrors)
	if err := cmp.Or(errKeys, errMore); err != nil {
		return err
	}
	source := func(mirror, suite string) string {
		return fmt.Sprintf("deb [signed-by=%s] %s %s %s\n", keyring, mirror, suite, strings.Join(recipe.Components, " "))
	}
	sources := source(q.Mirrors.Main, suite) + source(q.Mirrors.Main, suite+"-updates") + source(q.Mirrors.Security, suite+"-security")
	files := map[string]string{
		"apt.conf": fmt.Sprintf(`Dir %[1]q; Dir::State::Status "%[1]s/status"; APT::Architecture %[2]q; APT::Architectures { %[2]q; };
APT::Install-Recommends "false"; APT::Sandbox::User "root"; Acquire::Languages "none"; Acquire::Retries "2"; Acquire::ForceHash "SHA256";
APT::Get::Always-Include-Phased-Updates "true";
`, here, q.Target.Arch),
		"keyring.gpg":          string(keys),
		"status":               "",
		"etc/apt/sources.list": sources + "deb [trusted=yes] copy:" + here + "/kept ./\n",
		"etc/apt/preferences":  "Package: *\nPin: origin \"\"\nPin-Priority: 1001\n",
	}
	for _, file := range more {
		files[file.Path] = string(file.Content)
	}
	for _, sub := range []string{
		"etc/apt/keyrings", "etc/apt/sources.list.d",
		"etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists/partial", "var/cache/apt/archives/partial",
	} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o755); err != nil {
			return fmt.Errorf("configuring apt: %w", err)
		}
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			return fmt.Errorf("configuring apt: %w", err)
		}
	}
	return nil
}

// uriLine reads 'URL' NAME_VERSION_ARCH.deb SIZE SHA256:DIGEST.
var uriLine = regexp.MustCompile(`(?m)^'(\S+)' ([^_\s]+)_([^_\s]+)_\S+ \d+ ?(?:SHA256:([0-9a-f]{64}))?`)

func (q *Query) parse(out string) ([]api.Package, error) {
	var packages []api.Package
	for _, line := range uriLine.FindAllStringSubmatch(out, -1) {
		location, errURL := url.PathUnescape(line[1])
		version, errVersion := url.PathUnescape(line[3])
		p := api.Package{Name: line[2], Version: version, SHA256: line[4]}
		kept := slices.IndexFunc(q.Keep, func(k api.Package) bool { return k.SHA256 == p.SHA256 })
		p.Archive, p.Path = q.Mirrors.locate(location)
		switch {
		case errURL != nil || errVersion != nil || p.SHA256 == "":
			return nil, fmt.Errorf("apt gives no SHA-256 for %s; use an archive that publishes one", p.Name)
		case kept >= 0:
			p = q.Keep[kept]
		case p.Archive == "":
			return nil, fmt.Errorf("apt takes %s from %s, outside every archive; write their URLs as apt spells them", p.Name, location)
		}
		// A flat archive spells its paths with "./".
		p.Path = path.Clean(p.Path)
		if !fs.ValidPath(p.Path) {
			return nil, fmt.Errorf("the archive lists %s at %q, outside itself; use another mirror", p.Name, p.Path)
		}
		packages = append(packages, p)
	}
	slices.SortFunc(packages, func(a, b api.Package) int { return cmp.Compare(a.Name, b.Name) })
	return packages, nil
}
