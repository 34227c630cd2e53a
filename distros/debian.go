package distros

import (
	_ "embed"

	"github.com/nodekiln/nodekiln/api"
)

//go:embed debian.sh
var debianScript string

var debianReleases = map[string]struct{ suite, glibc string }{
	"12": {"bookworm", "2.36"},
	"13": {"trixie", "2.41"},
}

var debianPackages = []string{
	// boot
	"linux-image-cloud-amd64", "initramfs-tools", "zstd", "shim-signed", "grub-efi-amd64", "grub-efi-amd64-signed",
	"systemd-sysv", "udev", "dbus", "kmod", "e2fsprogs", "dosfstools",
	// first boot and network
	"cloud-init", "cloud-guest-utils", "fdisk", "netplan.io", "systemd-resolved", "systemd-timesyncd",
	// administration
	"apt", "ca-certificates", "openssh-server", "sudo", "login", "procps", "less",
	// what containerd, the kubelet and CNI plugins call
	"apparmor", "libseccomp2", "iproute2", "iptables", "nftables", "conntrack", "ethtool", "mount",
}

func debian(release string, platform api.Platform, arch api.Arch) (Recipe, error) {
	r, ok := debianReleases[release]
	switch {
	case !ok:
		return Recipe{}, &UnsupportedError{"release", release, "12 or 13"}
	case platform != api.QEMU:
		return Recipe{}, &UnsupportedError{"platforms", string(platform), string(api.QEMU)}
	case arch != api.AMD64:
		return Recipe{}, &UnsupportedError{"archs", string(arch), string(api.AMD64)}
	}
	return Recipe{
		Glibc:  r.glibc,
		BinDir: "/usr/local/bin",
		Apt: Apt{
			Suite:    r.suite,
			Keyring:  "/usr/share/keyrings/debian-archive-keyring.gpg",
			Packages: debianPackages,
			Script:   debianScript,
		},
	}, nil
}
