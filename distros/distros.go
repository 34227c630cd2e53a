// Package distros holds all that differs between distros, as one recipe for each.
package distros

import (
	"fmt"

	"github.com/nodekiln/nodekiln/api"
)

// Recipe says how to make and extend the base of one disk.
type Recipe struct {
	// Glibc is the newest libc version that a program in the image may need.
	Glibc string
	// BinDir is a writable folder on an administrator's PATH.
	BinDir string
	Apt    Apt
}

// Apt describes a base that is installed from packages.
type Apt struct {
	Suite string
	// Keyring is the file on the builder that verifies the archives.
	Keyring string
	// Packages are installed beside the essential ones.
	Packages []string
	// Script runs in the installed root, and fills /boot/efi. Its environment has
	// SUITE, MIRROR, SECURITY_MIRROR, ROOT_UUID and ESP_UUID.
	Script string
}

// UnsupportedError names the Image field for whose value there is no recipe.
type UnsupportedError struct{ Field, Value, Supported string }

func (e *UnsupportedError) Error() string {
	return fmt.Sprintf("this release cannot build for %s", e.Value)
}

// For returns the recipe for one disk, or an *UnsupportedError.
func For(distro, release string, platform api.Platform, arch api.Arch) (Recipe, error) {
	if distro != "debian" {
		return Recipe{}, &UnsupportedError{"distro", distro, "debian"}
	}
	return debian(release, platform, arch)
}
