// Package distros holds all that differs between distros, as one recipe for each.
package distros

import (
	"fmt"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/units/filetree"
)

// Recipe says how to make and extend the base of one disk.
type Recipe struct {
	// Glibc is the newest libc version that a program in the image may need.
	Glibc string
	// BinDir is a writable folder on an administrator's PATH.
	BinDir string
	// Apt makes the base, unless there is a Vendor.
	Apt    Apt
	Vendor *Vendor

	// Files are the node layer's units and settings.
	Files []filetree.Entry
	// Mounted lists the folders whose content on the disk a running node never sees.
	Mounted []string
	// UserData is the format that the first boot reads: cloud-init or ignition.
	UserData string
	// Ended, if set, says that the distro's support has ended.
	Ended string
	// CgroupV1 is true if the vendor's own image boots without cgroup v2.
	CgroupV1 bool
	// Bake is a script that readies a running vendor's image for the node layer. Its arguments are extra packages.
	Bake string
	// Generalize is a script that makes the next boot of a running machine a first one.
	Generalize string

	// Holdable is a script that prints the runtime's packages which are installed and not on hold.
	// Hold and Unhold take their names. All are empty where there are no packages.
	Holdable     string
	Hold, Unhold []string
	// Kernels matches the files of the installed kernels, where an update adds one and may not ask for a reboot.
	Kernels string

	// osRelease holds the values of /etc/os-release that mark the distro and release.
	osRelease map[string]string
}

// Apt describes a base that is installed from packages.
type Apt struct {
	Suite      string
	Components []string
	// Mirror and SecurityMirror are empty where mmdebstrap's defaults serve.
	Mirror, SecurityMirror string
	// SecurityInMain is true if a mirror of the main archive has the security suite too.
	SecurityInMain bool
	// Snapshot keeps every package that the archives ever had. It serves each under its file's name or,
	// with SnapshotByHash, under the hash that its index gives.
	Snapshot       string
	SnapshotByHash bool
	// Keyring is the file on the builder that verifies the archives.
	Keyring string
	// KeyringPackage is the builder's package that has it.
	KeyringPackage string
	// Kernel is the package of the kernel, as NAME or NAME=VERSION.
	Kernel string
	// Packages are installed beside the essential ones.
	Packages []string
	// Files are in place before the first package, so they shape the initramfs.
	Files []filetree.Entry
	// Script runs in the installed root, and fills /boot/efi. Its environment has SUITE, MIRROR,
	// SECURITY_MIRROR, ROOT_UUID, ESP_UUID and, for other keys than the distro's, SIGNED_BY.
	// It runs SetupDir/setup.sh, if there is one.
	Script string
	// Drivers are the kernel modules that the platform and the root need in the initramfs.
	Drivers []string
	// EarlyBoot joins the node layer of a built disk. It lets the agent start ahead of cloud-init.
	EarlyBoot []filetree.Entry
	// LocalSeed turns a throw-away copy of the disk from its cloud to a NoCloud seed.
	LocalSeed []filetree.Entry
}

// Vendor describes a base that is its vendor's signed disk.
type Vendor struct {
	// Site is the URL that the paths below start from. {version} in them stands for the version.
	Site string
	// Version is empty if the release follows a channel. The file Latest then names it, after LatestKey.
	Version, Latest, LatestKey string
	// Disk is compressed by bzip2, and PackageList has a CATEGORY/NAME-VERSION on each line. PATH.sig signs each.
	Disk, PackageList string
	// KeyURL serves the key with that Fingerprint, with its current subkeys.
	KeyURL, Fingerprint string
	// Root names the one partition that is written.
	Root string
	// Marker is the file on the EFI system partition that makes a boot the first.
	Marker string
	// SeedPartition names the partition that ties the disk to its cloud. A throw-away
	// copy with a btrfs of that label, which holds LocalSeed, takes its user data from QEMU.
	SeedPartition string
	LocalSeed     []filetree.Entry
}

// UnsupportedError names the Image field for whose value there is no recipe.
type UnsupportedError struct{ Field, Value, Supported string }

func (e *UnsupportedError) Error() string {
	return fmt.Sprintf("%q is not supported", e.Value)
}

// For returns the recipe for one disk, or an *UnsupportedError.
func For(distro api.Distro, release string, platform api.Platform, arch api.Arch) (Recipe, error) {
	if _, ok := platforms[platform]; !ok {
		return Recipe{}, &UnsupportedError{"platforms", string(platform), "aws, azure or qemu"}
	}
	if _, ok := firmwares[arch]; !ok {
		return Recipe{}, &UnsupportedError{"archs", string(arch), "amd64 or arm64"}
	}
	switch distro {
	case api.Debian:
		return debian(release, platform, arch)
	case api.Ubuntu:
		return ubuntu(release, platform, arch)
	case api.Flatcar:
		return flatcar(release, platform, arch)
	}
	return Recipe{}, &UnsupportedError{"distro", string(distro), "debian, flatcar or ubuntu"}
}

func parseOSRelease(text string) map[string]string {
	found := map[string]string{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		found[key] = strings.Trim(value, `"'`)
	}
	return found
}

// Identify returns the distro and release of an /etc/os-release, as For takes them.
func Identify(osRelease string) (distro api.Distro, release string) {
	found := parseOSRelease(osRelease)
	distro = api.Distro(found["ID"])
	if distro == api.Flatcar {
		// The file names no channel, and a node's own files are the same on all.
		return distro, "stable/" + found["VERSION_ID"]
	}
	return distro, found["VERSION_ID"]
}

// Fits says why the machine with this /etc/os-release is not of the recipe's distro and release.
func (r Recipe) Fits(osRelease string) error {
	found := parseOSRelease(osRelease)
	name := func(of map[string]string) string { return strings.TrimSpace(of["ID"] + " " + of["VERSION_ID"]) }
	for key, want := range r.osRelease {
		if found[key] != want {
			return fmt.Errorf("this machine runs %s, and the Image is for %s", name(found), name(r.osRelease))
		}
	}
	return nil
}
