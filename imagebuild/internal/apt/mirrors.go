// Package apt resolves and fetches a distro's packages, with no root and none of the host's apt settings.
package apt

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// Needs lists the programs that this package runs.
var Needs = []tool.Need{{Name: "mmdebstrap", Package: "mmdebstrap"}, {Name: "apt-get", Package: "apt"}, {Name: "dpkg-deb", Package: "dpkg"}}

// Mirrors holds the base URL of each archive.
type Mirrors struct {
	Main, Security string

	snapshot snapshot
	// others holds the URLs of the Image's repositories by their names, and files the paths of its own packages.
	others map[string]string
	files  []string
}

// MirrorsOf returns all places that a disk's packages come from. It needs no network.
func MirrorsOf(ctx context.Context, p *project.Project, target project.Target) (Mirrors, error) {
	m, err := FindMirrors(ctx, target.Recipe.Apt, p.Archive(target.Arch))
	m.others = map[string]string{}
	for _, r := range p.Image.Repositories {
		if r.URL != "" {
			m.others[r.Name] = strings.TrimRight(strings.ReplaceAll(r.URL, "{arch}", string(target.Arch)), "/")
		}
	}
	m.files = p.PackageFiles(target.Arch)
	return m, err
}

// FindMirrors fills in what the spec leaves out with the recipe's defaults, or mmdebstrap's. It needs no network.
func FindMirrors(ctx context.Context, recipe distros.Apt, chosen api.Archive) (Mirrors, error) {
	m, suite := Mirrors{
		Main: cmp.Or(chosen.URL, recipe.Mirror), Security: cmp.Or(chosen.SecurityURL, recipe.SecurityMirror),
		snapshot: snapshot{chosen.SnapshotURL, recipe.SnapshotByHash},
	}, recipe.Suite
	// The names of a private mirror's packages go to no public service.
	if chosen.URL == "" && chosen.SnapshotURL == "" {
		m.snapshot.url = recipe.Snapshot
	}
	// An archive that holds its security suite too needs only one mirror.
	if chosen.URL != "" && chosen.SecurityURL == "" && recipe.SecurityInMain {
		m.Security = m.Main
	}
	if m.Main != "" && m.Security != "" {
		return m, nil
	}
	// Hooks print to standard error.
	out, err := tool.Command(ctx, "mmdebstrap", "--quiet", "--mode=chrootless", "--variant=extract", "--format=null",
		"--skip=update,check/signed-by,check/chrootless", `--setup-hook=cat "$1/etc/apt/sources.list"`, suite).CombinedOutput()
	if err != nil {
		return Mirrors{}, fmt.Errorf("asking for the default mirrors: %w: %s", err, tool.Tail(string(out), 3))
	}
	for line := range strings.Lines(string(out)) {
		words := strings.Fields(line)
		for i := 1; i < len(words); i++ {
			switch words[i] {
			case suite:
				m.Main = cmp.Or(m.Main, words[i-1])
			case suite + "-security":
				m.Security = cmp.Or(m.Security, words[i-1])
			}
		}
	}
	if m.Main == "" || m.Security == "" {
		return m, fmt.Errorf("this mmdebstrap knows no mirrors for %s; update it, or set archive.url and archive.securityURL", suite)
	}
	return m, nil
}

// urls returns that of each archive, by the name that a lock has for it.
func (m Mirrors) urls() map[string]string {
	urls := map[string]string{api.MainArchive: m.Main, api.SecurityArchive: m.Security}
	maps.Copy(urls, m.others)
	return urls
}

// locate returns the archive whose URL covers most of a location, and the path in it. Both are empty if there is none.
func (m Mirrors) locate(location string) (archive, path string) {
	urls := m.urls()
	for _, name := range append([]string{api.MainArchive}, slices.Sorted(maps.Keys(urls))...) {
		if rest, found := strings.CutPrefix(location, urls[name]+"/"); found && (archive == "" || len(rest) < len(path)) {
			archive, path = name, rest
		}
	}
	return archive, path
}
