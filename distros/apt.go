package distros

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/units/filetree"
)

var (
	//go:embed apt.sh
	aptScript string
	//go:embed bake.sh
	bakeScript string
	//go:embed forget.sh
	forgetScript string
)

// IdentityUnit makes the ids and keys that an image must not hold.
const IdentityUnit = "nodekiln-identity.service"

// aptRelease is one release of Debian or Ubuntu.
type aptRelease struct {
	suite, glibc string
	systemd      int
	// packages are those that not every release has, or needs.
	packages []string
	// splitUsr is true if no package links /bin, /sbin and /lib into /usr, as the installer does.
	splitUsr bool
	cgroupV1 bool
	ended    string
}

// nodePackages are what containerd, the kubelet and CNI plugins call.
var nodePackages = []string{"apparmor", "libseccomp2", "iproute2", "iptables", "nftables", "conntrack", "ethtool", "mount"}

var basePackages = []string{
	// boot
	"initramfs-tools", "zstd", "shim-signed", "systemd-sysv", "udev", "dbus", "kmod", "e2fsprogs", "dosfstools",
	// first boot and network
	"cloud-init", "cloud-guest-utils", "fdisk", "netplan.io", "systemd-timesyncd",
	// administration
	"apt", "ca-certificates", "openssh-server", "sudo", "login", "procps", "less",
}

// updaters would be a second owner of the node.
var updaters = []string{"apt-daily.timer", "apt-daily-upgrade.timer", "unattended-upgrades.service"}

const aptHoldable = `dpkg-query --show --showformat '${db:Status-Abbrev} ${Package}\n' |
	sed -nE 's/^ii +(containerd|containerd\.io|moby-containerd|runc|moby-runc|kubelet|kubernetes-cni|containernetworking-plugins)$/\1/p'`

const cgroupV2 = "systemd.unified_cgroup_hierarchy=1"

// recipe completes what the distro has filled in of apt.
func (r aptRelease) recipe(distro, release string, platform api.Platform, arch api.Arch, apt Apt) Recipe {
	const binDir = "/usr/local/bin"
	p, firmware, grub := platforms[platform], firmwares[arch], "grub-efi-"+string(arch)
	arguments := strings.Fields(fmt.Sprintf("console=tty0 console=%s,115200 %s", p.console[arch], p.arguments))
	var bakeArgument string
	if r.cgroupV1 {
		arguments, bakeArgument = append(arguments, cgroupV2), cgroupV2
	}

	apt.Suite, apt.Drivers = r.suite, slices.Concat(p.drivers, []string{"ext4"})
	apt.Packages = slices.Concat(apt.Packages, r.packages, basePackages, nodePackages, p.packages,
		[]string{apt.Kernel, grub, grub + "-signed"})
	if slices.Contains(p.packages, "chrony") {
		apt.Packages = slices.DeleteFunc(apt.Packages, func(name string) bool { return name == "systemd-timesyncd" })
	}
	if r.splitUsr {
		for _, dir := range map[api.Arch][]string{api.AMD64: {"bin", "sbin", "lib", "lib64"}, api.ARM64: {"bin", "sbin", "lib"}}[arch] {
			apt.Files = append(apt.Files, filetree.Folder("/usr/"+dir, 0o755), filetree.Entry{Path: "/" + dir, Target: "usr/" + dir})
		}
	}
	apt.Files = slices.Concat(apt.Files, filesOf(string(platform)), []filetree.Entry{{
		Path: "/etc/initramfs-tools/hooks/nodekiln",
		Content: []byte("#!/bin/sh\n[ \"$1\" != prereqs ] || exit 0\n. /usr/share/initramfs-tools/hook-functions\nmanual_add_modules " +
			strings.Join(apt.Drivers, " ") + "\n"), Mode: 0o644,
	}, {
		// A module that a throw-away key has signed would differ in each build, and no firmware would trust it.
		Path: "/etc/dkms/framework.conf.d/zz-nodekiln-build.conf", Content: []byte("sign_file=/nonexistent\n"), Mode: 0o644,
	}})
	apt.EarlyBoot = earlyBoot()
	if platform != api.QEMU {
		apt.LocalSeed = filesOf("seed")
	}
	apt.Script = fmt.Sprintf("distro=%q components=%q keyring=%q grub=%q target=%q uefi=%q arguments=%q\n%s",
		distro, strings.Join(apt.Components, " "), apt.Keyring, grub, firmware.grub, firmware.uefi, strings.Join(arguments, " "),
		aptScript+forgetScript)
	identity := filetree.Entry{Path: unitDir + "sysinit.target.wants/" + IdentityUnit, Target: unitDir + IdentityUnit}

	return Recipe{
		Glibc: r.glibc, BinDir: binDir, Apt: apt, UserData: "cloud-init", Ended: r.ended, CgroupV1: r.cgroupV1,
		Files:      slices.Concat(nodeFiles(r.systemd, binDir), filesOf("apt"), []filetree.Entry{identity}, masked(unitDir, updaters...)),
		Mounted:    append([]string{"/boot/efi"}, mounted...),
		Bake:       fmt.Sprintf("needed=%q argument=%q\n%s", strings.Join(nodePackages, " "), bakeArgument, bakeScript+forgetScript),
		Generalize: "rm -f /etc/netplan/50-cloud-init.yaml /etc/network/interfaces.d/50-cloud-init\n: >/etc/machine-id\n",
		Holdable:   aptHoldable, Hold: []string{"apt-mark", "hold"}, Unhold: []string{"apt-mark", "unhold"}, Kernels: "/boot/vmlinuz-*",
		osRelease: map[string]string{"ID": distro, "VERSION_ID": release},
	}
}
