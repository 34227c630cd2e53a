package apt

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// Keyring is where a node's apt finds the keys of archive.keyring.
const Keyring = "/etc/apt/keyrings/nodekiln.gpg"

// Sources returns the files by which a node's apt reads the Image's repositories.
func Sources(p *project.Project, recipe distros.Apt, m Mirrors) ([]filetree.Entry, error) {
	keyring := recipe.Keyring
	if p.Image.Archive.Keyring != "" {
		keyring = Keyring
	}
	return sourcesUnder("", keyring, p, recipe.Suite, m)
}

// sourcesUnder is for an apt that has those files under root, and the distro's keys in keyring.
func sourcesUnder(root, keyring string, p *project.Project, suite string, m Mirrors) (files []filetree.Entry, err error) {
	for i, r := range p.Image.Repositories {
		stanza := func(url, suites, keys string) string {
			text := fmt.Sprintf("Types: deb\nURIs: %s\nSuites: %s\nSigned-By: %s\n", url, suites, keys)
			if r.Components != nil {
				text += "Components: " + strings.Join(r.Components, " ") + "\n"
			}
			return text
		}
		var text string
		switch {
		case r.URL != "":
			keys, err := p.RepositoryKeys(i)
			if err != nil {
				return nil, err
			}
			file := filetree.File("/etc/apt/keyrings/nodekiln-"+r.Name+".gpg", string(keys))
			files, text = append(files, file), stanza(m.others[r.Name], cmp.Or(r.Suite, suite), root+file.Path)
		case r.Suite == "" || r.Suite == suite:
			text = stanza(m.Main, suite+" "+suite+"-updates", keyring) + "\n" + stanza(m.Security, suite+"-security", keyring)
		default:
			text = stanza(m.Main, r.Suite, keyring)
		}
		files = append(files, filetree.File("/etc/apt/sources.list.d/nodekiln-"+r.Name+".sources", text))
	}
	return files, nil
}
