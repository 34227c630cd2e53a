package distros

import "github.com/nodekiln/nodekiln/api"

var debianReleases = map[string]aptRelease{
	"12": {suite: "bookworm", glibc: "2.36", systemd: 252},
	"13": {suite: "trixie", glibc: "2.41", systemd: 257},
}

func debian(release string, platform api.Platform, arch api.Arch) (Recipe, error) {
	r, ok := debianReleases[release]
	if !ok {
		return Recipe{}, &UnsupportedError{"release", release, "12 or 13"}
	}
	return r.recipe("debian", release, platform, arch, Apt{
		Components: []string{"main"},
		Keyring:    "/usr/share/keyrings/debian-archive-keyring.gpg", KeyringPackage: "debian-archive-keyring",
		Snapshot: "https://snapshot.debian.org", SnapshotByHash: true,
		Kernel: "linux-image-cloud-" + string(arch), Packages: []string{"systemd-resolved", "libpam-passwdqc"},
	}), nil
}
