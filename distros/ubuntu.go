package distros

import (
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/units/filetree"
)

var ubuntuReleases = map[string]struct {
	aptRelease

	// virtual is the kernel for QEMU. Each cloud has one of its own.
	virtual string
	files   []filetree.Entry
}{
	"20.04": {
		aptRelease: aptRelease{
			suite: "focal", glibc: "2.31", systemd: 245, splitUsr: true, cgroupV1: true,
			ended: "Ubuntu 20.04's standard support ended in May 2025, so its archive gets no more security fixes",
		},
		// 5.15, as the clouds' kernels are. The release's first kernel, 5.4, is too old for cgroup v2.
		virtual: "linux-image-virtual-hwe-20.04",
		// `nodekiln verify` reads gzip and zstd, and this release would use lz4.
		files: []filetree.Entry{filetree.File("/etc/initramfs-tools/conf.d/nodekiln", "COMPRESS=gzip\n")},
	},
	"22.04": {aptRelease: aptRelease{suite: "jammy", glibc: "2.35", systemd: 249, splitUsr: true}, virtual: "linux-image-virtual"},
	"24.04": {
		aptRelease: aptRelease{suite: "noble", glibc: "2.39", systemd: 255, packages: []string{"systemd-resolved"}},
		virtual:    "linux-image-virtual",
	},
}

func ubuntu(release string, platform api.Platform, arch api.Arch) (Recipe, error) {
	r, ok := ubuntuReleases[release]
	if !ok {
		return Recipe{}, &UnsupportedError{"release", release, "20.04, 22.04 or 24.04"}
	}
	kernel := r.virtual
	if platform != api.QEMU {
		kernel = "linux-image-" + string(platform)
	}
	apt := Apt{
		Components: []string{"main", "universe"},
		Mirror:     "http://archive.ubuntu.com/ubuntu", SecurityMirror: "http://security.ubuntu.com/ubuntu", SecurityInMain: true,
		// Ubuntu's own snapshot service needs a date, which a lock does not hold.
		Snapshot: "https://launchpad.net/ubuntu/+archive/primary/+files",
		Keyring:  "/usr/share/keyrings/ubuntu-archive-keyring.gpg", KeyringPackage: "ubuntu-keyring",
		// cloud-init runs lsb_release, and does not depend on it in every release.
		Packages: []string{"ubuntu-keyring", "lsb-release"}, Kernel: kernel, Files: r.files,
	}
	if arch != api.AMD64 {
		const ports = "http://ports.ubuntu.com/ubuntu-ports"
		apt.Mirror, apt.SecurityMirror = ports, ports
	}
	return r.recipe("ubuntu", release, platform, arch, apt), nil
}
