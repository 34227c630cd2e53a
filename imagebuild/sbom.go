package imagebuild

import (
	"fmt"
	"io/fs"
	"regexp"

	cdx "github.com/CycloneDX/cyclonedx-go"
	purl "github.com/package-url/packageurl-go"

	"github.com/nodekiln/nodekiln/imagebuild/internal/output"
	"github.com/nodekiln/nodekiln/internal/deb"
	"github.com/nodekiln/nodekiln/internal/inventory"
	"github.com/nodekiln/nodekiln/internal/sbom"
)

// vendorLine reads CATEGORY/NAME-VERSION::REPOSITORY.
var vendorLine = regexp.MustCompile(`(?m)^([\w+.-]+)/([\w+.-]+?)-(\d[\w.]*(?:-r\d+)?)(?:::\S+)?\r?$`)

// encodeSBOM takes the packages from the base's own root, since a lock names no sources. A vendor's disk has a list in place of that.
func encodeSBOM(m output.Manifest, programs []inventory.Program, root fs.FS, vendorList []byte) ([]byte, error) {
	inv := inventory.Inventory{Distro: m.Image.Distro, Release: m.Image.Release, Programs: programs}
	if root != nil {
		status, err := fs.ReadFile(root, "var/lib/dpkg/status")
		if err != nil {
			return nil, fmt.Errorf("listing the base's packages: %w", err)
		}
		inv.Packages = deb.Installed(deb.Stanzas(string(status)))
	}
	bill := sbom.Bill{
		Subject: cdx.Component{
			Type: cdx.ComponentTypeFile, BOMRef: "disk", Name: m.Image.Name, Version: m.Image.Build, Hashes: sbom.Hashes(m.Disk.SHA256),
		},
		Serial: m.Disk.SHA256, System: sbom.SystemOf(inv), Inventories: []inventory.Inventory{inv}, Digests: map[string]string{},
	}
	if m.VendorDisk != nil {
		bill.System.Version, bill.System.Hashes = m.VendorDisk.Version, sbom.Hashes(m.VendorDisk.SHA256)
	}
	for _, p := range m.Packages {
		bill.Digests[p.Name] = p.SHA256
	}
	for _, line := range vendorLine.FindAllStringSubmatch(string(vendorList), -1) {
		url := purl.NewPackageURL("ebuild", line[1], line[2], line[3], nil, "")
		bill.More = append(bill.More, sbom.Library(line[1]+"/"+line[2], line[3], url))
	}
	for _, image := range m.Images {
		for _, name := range image.Names {
			bill.More = append(bill.More, cdx.Component{Type: cdx.ComponentTypeContainer, Name: name, Hashes: sbom.Hashes(image.SHA256)})
		}
	}
	for _, file := range m.System.Downloads {
		bill.More = append(bill.More, cdx.Component{
			Type: cdx.ComponentTypeFile, Name: file.Path, Hashes: sbom.Hashes(file.SHA256),
			ExternalReferences: &[]cdx.ExternalReference{{Type: cdx.ERTypeDistribution, URL: file.URL}},
		})
	}
	return bill.Encode()
}
