// Package apt resolves and fetches a distro's packages, with no root and none of the host's apt settings.
package apt

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/command/tool"
)

// The archives that a locked package can name.
const (
	mainArchive     = "main"
	securityArchive = "security"
)

// Needs lists the programs that this package runs.
var Needs = []tool.Need{{Name: "mmdebstrap", Package: "mmdebstrap"}, {Name: "apt-get", Package: "apt"}, {Name: "dpkg-deb", Package: "dpkg"}}

// Mirrors holds the base URL of each archive.
type Mirrors struct {
	Main, Security string

	snapshot snapshot
}

// FindMirrors fills in what the spec leaves out with the recipe's defaults, or mmdebstrap's. It needs no network.
func FindMirrors(ctx context.Context, recipe distros.Apt, chosen api.Archive) (Mirrors, error) {
	m, suite := Mirrors{
		cmp.Or(chosen.URL, recipe.Mirror), cmp.Or(chosen.SecurityURL, recipe.SecurityMirror),
		snapshot{chosen.SnapshotURL, recipe.SnapshotByHash},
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

func (m Mirrors) url(p api.Package) string {
	if p.Archive == securityArchive {
		return m.Security + "/" + p.Path
	}
	return m.Main + "/" + p.Path
}
