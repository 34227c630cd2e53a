// Package sbom writes inventories in CycloneDX, in the terms that Trivy and grype each match advisories by.
package sbom

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/google/uuid"
	purl "github.com/package-url/packageurl-go"

	"github.com/nodekiln/nodekiln/internal/deb"
	"github.com/nodekiln/nodekiln/internal/inventory"
	"github.com/nodekiln/nodekiln/internal/version"
)

// Bill is what one SBOM describes.
type Bill struct {
	// Subject is the disk, the node or the pool, and Serial the text that its serial number is made from.
	Subject cdx.Component
	Serial  string
	// System is the operating system. All inventories are of it.
	System      cdx.Component
	Inventories []inventory.Inventory
	// Digests holds the SHA-256 of packages by their names, where that is known.
	Digests map[string]string
	More    []cdx.Component
}

// SystemOf describes an inventory's operating system.
func SystemOf(inv inventory.Inventory) cdx.Component {
	return cdx.Component{Type: cdx.ComponentTypeOS, Name: string(inv.Distro), Version: inv.Release}
}

// Hashes returns nil for no digest.
func Hashes(sha256 string) *[]cdx.Hash {
	if sha256 == "" {
		return nil
	}
	return &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: sha256}}
}

// graph holds each component once, and what holds it.
type graph struct {
	parts []cdx.Component
	holds map[string][]string
	known map[string]bool
}

func (g *graph) add(holder string, part cdx.Component) {
	if !g.known[part.BOMRef] {
		g.known[part.BOMRef], g.parts = true, append(g.parts, part)
	}
	g.holds[holder] = append(g.holds[holder], part.BOMRef)
}

// Encode has no time or random number in it, so one bill always has the same bytes.
func (b Bill) Encode() ([]byte, error) {
	g := graph{holds: map[string][]string{}, known: map[string]bool{}}
	b.System.BOMRef = "os"
	g.add(b.Subject.BOMRef, b.System)
	for _, inv := range b.Inventories {
		for _, program := range inv.Programs {
			holder := cdx.Component{
				Type: cdx.ComponentTypeApplication, BOMRef: fmt.Sprintf("%s@%.12s", program.Name, program.SHA256), Name: program.Name,
				Version: program.Version, Hashes: Hashes(program.SHA256),
			}
			g.add(b.Subject.BOMRef, holder)
			for _, module := range program.Modules {
				g.add(holder.BOMRef, ofModule(module))
			}
		}
		for _, p := range inv.InUse() {
			part := ofPackage(inv, p)
			part.Hashes = Hashes(b.Digests[p.Name])
			g.add(b.System.BOMRef, part)
		}
	}

	bom := cdx.NewBOM()
	bom.SerialNumber = uuid.NewSHA1(uuid.NameSpaceURL, []byte("nodekiln.dev/sbom/"+b.Serial)).URN()
	tool := cdx.Component{Type: cdx.ComponentTypeApplication, Name: "nodekiln", Version: version.Version}
	bom.Metadata = &cdx.Metadata{Tools: &cdx.ToolsChoice{Components: &[]cdx.Component{tool}}, Component: &b.Subject}
	bom.Components, bom.Dependencies = new(slices.Concat(g.parts, b.More)), &[]cdx.Dependency{}
	for _, part := range append([]cdx.Component{b.Subject}, g.parts...) {
		if held := slices.Compact(slices.Sorted(slices.Values(g.holds[part.BOMRef]))); held != nil {
			*bom.Dependencies = append(*bom.Dependencies, cdx.Dependency{Ref: part.BOMRef, Dependencies: &held})
		}
	}
	var out bytes.Buffer
	encoder := cdx.NewBOMEncoder(&out, cdx.BOMFileFormatJSON).SetPretty(true).SetEscapeHTML(false)
	if err := encoder.EncodeVersion(bom, cdx.SpecVersion1_6); err != nil {
		return nil, fmt.Errorf("encoding the SBOM: %w", err)
	}
	return out.Bytes(), nil
}

// Library describes a package of any kind.
func Library(name, version string, url *purl.PackageURL) cdx.Component {
	return cdx.Component{Type: cdx.ComponentTypeLibrary, BOMRef: url.ToString(), Name: name, Version: version, PackageURL: url.ToString()}
}

// ofModule puts the whole path in the name, where Trivy reads it. grype knows the standard library by its CPE.
func ofModule(m inventory.Module) cdx.Component {
	namespace, name := path.Split(m.Path)
	part := Library(m.Path, m.Version, purl.NewPackageURL(purl.TypeGolang, strings.TrimSuffix(namespace, "/"), name, m.Version, nil, ""))
	if m.Path == inventory.Stdlib {
		part.CPE = "cpe:2.3:a:golang:go:" + strings.TrimPrefix(m.Version, "v") + ":-:*:*:*:*:*:*"
	}
	return part
}

// ofPackage names the source twice: in the URL for grype, and in properties for Trivy.
func ofPackage(inv inventory.Inventory, p deb.Package) cdx.Component {
	qualifiers := map[string]string{"arch": p.Arch, "distro": string(inv.Distro) + "-" + inv.Release}
	if p.Source != p.Name || p.SourceVersion != p.Version {
		qualifiers["upstream"] = p.Source + "@" + p.SourceVersion
	}
	part := Library(p.Name, p.Version,
		purl.NewPackageURL(purl.TypeDebian, string(inv.Distro), p.Name, p.Version, purl.QualifiersFromMap(qualifiers), ""))
	part.Properties = &[]cdx.Property{
		{Name: "aquasecurity:trivy:SrcName", Value: p.Source}, {Name: "aquasecurity:trivy:SrcVersion", Value: p.SourceVersion},
	}
	return part
}
