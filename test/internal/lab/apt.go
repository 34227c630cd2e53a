package lab

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/nodekiln/nodekiln/api"
)

// Deb makes a package with no files in a folder, and returns its path. Control holds any further fields.
func Deb(t T, dir, name, version, control, postinst string) string {
	t.Helper()
	tree, deb := Dir(t, "deb"), filepath.Join(dir, name+"_"+version+"_amd64.deb")
	WriteFile(t, tree+"/DEBIAN/control",
		fmt.Sprintf("Package: %s\nVersion: %s\nArchitecture: amd64\nMaintainer: nodekiln\nDescription: a stand-in\n%s", name, version,
			control))
	Must(t, os.Chmod(WriteFile(t, tree+"/DEBIAN/postinst", "#!/bin/sh\n"+postinst+"\n"), 0o755))
	Must(t, os.MkdirAll(dir, 0o755))
	Run("dpkg-deb", "--root-owner-group", "--build", tree, deb).Out(t)
	return deb
}

// focalArchive sorts Debian 11's packages into Ubuntu's suites and components.
const focalArchive = `
mkdir -p pool/focal/universe pool/focal-security/main pool/focal-security/universe pool/focal-updates/main pool/focal-updates/universe
for deb in "$0"/*.deb; do ln "$deb" "pool/focal/main/$(basename "$deb" | sed 's/_[0-9]*%3a/_/')"; done
mv pool/focal/main/zstd_* pool/focal/main/nftables_* pool/focal/universe
mv pool/focal/main/openssh-* pool/focal-security/main
mv pool/focal/main/linux-image-* pool/focal-updates/main
for suite in focal focal-updates focal-security; do
	for component in main universe; do
		mkdir -p dists/$suite/$component/binary-amd64
		apt-ftparchive --no-md5 --no-sha1 --no-sha512 packages pool/$suite/$component >dists/$suite/$component/binary-amd64/Packages
	done
	set=APT::FTPArchive::Release
	apt-ftparchive -o $set::Suite=$suite -o $set::Codename=focal -o $set::Architectures=amd64 \
			-o "$set::Components=main universe" release dists/$suite >Release
	mv Release dists/$suite
done
`

// UbuntuArchive stands in for Ubuntu 20.04's archive, signed by a key of its own. Its packages
// are Debian 11's, and empty ones under the names that only Ubuntu has.
func UbuntuArchive(t T) api.Archive {
	t.Helper()
	dir, key := Dir(t, "ubuntu"), NewKey(t)
	for _, flavour := range []string{"virtual-hwe-20.04", "aws", "azure"} {
		Deb(t, dir+"/pool/focal/main", "linux-image-"+flavour, "5.15.0", "Depends: linux-image-cloud-amd64\n", "")
	}
	Deb(t, dir+"/pool/focal/main", "ubuntu-keyring", "2020", "", "")
	cmd := Command("sh", "-ec", focalArchive, filepath.Join(home, "tools/bullseye/debs"))
	cmd.Dir = dir
	Finish(cmd).Out(t)
	for _, suite := range []string{"focal", "focal-updates", "focal-security"} {
		release := filepath.Join(dir, "dists", suite, "Release")
		key.Sign(t, release, release+".gpg")
	}
	return api.Archive{URL: ServeFolder(t, dir), Keyring: key.File}
}
