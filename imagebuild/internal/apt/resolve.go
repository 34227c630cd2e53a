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
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Query asks for some packages with all that they need.
type Query struct {
	Recipe distros.Apt
	// Keyring, if set, holds the keys to trust in place of the recipe's.
	Keyring []byte
	Mirrors Mirrors
	Arch    api.Arch
	Want    []string
	// Keep holds the versions to prefer over the archive's.
	Keep []api.Package
}

// UnknownError lists wanted names that no archive has.
type UnknownError struct{ Names []string }

func (e *UnknownError) Error() string { return "the archive has no " + strings.Join(e.Names, ", ") }

// Resolve has apt verify the archives' signatures and choose the packages of a new system.
func Resolve(ctx context.Context, q Query, blobs fetch.Cache, progress io.Writer) ([]api.Package, error) {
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
		return nil, fmt.Errorf("configuring apt: %w", err)
	}
	run := func(program string, args ...string) (string, error) {
		cmd := tool.Command(ctx, program, args...)
		cmd.Dir, cmd.Env = dir, append(cmd.Env, "APT_CONFIG=apt.conf")
		return tool.Output(cmd)
	}
	if _, err := run("apt-get", "update", "--error-on=any"); err != nil {
		return nil, fmt.Errorf("reading the package lists: %w; "+
			"check the network and `archive`, and if a key is missing, set archive.keyring", err)
	}
	// Asked first, because apt-get would read an unknown name as a pattern.
	known, err := run("apt-cache", "pkgnames")
	if err != nil {
		return nil, err
	}
	names := strings.Fields(known)
	if unknown := slices.DeleteFunc(slices.Clone(q.Want),
		func(name string) bool { return slices.Contains(names, name) }); len(unknown) > 0 {
		return nil, &UnknownError{unknown}
	}
	out, err := run("apt-get", append([]string{"install", "--print-uris", "--yes", "--quiet", "?essential"}, q.Want...)...)
	if err != nil {
		return nil, exit.Refuse("choosing packages: %w\n%s\nremove the package at fault or, if it needs newer versions, "+
			"run `nodekiln lock --update packages`", err, tool.Tail(out, 8))
	}
	return q.parse(out)
}

func (q Query) configure(dir string) error {
	// Through /proc, so that no character of the cache's path needs quoting.
	const here = "/proc/self/cwd"
	keyring, suite := q.Recipe.Keyring, q.Recipe.Suite
	if q.Keyring != nil {
		keyring = here + "/keyring.gpg"
	}
	source := func(mirror, suite string) string {
		return fmt.Sprintf("deb [signed-by=%s] %s %s %s\n", keyring, mirror, suite, strings.Join(q.Recipe.Components, " "))
	}
	sources := source(q.Mirrors.Main, suite) + source(q.Mirrors.Main, suite+"-updates") + source(q.Mirrors.Security, suite+"-security")
	files := map[string]string{
		"apt.conf": fmt.Sprintf(`Dir %[1]q; Dir::State::Status "%[1]s/status"; APT::Architecture %[2]q; APT::Architectures { %[2]q; };
APT::Install-Recommends "false"; APT::Sandbox::User "root"; Acquire::Languages "none"; Acquire::Retries "2"; Acquire::ForceHash "SHA256";
APT::Get::Always-Include-Phased-Updates "true";
`, here, q.Arch),
		"keyring.gpg":          string(q.Keyring),
		"status":               "",
		"etc/apt/sources.list": sources + "deb [trusted=yes] copy:" + here + "/kept ./\n",
		"etc/apt/preferences":  "Package: *\nPin: origin \"\"\nPin-Priority: 1001\n",
	}
	for _, sub := range []string{
		"etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists/partial", "var/cache/apt/archives/partial",
	} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o755); err != nil {
			return err
		}
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// uriLine reads 'URL' NAME_VERSION_ARCH.deb SIZE SHA256:DIGEST.
var uriLine = regexp.MustCompile(`(?m)^'(\S+)' ([^_\s]+)_([^_\s]+)_\S+ \d+ ?(?:SHA256:([0-9a-f]{64}))?`)

func (q Query) parse(out string) ([]api.Package, error) {
	var packages []api.Package
	for _, line := range uriLine.FindAllStringSubmatch(out, -1) {
		location, errURL := url.PathUnescape(line[1])
		version, errVersion := url.PathUnescape(line[3])
		p := api.Package{Name: line[2], Version: version, SHA256: line[4]}
		kept := slices.IndexFunc(q.Keep, func(k api.Package) bool { return k.SHA256 == p.SHA256 })
		inMain, isMain := strings.CutPrefix(location, q.Mirrors.Main+"/")
		inSecurity, isSecurity := strings.CutPrefix(location, q.Mirrors.Security+"/")
		switch {
		case errURL != nil || errVersion != nil || p.SHA256 == "":
			return nil, fmt.Errorf("apt gives no SHA-256 for %s; use an archive that publishes one", p.Name)
		case kept >= 0:
			p = q.Keep[kept]
		case isSecurity && (!isMain || len(inSecurity) < len(inMain)):
			p.Archive, p.Path = securityArchive, inSecurity
		case isMain:
			p.Archive, p.Path = mainArchive, inMain
		default:
			return nil, fmt.Errorf("apt takes %s from %s, outside both mirrors; write `archive` as apt spells it", p.Name, location)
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
