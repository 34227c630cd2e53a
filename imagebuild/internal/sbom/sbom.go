// Package sbom lists what is on a disk, in CycloneDX.
package sbom

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/google/uuid"
	purl "github.com/package-url/packageurl-go"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/internal/output"
	"github.com/nodekiln/nodekiln/internal/version"
)

// modules names each component as the databases of vulnerabilities do.
var modules = map[api.ComponentName]struct{ namespace, name string }{
	api.Containerd: {"github.com/containerd", "containerd"},
	api.Runc:       {"github.com/opencontainers", "runc"},
	api.CNI:        {"github.com/containernetworking", "plugins"},
	api.Kubelet:    {"k8s.io", "kubernetes"},
	api.Kubeadm:    {"k8s.io", "kubernetes"},
}

var (
	// vendorLine reads CATEGORY/NAME-VERSION::REPOSITORY.
	vendorLine = regexp.MustCompile(`(?m)^([\w+.-]+)/([\w+.-]+?)-(\d[\w.]*(?:-r\d+)?)(?:::\S+)?\r?$`)
	debArch    = regexp.MustCompile(`_([a-z0-9]+)\.deb$`)
)

// Encode has no time or random number in it, so one disk always has one SBOM.
func Encode(m output.Manifest, vendorList []byte) ([]byte, error) {
	system := cdx.Component{Type: cdx.ComponentTypeOS, BOMRef: "os", Name: string(m.Image.Distro), Version: m.Image.Release}
	if m.VendorDisk != nil {
		system.Version, system.Hashes = m.VendorDisk.Version, hashes(m.VendorDisk.SHA256)
	}
	parts := slices.Concat([]cdx.Component{system}, components(m), packages(m, vendorList))
	for _, image := range m.Images {
		for _, name := range image.Names {
			parts = append(parts, cdx.Component{Type: cdx.ComponentTypeContainer, Name: name, Hashes: hashes(image.SHA256)})
		}
	}
	for _, file := range m.System.Downloads {
		parts = append(parts, cdx.Component{
			Type: cdx.ComponentTypeFile, Name: file.Path, Hashes: hashes(file.SHA256),
			ExternalReferences: &[]cdx.ExternalReference{{Type: cdx.ERTypeDistribution, URL: file.URL}},
		})
	}
	bom := cdx.NewBOM()
	bom.SerialNumber = uuid.NewSHA1(uuid.NameSpaceURL, []byte("nodekiln.dev/sbom/"+m.Disk.SHA256)).URN()
	bom.Metadata = &cdx.Metadata{
		Tools: &cdx.ToolsChoice{
			Components: &[]cdx.Component{{Type: cdx.ComponentTypeApplication, Name: "nodekiln", Version: version.Version}},
		},

		Component: &cdx.Component{Type: cdx.ComponentTypeFile, BOMRef: "disk", Name: m.Image.Name, Hashes: hashes(m.Disk.SHA256)},
	}
	bom.Components = &parts
	var out bytes.Buffer
	if err := cdx.NewBOMEncoder(&out, cdx.BOMFileFormatJSON).SetPretty(true).SetEscapeHTML(false).EncodeVersion(bom,
		cdx.SpecVersion1_6); err != nil {
		return nil, fmt.Errorf("encoding the SBOM: %w", err)
	}
	return out.Bytes(), nil
}

func components(m output.Manifest) (parts []cdx.Component) {
	pins := m.Pinned()
	for _, name := range slices.Sorted(maps.Keys(pins)) {
		pin := pins[name]
		part := cdx.Component{
			Type: cdx.ComponentTypeApplication, BOMRef: string(name), Name: string(name), Version: pin.Version, Hashes: hashes(pin.SHA256),
		}
		if module, ok := modules[name]; ok {
			// From 2 on, a Go module's path ends in its major version.
			if major := pin.Version[:1]; major > "1" {
				module.namespace, module.name = module.namespace+"/"+module.name, "v"+major
			}
			part.PackageURL = purl.NewPackageURL(purl.TypeGolang, module.namespace, module.name, "v"+pin.Version, nil, "").ToString()
		}
		parts = append(parts, part)
	}
	return parts
}

func packages(m output.Manifest, vendorList []byte) (parts []cdx.Component) {
	library := func(name, version string, url *purl.PackageURL) cdx.Component {
		return cdx.Component{
			Type: cdx.ComponentTypeLibrary, BOMRef: url.ToString(), Name: name, Version: version, PackageURL: url.ToString(),
		}
	}
	for _, p := range m.Packages {
		qualifiers := map[string]string{"arch": string(m.Image.Arch), "distro": string(m.Image.Distro) + "-" + m.Image.Release}
		if arch := debArch.FindStringSubmatch(p.Path); arch != nil {
			qualifiers["arch"] = arch[1]
		}
		part := library(p.Name, p.Version,
			purl.NewPackageURL(purl.TypeDebian, string(m.Image.Distro), p.Name, p.Version, purl.QualifiersFromMap(qualifiers), ""))
		part.Hashes = hashes(p.SHA256)
		parts = append(parts, part)
	}
	for _, line := range vendorLine.FindAllStringSubmatch(string(vendorList), -1) {
		parts = append(parts, library(line[1]+"/"+line[2], line[3], purl.NewPackageURL("ebuild", line[1], line[2], line[3], nil, "")))
	}
	return parts
}

func hashes(sha256 string) *[]cdx.Hash {
	return &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: sha256}}
}
