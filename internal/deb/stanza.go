// Package deb reads what dpkg and apt say of packages, and orders their versions.
package deb

import (
	"bufio"
	"cmp"
	"net/textproto"
	"strings"
)

// Stanza describes one version of a package.
type Stanza textproto.MIMEHeader

// Stanzas reads an archive's index, dpkg's status, or a package's control file.
func Stanzas(text string) (stanzas []Stanza) {
	for block := range strings.SplitSeq(text, "\n\n") {
		// The fields before a line that it cannot read are enough.
		header, _ := textproto.NewReader(bufio.NewReader(strings.NewReader(block + "\n\n"))).ReadMIMEHeader()
		if header.Get("Package") != "" {
			stanzas = append(stanzas, Stanza(header))
		}
	}
	return stanzas
}

// Field returns one as a single line, or nothing.
func (s Stanza) Field(name string) string { return textproto.MIMEHeader(s).Get(name) }

// Name returns the package's.
func (s Stanza) Name() string { return s.Field("Package") }

// Version returns the package's.
func (s Stanza) Version() string { return s.Field("Version") }

// Roles lists the package's name, and the names that it provides.
func (s Stanza) Roles() []string {
	roles := []string{s.Name()}
	for provided := range strings.SplitSeq(s.Field("Provides"), ",") {
		if name, _ := firstRelation(provided); name != "" {
			roles = append(roles, name)
		}
	}
	return roles
}

// Needs lists what the package depends on. Each entry holds the names of which one will do.
func (s Stanza) Needs() (needs [][]string) {
	for relation := range strings.SplitSeq(s.Field("Pre-Depends")+","+s.Field("Depends"), ",") {
		var choices []string
		for choice := range strings.SplitSeq(relation, "|") {
			if name, _ := firstRelation(choice); name != "" {
				choices = append(choices, name)
			}
		}
		if choices != nil {
			needs = append(needs, choices)
		}
	}
	return needs
}

// firstRelation reads `NAME`, `NAME (VERSION)` or `NAME:ARCH (= VERSION)`.
func firstRelation(list string) (name, version string) {
	first, _, _ := strings.Cut(list, ",")
	name, version, _ = strings.Cut(first, "(")
	name, _, _ = strings.Cut(strings.TrimSpace(name), ":")
	return name, strings.Trim(version, "<=> )")
}

// IsPresent is false for an entry of dpkg's status whose files are gone.
func (s Stanza) IsPresent() bool {
	status := s.Field("Status")
	return !strings.HasSuffix(status, " config-files") && !strings.HasSuffix(status, " not-installed")
}

// Package is one that is installed, as scanners and advisories know it.
type Package struct {
	Name          string `json:"name"`
	Version       string `json:"version"`
	Arch          string `json:"arch"`
	Source        string `json:"source"`
	SourceVersion string `json:"sourceVersion"`
}

// Package returns the stanza's. Advisories for a signed kernel or boot loader go by the source that was signed.
func (s Stanza) Package() Package {
	source, version := firstRelation(s.Field("Source"))
	if strings.Contains(source, "-signed") {
		if signed, signedVersion := firstRelation(s.Field("Built-Using")); signed != "" {
			source, version = signed, signedVersion
		}
	}
	return Package{s.Name(), s.Version(), s.Field("Architecture"), cmp.Or(source, s.Name()), cmp.Or(version, s.Version())}
}

// Installed returns the packages of dpkg's status.
func Installed(status []Stanza) (packages []Package) {
	for _, s := range status {
		if s.IsPresent() {
			packages = append(packages, s.Package())
		}
	}
	return packages
}
