// Package dpkg reads the database of a machine's packages, and runs dpkg and apt on it.
package dpkg

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/deb"
)

const (
	dir = "/var/lib/dpkg"
	// StatusFile changes with each run of dpkg.
	StatusFile = dir + "/status"
)

// Database is what was installed when it was read.
type Database struct {
	// All is in order of name, and Native holds those of the machine's own architecture.
	All    []deb.Stanza
	Native map[string]deb.Stanza

	machine *machine.Machine
	arch    api.Arch
	text    string
}

// Read returns an empty Database where there is no dpkg.
func Read(m *machine.Machine, arch api.Arch) (*Database, error) {
	text, err := m.ReadFile(StatusFile)
	if err != nil {
		return nil, fmt.Errorf("reading dpkg's database: %w", err)
	}
	db := &Database{Native: map[string]deb.Stanza{}, machine: m, arch: arch, text: string(text)}
	db.All = slices.DeleteFunc(deb.Stanzas(db.text), func(s deb.Stanza) bool { return !s.IsPresent() })
	for _, s := range db.All {
		if db.isNative(s) {
			db.Native[s.Name()] = s
		}
	}
	return db, nil
}

func (db *Database) isNative(s deb.Stanza) bool {
	return s.Field("Architecture") == string(db.arch) || s.Field("Architecture") == "all"
}

// Version is empty for a package that is not there.
func (db *Database) Version(name string) string { return db.Native[name].Version() }

// Argument names an installed package to dpkg, which may have it for two architectures.
func (db *Database) Argument(name string) string {
	if s := db.Native[name]; s.Field("Multi-Arch") == "same" {
		return name + ":" + s.Field("Architecture")
	}
	return name
}

// IsConfigured reports whether dpkg has finished with a package, but for its triggers.
func (db *Database) IsConfigured(name string) bool { return isConfigured(db.Native[name]) }

func isConfigured(s deb.Stanza) bool {
	return strings.HasSuffix(s.Field("Status"), " ok installed") || strings.Contains(s.Field("Status"), " ok triggers-")
}

// IsHeld reports whether someone has run `apt-mark hold` on a package.
func (db *Database) IsHeld(name string) bool {
	return strings.HasPrefix(db.Native[name].Field("Status"), "hold ")
}

// CheckClean returns an error while dpkg is at work, or was cut short.
func (db *Database) CheckClean() error {
	const remedy = "; if that lasts, run `dpkg --configure --pending`"
	if notes, _ := os.ReadDir(db.machine.Path(dir + "/updates")); len(notes) > 0 { // with no folder there are none
		return errors.New("dpkg has not finished its last run" + remedy)
	}
	for _, s := range db.All {
		if !isConfigured(s) {
			return fmt.Errorf("dpkg has not finished with %s%s", s.Name(), remedy)
		}
	}
	return nil
}

// infoFile names one of the files that dpkg keeps of a package.
func infoFile(s deb.Stanza, kind string) string {
	if s.Field("Multi-Arch") == "same" {
		return fmt.Sprintf("%s/info/%s:%s.%s", dir, s.Name(), s.Field("Architecture"), kind)
	}
	return fmt.Sprintf("%s/info/%s.%s", dir, s.Name(), kind)
}

func (db *Database) lines(file string) ([]string, error) {
	text, err := db.machine.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("reading dpkg's database: %w", err)
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' }), nil
}

// Files lists a package's files and folders, by the paths that it has for them.
func (db *Database) Files(s deb.Stanza) ([]string, error) { return db.lines(infoFile(s, "list")) }

// Merged returns the one path of a file that has two where /usr is merged.
func Merged(path string) string {
	for _, top := range []string{"/bin/", "/sbin/", "/lib/", "/lib64/"} {
		if strings.HasPrefix(path, top) {
			return "/usr" + path
		}
	}
	return path
}

// Owners returns the package of each of those merged paths that has one.
func (db *Database) Owners(paths map[string]bool) (map[string]string, error) {
	owners := map[string]string{}
	if len(paths) == 0 {
		return owners, nil
	}
	for _, s := range db.All {
		files, err := db.Files(s)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			if file = Merged(file); paths[file] {
				owners[file] = s.Name()
			}
		}
	}
	return owners, nil
}

// diverted returns where the files of a package lie that another package, or the administrator, has moved aside.
func (db *Database) diverted(name string) (map[string]string, error) {
	lines, err := db.lines(dir + "/diversions")
	moved := map[string]string{}
	for entry := range slices.Chunk(lines, 3) {
		if len(entry) == 3 && entry[2] != name {
			moved[entry[0]] = entry[1]
		}
	}
	return moved, err
}

var conffileEntry = regexp.MustCompile(`^(.+) ([0-9a-f]{32}|newconffile)( obsolete| remove-on-upgrade)*$`)

// conffiles returns the MD5 with which each of a package's configuration files came. One that it no longer ships has none.
func conffiles(s deb.Stanza) map[string]string {
	sums := map[string]string{}
	// The field's lines are joined, and each begins with its path.
	for entry := range strings.SplitSeq(" "+s.Field("Conffiles"), " /") {
		if found := conffileEntry.FindStringSubmatch(entry); found != nil && found[3] == "" {
			sums["/"+found[1]] = found[2]
		} else if found != nil {
			sums["/"+found[1]] = ""
		}
	}
	return sums
}
